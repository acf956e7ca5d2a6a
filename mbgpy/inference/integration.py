"""Integrate over the hyperparameters, whose posterior is often wide and skewed.

The posterior is evaluated at a few points and interpolated between them. New points go wherever the
interpolant puts mass far from the old ones, until it predicts them well.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from mbgpy.inference.approximation import Approximation, Cavity
from mbgpy.inference.gaussian import Gaussian, Parabolas
from mbgpy.inference.search import evaluate_near

_AXIS_STEP = 1.7  # posterior sds
_NEARLY_NORMAL = 0.12  # the relative error in an axis' sd below which no more points are needed
_GOOD_PREDICTION = 0.3  # in log-density
_MOST_ROUNDS = 5
_KERNEL_WIDTH = 1.8
_CANDIDATES = 4000
_TAIL_DEGREES = 6
_SMALL_MODEL = 5000  # unknowns and rows


@dataclass(frozen=True, eq=False)
class Point:
    """An evaluated setting of the hyperparameters."""

    scores: np.ndarray
    log_density: float
    parabolas: Parabolas
    cavity: Cavity
    fixed_mean: np.ndarray
    fixed_root: np.ndarray
    gaussian: Gaussian | None
    """Kept for a small model. A large one's factor is made again when it is drawn from."""

    @classmethod
    def of(cls, found: Approximation) -> Self:
        """Keep what is needed to make draws here later."""
        normal = found.gaussian
        kept = normal if normal.size + len(normal.eta_mean) < _SMALL_MODEL else None
        return cls(found.scores, found.log_density, normal.parabolas, found.cavity, normal.fixed_mean, normal.fixed_root, kept)


@dataclass(eq=False)
class ScorePosterior:
    """The posterior of the hyperparameters' scores: a split normal, bent to pass through every point."""

    points: list[Point]
    """The mode comes first."""
    axes: np.ndarray
    """Columns of one sd each, by the curvature at the mode."""
    widths: np.ndarray
    """How much wider the posterior is below and above the mode, as 2 × axes."""
    prediction_error: float = 0.0
    """How far the interpolant was from the last points added, in log-density."""

    @classmethod
    def explore(cls, mode: Approximation, curvature: np.ndarray, rng: np.random.Generator) -> Self:
        """Evaluate the posterior around its mode until its shape is known."""
        sizes, directions = np.linalg.eigh(curvature)
        posterior = cls([Point.of(mode)], directions / np.sqrt(sizes), np.ones((2, len(sizes))))
        for side, axis in np.ndindex(posterior.widths.shape):
            posterior.widths[side, axis] = posterior._measure_width(
                mode, (2 * side - 1) * posterior.axes[:, axis]
            )
        if (np.abs(np.log(posterior.widths)) > _NEARLY_NORMAL).any():
            for _ in range(_MOST_ROUNDS):
                if posterior._add_points(mode, rng) < _GOOD_PREDICTION:
                    break
        return posterior

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws of the scores as rows, and the index of the point nearest to each."""
        if not self.axes.size:
            return np.zeros((count, 0)), np.zeros(count, int)
        standard = self._sample_standard(count, max(_CANDIDATES, 8 * count), rng)
        return self._to_scores(standard), cdist(standard, self._known(), "sqeuclidean").argmin(axis=1)

    def _evaluate(self, mode: Approximation, scores: np.ndarray) -> float:
        """Add a point, starting from the nearest one, and return its log-density relative to the mode's."""
        nearest = self.points[np.sum((self._known() - self._to_standard(scores)) ** 2, axis=1).argmin()]
        found = evaluate_near(mode.gaussian.geometry, nearest.cavity, scores)
        if found is None:
            return -np.inf
        self.points.append(Point.of(found))
        return found.log_density - mode.log_density

    def _measure_width(self, mode: Approximation, axis: np.ndarray) -> float:
        """The sd along one half-axis, from how far the density has fallen some way along it."""
        reach = _AXIS_STEP
        for _ in range(6):
            fall = -self._evaluate(mode, mode.scores + reach * axis)
            width = reach / np.sqrt(2 * np.clip(fall, 0.3, 20))
            if 0.6 < fall < 6:
                break
            reach = _AXIS_STEP * width
        return width

    def _add_points(self, mode: Approximation, rng: np.random.Generator) -> float:
        """Evaluate the likely places that are furthest from any point; return the interpolant's error."""
        candidates = self._sample_standard(40 * len(self.axes), _CANDIDATES // 4, rng)
        gaps = cdist(candidates, self._known(), "sqeuclidean").min(axis=1)
        between = cdist(candidates, candidates, "sqeuclidean")
        chosen = []
        for _ in range(len(self.axes) + 2):
            chosen.append(np.minimum(between, gaps).sum(axis=1).argmin())
            gaps = np.minimum(gaps, between[chosen[-1]])
        predicted = self._log_density(candidates[chosen])
        actual = np.array([self._evaluate(mode, scores) for scores in self._to_scores(candidates[chosen])])
        self.prediction_error = float(np.sqrt(np.mean(np.clip(actual - predicted, -3, 3) ** 2)))
        return self.prediction_error

    def _sample_standard(self, count: int, candidates: int, rng: np.random.Generator) -> np.ndarray:
        """Resample heavy-tailed candidates by the interpolated density."""
        proposed = rng.standard_t(_TAIL_DEGREES, (candidates, len(self.axes)))
        log_weights = self._log_density(proposed) + np.sum(
            np.log(np.where(proposed < 0, *self.widths))
            + (_TAIL_DEGREES + 1) / 2 * np.log1p(proposed**2 / _TAIL_DEGREES),
            axis=1,
        )
        return proposed[resample(log_weights, count, rng)]

    def _log_density(self, standard: np.ndarray) -> np.ndarray:
        """The interpolated log-density of the scores, relative to the mode's."""
        known = self._known()
        excess = np.array([point.log_density - self.points[0].log_density for point in self.points])
        excess = np.maximum(excess + 0.5 * np.sum(known**2, axis=1), -6)  # a cliff would make it ring

        def kernel(points: np.ndarray) -> np.ndarray:
            return np.exp(cdist(points, known, "sqeuclidean") / (-2 * _KERNEL_WIDTH**2))

        weights = np.linalg.solve(kernel(known) + 3e-3 * np.eye(len(known)), excess)
        return kernel(standard) @ weights - 0.5 * np.sum(standard**2, axis=1)

    def _known(self) -> np.ndarray:
        return self._to_standard(np.array([point.scores for point in self.points]))

    def _to_standard(self, scores: np.ndarray) -> np.ndarray:
        along = np.linalg.solve(self.axes, (scores - self.points[0].scores).T).T
        return along / np.where(along < 0, *self.widths)

    def _to_scores(self, standard: np.ndarray) -> np.ndarray:
        return self.points[0].scores + (standard * np.where(standard < 0, *self.widths)) @ self.axes.T


def resample(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indexes in proportion to the weights, by systematic resampling, in random order."""
    totals = np.cumsum(np.exp(log_weights - log_weights.max()))
    return rng.permutation(np.searchsorted(totals, (np.arange(count) + rng.random()) * (totals[-1] / count)))
