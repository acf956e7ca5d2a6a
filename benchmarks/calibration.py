"""Simulation-based calibration: do intervals cover at their stated rate, for every family?

    python -m benchmarks.calibration [--simulations 200] [FAMILY ...]

Each simulation draws every parameter from the priors that the fit is given. The field comes from the Matérn
formula by dense algebra and the outcomes from NumPy's samplers, so the mesh and likelihoods are on trial too.
"""

import argparse
import logging

import joblib
import numpy as np
import pandas as pd
import xarray as xr
from scipy import special, stats
from scipy.spatial.distance import cdist

import mbgpy

SIDE, BLOCK, ROWS = 24, 6, 150
WIDTHS = (0.5, 0.8, 0.95)
THRESHOLDS = {"prior_spde_sigma": 1.5, "prior_nugget": 0.8, "prior_covariate_effect": 0.8}
SHORT_RANGE = 0.2
CASES = {
    "binomial": ("binomial", "logit"),
    "probit": ("binomial", "probit"),
    "cloglog": ("binomial", "cloglog"),
    "beta_binomial": ("beta_binomial", "logit"),
    "poisson": ("poisson", "log"),
    "negative_binomial": ("negative_binomial", "log"),
    "gaussian": ("gaussian", "identity"),
    "gaussian_known_sd": ("gaussian", "identity"),
    "gaussian_log": ("gaussian", "log"),
}
INVERSE = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
    "identity": np.asarray,
}


def draw_outcomes(rng, case, mean, spread):
    size = 1 + rng.poisson(20, len(mean))
    if case == "gaussian_known_sd":
        sd = rng.uniform(0.2, 0.8, len(mean))
        return {"indicator": rng.normal(mean, sd), "sd": sd}
    if case in ("gaussian", "gaussian_log"):
        return {"indicator": rng.normal(mean, spread)}
    if case == "beta_binomial":
        mean = rng.beta(mean / spread**2, (1 - mean) / spread**2)
    if case == "negative_binomial":
        mean = mean * rng.gamma(spread**-2, spread**2, len(mean))
    is_count = CASES[case][1] == "log"
    return {
        "indicator": rng.poisson(size * mean) if is_count else rng.binomial(size, mean),
        "samplesize": size,
    }


def simulate(case, seed):
    """One simulation's share of cells, districts and coefficients inside each interval."""
    logging.basicConfig(handlers=[logging.NullHandler()])  # health advice on single fits is beside the point
    rng, (family, link) = np.random.default_rng([seed, list(CASES).index(case)]), CASES[case]
    row, column = np.divmod(np.arange(SIDE**2), SIDE)
    centres = np.column_stack([column + 0.5, SIDE - row - 0.5])
    surveyed = rng.choice(SIDE**2, ROWS, replace=False)

    tail = -np.log(0.05)
    inverse_range = 1 / 20 + rng.exponential((1 / SHORT_RANGE - 1 / 20) / tail)
    spatial_sd, spread = (
        rng.exponential(THRESHOLDS[name] / tail) for name in ("prior_spde_sigma", "prior_nugget")
    )
    scaled = np.maximum(np.sqrt(8) * inverse_range / SIDE * cdist(centres, centres), 1e-9)
    field = np.linalg.cholesky(scaled * special.k1(scaled) + 1e-9 * np.eye(SIDE**2)) @ rng.normal(
        size=SIDE**2
    )
    covariates = rng.normal(size=(SIDE**2, 2)) + np.sin(centres / 4)
    covariates = (covariates - covariates[surveyed].mean(axis=0)) / covariates[surveyed].std(axis=0)
    effects = rng.normal(0, THRESHOLDS["prior_covariate_effect"] / stats.norm.ppf(0.975), 2)
    eta = rng.normal(-1, 0.5) + covariates @ effects + spatial_sd * field
    nugget = spread * (family in ("binomial", "poisson") or case == "gaussian_known_sd")
    truth = INVERSE[link](eta + nugget * rng.normal(size=SIDE**2))
    outcomes = draw_outcomes(rng, case, INVERSE[link](eta[surveyed] + nugget * rng.normal(size=ROWS)), spread)

    def raster(values):
        return xr.DataArray(values.reshape(SIDE, SIDE), {"y": centres[::SIDE, 1], "x": centres[:SIDE, 0]})

    runner = mbgpy.ModelRunner(
        pd.DataFrame(outcomes | {"x": centres[surveyed, 0], "y": centres[surveyed, 1]}),
        raster(np.ones(SIDE**2)),
        {"a": raster(covariates[:, 0]), "b": raster(covariates[:, 1])},
        family=family,
        link=link,
        prior_spde_range={"threshold": SHORT_RANGE},
        **{name: {"threshold": threshold} for name, threshold in THRESHOLDS.items()},
        seed=seed,
        n_jobs=1,
        verbose=False,
    )
    runner.run_mbg_pipeline()
    cells = runner.grid_cell_predictions.cell_draws
    members = (row // BLOCK * SIDE + column // BLOCK) == np.unique(row // BLOCK * SIDE + column // BLOCK)[
        :, None
    ]
    ranks = {
        "cells": (cells < truth[:, None]).mean(axis=1),
        "districts": (members @ cells.astype(float) < (members @ truth)[:, None]).mean(axis=1),
        "coefficients": (runner.grid_cell_predictions.parameter_draws[["a", "b"]] < effects)
        .mean()
        .to_numpy(),
    }
    return {
        (name, width): np.mean(abs(rank - 0.5) < width / 2)
        for name, rank in ranks.items()
        for width in WIDTHS
    }


def coverage(case, simulations, first_seed=0, n_jobs=1):
    """Coverage, its standard error over simulations, and how many of those it lies from the stated rate."""
    seeds = range(first_seed, first_seed + simulations)
    shares = pd.DataFrame(joblib.Parallel(n_jobs)(joblib.delayed(simulate)(case, seed) for seed in seeds))
    table = pd.DataFrame({"coverage": shares.mean(), "se": shares.sem()})
    table.index = pd.MultiIndex.from_tuples(table.index, names=["of", "stated"])
    return table.assign(z=(table.coverage - table.index.get_level_values("stated")) / table.se)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES), metavar="FAMILY")
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for case in options.cases or CASES:
        table = coverage(case, options.simulations, options.first_seed, options.jobs)
        print(f"\n{case}\n{table.unstack('stated').round(3).to_string()}", flush=True)
