"""The intercept and the features' coefficients, with their priors on a standardised scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

INTERCEPT_SD = 5.0  # around the survey's pooled rate; on the logit scale that spans every prevalence
WEIGHT_SD = 0.5  # wide enough to be nearly flat over the simplex


@dataclass(frozen=True, eq=False)
class Features:
    """The columns that enter the linear predictor, at the survey's rows."""

    names: tuple[str, ...]
    values: np.ndarray
    scales: np.ndarray
    """The change in each feature that the coefficient prior speaks of: its sd, or 1 for a class."""
    n_stacked: int = 0
    """The first so many are submodels' predictions, whose weights are non-negative and sum to one."""

    @classmethod
    def none(cls, n_rows: int) -> Self:
        """No features, which leaves the intercept."""
        return cls((), np.zeros((n_rows, 0)), np.zeros(0))


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """Independent standard normals z, with (intercept, coefficients) = `centre` + `spread` @ z.

    Stacking weights sum to one by construction. Each engine keeps them non-negative.
    """

    features: Features
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, features: Features, level: float, intercept_sd: float, effect_sd: float) -> Self:
        """Priors under which the linear predictor's average over the survey is centred on `level`."""
        stacked = features.n_stacked
        contrasts = [WEIGHT_SD * linalg.helmert(stacked).T] if stacked else []
        spread = linalg.block_diag(intercept_sd, *contrasts, np.diag(effect_sd / features.scales[stacked:]))
        centre = np.zeros(len(spread))
        centre[1 : 1 + stacked] = 1 / max(stacked, 1)
        means = features.values.mean(axis=0)
        centre[0] = level - means @ centre[1:]
        spread[0] -= means @ spread[1:]
        return cls(features, centre, spread)

    @property
    def design(self) -> np.ndarray:
        """What a unit of each z adds to each row's linear predictor. The first column is constant."""
        return self.spread[0] + self.features.values @ self.spread[1:]

    @property
    def offset(self) -> np.ndarray:
        """Each row's linear predictor at z = 0."""
        return self.centre[0] + self.features.values @ self.centre[1:]

    def coefficients(self, z: np.ndarray) -> np.ndarray:
        """The intercept and coefficients in the features' own units, from z × draws."""
        return self.centre[:, None] + self.spread @ z

    def weights(self, z: np.ndarray) -> np.ndarray:
        """The stacking weights, from z × draws."""
        return self.coefficients(z)[1 : 1 + self.features.n_stacked]
