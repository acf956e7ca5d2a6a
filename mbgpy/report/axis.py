"""Positions along the axes of the page's charts and legends, in percent of their length."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mbgpy.plots.measure import ColourRange, Measure

_MOST_STEPS = 6


@dataclass(frozen=True)
class Axis:
    """A range of values, and how its ticks are written."""

    low: float
    high: float
    measure: Measure

    @classmethod
    def around(cls, values: ArrayLike, measure: Measure) -> Self:
        """An axis that holds every finite value, with a little room at each end."""
        numbers = np.asarray(values, float)
        numbers = numbers[np.isfinite(numbers)]
        span = ColourRange.of([numbers.min(), numbers.max()] if len(numbers) else [])
        room = (span.high - span.low) / 25
        return cls(span.low - room, span.high + room, measure)

    def place(self, values: ArrayLike) -> np.ndarray:
        """Where values lie."""
        return np.round(100 * (np.asarray(values, float) - self.low) / (self.high - self.low), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and text of a few round values."""
        least = (self.high - self.low) / _MOST_STEPS
        step = next(s for s in 10.0 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10]) if s >= least)
        values = step * np.arange(np.ceil(self.low / step - 1e-9), np.floor(self.high / step + 1e-9) + 1)
        return list(zip(self.place(values).tolist(), map(self.measure.tick, values), strict=True))
