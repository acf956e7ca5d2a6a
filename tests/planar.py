"""Small surveys on a plane with no CRS, for tests that compare with dense algebra."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from scipy.spatial.distance import cdist

import mbgpy


def raster(values):
    values = np.asarray(values, dtype=float)
    return xr.DataArray(
        values, {"y": np.arange(len(values))[::-1] + 0.5, "x": np.arange(values.shape[1]) + 0.5}
    )


def matern(first, second, range_):
    scaled = np.maximum(np.sqrt(8) * cdist(first, second) / range_, 1e-9)
    return scaled * special.k1(scaled)


def matern_draw(rng, points, range_):
    return np.linalg.cholesky(matern(points, points, range_) + 1e-8 * np.eye(len(points))) @ rng.normal(
        size=len(points)
    )


def survey(rows=60, side=12, level=-1.0, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, side, (rows, 2))
    size = rng.integers(5, 40, rows)
    eta = level + 0.7 * matern_draw(rng, points, side / 2) + 0.3 * rng.normal(size=rows)
    columns = {"indicator": rng.binomial(size, special.expit(eta)), "samplesize": size}
    return pd.DataFrame(columns | {"x": points[:, 0], "y": points[:, 1]})


def runner(table, side=12, covariates=1, **options):
    rng = np.random.default_rng(1)
    layers = {f"c{number}": raster(rng.normal(size=(side, side))) for number in range(covariates)}
    return mbgpy.ModelRunner(
        table, raster(np.ones((side, side))), layers, **({"seed": 1, "verbose": False} | options)
    )
