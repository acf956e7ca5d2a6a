"""Time and score the comparison of R mbg's two tutorial models on Benin.

    MBGPY_DATA_DIR=data python benchmarks/comparison.py [--noise]

The folds are those on which R was scored, from reference/benin/folds.csv beside the data folder. A floor is
the time that one core needs to draw a float32 normal for each of Benin's cells and 1,000 draws, measured in
this run. Each time is the median of three runs, after one that loads the libraries. `--noise` adds what
stacking costs when the covariates are pure noise.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mbgpy

BENIN_CELLS = 5_738


def timed(function, repeats=3):
    """Median wall seconds, and median CPU seconds of this process."""
    function()
    times = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        function()
        times.append([time.perf_counter(), time.process_time()] - start)
    return np.median(times, axis=0)


def build(benin, stacked, **changes):
    stacking = {
        "use_stacking": True,
        "stacking_model_settings": dict.fromkeys(["enet", "gbm", "treebag"]),
        "stacking_use_admin_bounds": True,
        "admin_bounds": benin.departments,
        "admin_bounds_id": "department_code",
    }
    options = benin.runner_arguments() | (stacking if stacked else {}) | changes
    return mbgpy.ModelRunner(**options, seed=1, verbose=False)


def show_accuracy(models, folds):
    result = mbgpy.compare_models(models, folds)
    print(result, result.summary[["rmse_is", "lpd_is", "waic_is"]].round(4), sep="\n")
    print("Targets: LPD at least -1239 (standard) and -1242 (stacked); coverage 0.92 to 0.97\n")
    runner = models["standard"]
    runner.fit_mbg_model()
    gap = runner.loo().summary["lpd_loo"].item() - result.summary.loc["standard", "lpd_oos"]
    print(f"Leave-one-out minus 10-fold LPD: {gap:+.1f} (target: within 4)\n")


def show_speed(benin, models, folds):
    rng, block = np.random.default_rng(0), np.empty(2_000_000, "float32")
    floor = (
        timed(lambda: rng.standard_normal(dtype="float32", out=block), 15)[1]
        / block.size
        * BENIN_CELLS
        * 1000
    )
    standard, rows = {"standard": models["standard"]}, []
    for name, target, function in (
        ("standard 10-fold", 85, lambda: mbgpy.compare_models(standard, folds)),
        ("the same on one core", None, lambda: mbgpy.compare_models(standard, folds, n_jobs=1)),
        ("stacked pipeline", 120, lambda: build(benin, stacked=True).run_mbg_pipeline()),
        ("both models 10-fold", 900, lambda: mbgpy.compare_models(models, folds)),
    ):
        wall, cpu = timed(function)
        rows.append(
            {
                "work": name,
                "seconds": wall,
                "floors": wall / floor,
                "target": target,
                "cpu_floors": cpu / floor,
            }
        )
    print(
        f"A floor is {floor:.4f} s", pd.DataFrame(rows).round(2).to_string(index=False, na_rep=""), sep="\n"
    )


def show_cost_of_noise(benin, folds):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        noise = {
            name: layer.copy(data=rng.normal(size=layer.shape)) for name, layer in benin.covariates.items()
        }
        models = {
            name: build(benin, name == "stacked", covariate_rasters=noise) for name in ("standard", "stacked")
        }
        lpd = mbgpy.compare_models(models, folds).summary["lpd_oos"]
        print(f"Noise {seed}: stacked minus standard LPD {lpd['stacked'] - lpd['standard']:+.1f}")


def main():
    reference = Path(os.environ["MBGPY_DATA_DIR"]).resolve().parent / "reference"
    folds = pd.read_csv(reference / "benin" / "folds.csv")["holdout_id"]
    benin = mbgpy.datasets.load_benin()
    models = {"standard": build(benin, stacked=False), "stacked": build(benin, stacked=True)}
    show_accuracy(models, folds)
    show_speed(benin, models, folds)
    if "--noise" in sys.argv:
        show_cost_of_noise(benin, folds)


if __name__ == "__main__":
    main()
