"""What ten times the cells, draws or clusters cost their stage: `python -m benchmarks.growth`."""

import logging
import time

import mbgpy
from benchmarks.workloads import COUNTRY
from mbgpy.datasets import simulate_country


def stage_seconds(draws=1000, **changes):
    runner = mbgpy.ModelRunner(
        **simulate_country(**COUNTRY | changes).runner_arguments(), seed=1, verbose=False
    )
    start = time.perf_counter()
    runner.fit_mbg_model()
    fitted = time.perf_counter()
    runner.generate_predictions(draws)
    return {"fit": fitted - start, "prediction": time.perf_counter() - fitted}


if __name__ == "__main__":
    logging.disable()
    stage_seconds()
    base = stage_seconds()
    for what, stage, changes in [
        ("cells", "prediction", {"cells": 450_000, "cell_size": 1 / 24 / 10**0.5}),
        ("draws", "prediction", {"draws": 10_000}),
        ("clusters", "fit", {"clusters": 15_000}),
    ]:
        print(f"10 times the {what}: {stage_seconds(**changes)[stage] / base[stage]:.1f} times the {stage}")
