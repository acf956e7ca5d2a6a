"""Draw stacking weights from a normal posterior cut down to where none is negative."""

from itertools import combinations

import numpy as np
from scipy import special

from mbgpy.model.fixed import FixedEffects

_SWEEPS = 25


def keep_weights_positive(
    effects: FixedEffects, draws: np.ndarray, means: np.ndarray, roots: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Turn normal draws of the fixed effects into draws given that every weight is non-negative.

    Draws run along the first axis; each has its own mean and square root of the covariance. The weights
    come from a Gibbs chain for each draw, and the other effects follow by their regression on them.
    """
    n_weights = effects.features.n_stacked
    if n_weights < 2:
        return draws
    free = slice(1, n_weights)
    covariance = roots @ roots[:, free].mT
    precision = np.linalg.inv(covariance[:, free])
    to_weights = effects.spread[1 : 1 + n_weights, free]
    # Moves along the covariance's axes mix well inside the simplex; moves between two weights, on its faces.
    axes = np.linalg.eigh(precision[0])[1].T
    directions = [*axes, *(to_weights[a] - to_weights[b] for a, b in combinations(range(n_weights), 2))]
    pulls = [precision @ direction for direction in directions]
    state = np.zeros((len(draws), n_weights - 1))
    for _ in range(_SWEEPS):
        for direction, pull in zip(directions, pulls, strict=True):
            sharpness, speed = np.sqrt(pull @ direction), to_weights @ direction
            centre = np.sum((means[:, free] - state) * pull, axis=1) / sharpness**2
            weights = np.maximum(1 / n_weights + state @ to_weights.T, 0)
            low = np.max(-weights[:, speed > 1e-9] / speed[speed > 1e-9], axis=1)
            high = np.min(-weights[:, speed < -1e-9] / speed[speed < -1e-9], axis=1)
            move = (
                centre
                + _truncated_normal((low - centre) * sharpness, (high - centre) * sharpness, rng) / sharpness
            )
            state += np.clip(move, low, high)[:, None] * direction
    return draws + np.matvec(covariance, np.matvec(precision, state - draws[:, free]))


def _truncated_normal(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standard normals between bounds, worked in the left tail, where logarithms stay accurate."""
    sign = np.where(low > 0, -1, 1)
    log_low, log_high = special.log_ndtr(np.sort(sign * np.array([low, high]), axis=0))
    share = rng.random(len(low))
    return sign * special.ndtri_exp(log_high + np.log1p(share * np.expm1(log_low - log_high)))
