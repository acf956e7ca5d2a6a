"""The unit of the speed figures, which makes them portable between machines."""

import time

import numpy as np

DRAWS = 1000
BENIN_CELLS = 5738


def floor_seconds(cells=BENIN_CELLS, draws=DRAWS):
    """The time that one core needs just to draw a float32 normal for each cell and draw."""
    rng, block, times = np.random.default_rng(0), np.empty(2_000_000, "float32"), []
    for _ in range(15):
        start = time.perf_counter()
        rng.standard_normal(dtype="float32", out=block)
        times.append(time.perf_counter() - start)
    return float(np.median(times)) / block.size * cells * draws
