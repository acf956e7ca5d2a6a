"""Accuracy on the Heaton satellite temperatures, and over repeated simulated surveys.

    python -m benchmarks.accuracy [heaton] [rare] [years]

heaton reads $MBGPY_DATA_DIR/heaton/satellite_temps.csv.gz.
"""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import mbgpy
from benchmarks.workloads import SIMULATED
from mbgpy.datasets import simulate_country


def heaton():
    """Cloud gaps in 105,569 land surface temperatures, with two anisotropic fields."""
    cells = pd.read_csv(Path(os.environ["MBGPY_DATA_DIR"]) / "heaton/satellite_temps.csv.gz")
    cells = cells.rename(columns={"Lon": "x", "Lat": "y"})
    axes = {
        "y": np.linspace(cells.y.max(), cells.y.min(), 300),
        "x": np.linspace(cells.x.min(), cells.x.max(), 500),
    }
    train = cells.assign(indicator=cells.MaskTemp).dropna(subset="indicator")
    test = cells[cells.MaskTemp.isna()].assign(indicator=cells.TrueTemp).dropna(subset="indicator")
    start = time.perf_counter()
    grid = xr.DataArray(np.ones((300, 500)), axes)
    runner = mbgpy.ModelRunner(
        train, grid, family="gaussian", n_fields=2, anisotropy=True, seed=1, verbose=False
    )
    runner.run_mbg_pipeline()
    print(
        f"{time.perf_counter() - start:.0f} s", runner.get_predictive_validity(validation_data=test), sep="\n"
    )
    print(runner.calibration(test))


def districts(country, **changes):
    runner = mbgpy.ModelRunner(**country.runner_arguments() | changes, seed=1, verbose=False)
    runner.run_mbg_pipeline()
    both = runner.aggregated_predictions["district"].summary.merge(
        country.district_truth.drop(columns="population")
    )
    return runner, both.assign(
        covered=both.truth.between(both.lower, both.upper), error=both["mean"] - both.truth
    )


def rare():
    """The districts' relative bias at a prevalence of 2%, over 30 surveys."""
    tables = [
        districts(simulate_country(**SIMULATED["small"], prevalence=0.02, seed=seed))[1] for seed in range(30)
    ]
    bias = pd.Series([table["mean"].mean() / table.truth.mean() - 1 for table in tables])
    print(f"bias {bias.mean():+.1%} (se {bias.sem():.1%}), coverage {pd.concat(tables).covered.mean():.3f}")


def years():
    """Ten years with two of them unsurveyed, over ten surveys, against a separate fit for each year."""
    tables, holds_truth, separate = [], [], []
    for seed in range(10):
        country = simulate_country(**SIMULATED["small_10_years"], seed=seed)
        kept = country.outcomes.query("year not in [2013, 2019]")
        runner, table = districts(country, input_data=kept, time_field="year", years=range(2010, 2020))
        tables.append(table.assign(surveyed=table.year.isin(kept.year)))
        correlation = runner.parameter_summary().loc["year_correlation"]
        holds_truth.append(correlation.lower < 0.85 < correlation.upper)
        separate += [
            districts(country, input_data=rows)[1].query(f"year == {year}")
            for year, rows in kept.groupby("year")
        ]
    by_kind = pd.concat(tables).groupby("surveyed")
    print(by_kind.agg(coverage=("covered", "mean"), rmse=("error", lambda error: np.sqrt(np.mean(error**2)))))
    print(f"separate yearly fits: rmse {np.sqrt(np.mean(pd.concat(separate).error ** 2)):.4f}")
    print(f"the year correlation's interval holds 0.85 in {sum(holds_truth)} of 10")


if __name__ == "__main__":
    logging.disable()
    checks = {check.__name__: check for check in (heaton, rare, years)}
    for name in sys.argv[1:] or checks:
        print(f"\n{name}: {checks[name].__doc__}")
        checks[name]()
