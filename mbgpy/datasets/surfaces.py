"""Random fields, people and covariates on a rectangle of cells.

Fields are drawn by FFT and share nothing with the model's mesh, so they are an independent check on it.
"""

import math

import numpy as np
from scipy import fft, ndimage, special


def draw_field(rng: np.random.Generator, shape: tuple[int, int], range_cells: float) -> np.ndarray:
    """A Matérn field of smoothness 1 and variance 1, whose correlation is 0.14 at the range."""
    # The field wraps round, so a margin keeps opposite edges apart.
    rows, columns = (fft.next_fast_len(side + math.ceil(2 * range_cells), real=True) for side in shape)
    lag_y, lag_x = (np.arange(side // 2 + 1) for side in (rows, columns))
    lag = np.maximum(np.hypot(lag_y[:, None], lag_x) * math.sqrt(8) / range_cells, 1e-12)
    quarter = lag * special.k1(lag)
    fold_y, fold_x = (np.minimum(np.arange(side), side - np.arange(side)) for side in (rows, columns))
    amplitude = np.sqrt(np.maximum(fft.rfft2(quarter[fold_y][:, fold_x]).real, 0))
    noise = fft.rfft2(rng.standard_normal((rows, columns)))
    return fft.irfft2(noise * amplitude, (rows, columns))[: shape[0], : shape[1]]


def draw_town_distance(rng: np.random.Generator, land: np.ndarray) -> np.ndarray:
    """Cells to the nearest town, of which there is one for about 300 cells of land."""
    countryside = np.ones(land.shape, bool)
    countryside.flat[rng.choice(np.flatnonzero(land), math.ceil(land.sum() / 300), replace=False)] = False
    return ndimage.distance_transform_edt(countryside)


def draw_population(rng: np.random.Generator, town_distance: np.ndarray) -> np.ndarray:
    """People in a whole cell of land: an uneven countryside, and peaks at the towns."""
    unevenness = 0.7 * draw_field(rng, town_distance.shape, 12) + 0.3 * rng.normal(size=town_distance.shape)
    return 120 * np.exp(unevenness) * (1 + 25 * np.exp(-town_distance / 1.3))


def draw_covariates(
    rng: np.random.Generator, town_distance: np.ndarray, count: int, side: float
) -> dict[str, np.ndarray]:
    """Minutes to a town, greenness, degrees Celsius, and then standard normal fields."""
    covariates = {}
    for index in range(count):
        field = draw_field(rng, town_distance.shape, min(side * (0.2, 0.35, 0.6)[index % 3], 80))
        if index == 0:
            covariates["access"] = (5 + 7 * town_distance) * np.exp(0.3 * field)
        elif index == 1:
            covariates["evi"] = 0.8 * special.expit(0.6 * field)
        elif index == 2:
            covariates["temperature"] = 26 + 2 * field
        else:
            covariates[f"covariate_{index + 1}"] = field
    return covariates
