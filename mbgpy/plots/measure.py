"""How an outcome is named, written and coloured, in the plots and in the report alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mbgpy.errors import InputError
from mbgpy.model.families import get_family

# ColorBrewer's ramps darken steadily, so they survive colour blindness and grey print.
VALUE_COLOURS = ("#fff7bc", "#fee391", "#fec44f", "#fe9929", "#ec7014", "#cc4c02", "#993404", "#662506")
WIDTH_COLOURS = ("#efedf5", "#dadaeb", "#bcbddc", "#9e9ac8", "#807dba", "#6a51a3", "#54278f", "#3f007d")
_MIDDLE = "#f3efe0"  # apart from the white outside the study area and the grey of no estimate
DIVERGING_COLOURS = ("#053061", "#4393c3", _MIDDLE, "#e08214", "#7f3b08")
CLASS_COLOURS = ("#0072b2", _MIDDLE, "#e69f00")  # likely below, uncertain, likely above
NO_ESTIMATE = "#cccccc"

_TAIL = 0.5  # percent of values at each end that may not stretch a colour scale
_MOST_SAMPLED = 500_000


@dataclass(frozen=True)
class Measure:
    """What the mapped numbers are: a proportion, a rate or a measurement.

    Examples
    --------
    >>> Measure.of("binomial", [0.123, 0.4]).write(0.123)
    '12.3%'
    >>> rate = Measure.of("poisson", [0.0021, 0.004])
    >>> rate.label, rate.write(0.0021)
    ('Rate (per 1,000 units of exposure)', '2.10')
    """

    name: str
    unit: str = ""
    factor: float = 1
    """What values are multiplied by to be in `unit`."""
    decimals: int = 2

    @classmethod
    def of(cls, family: str | None, values: ArrayLike) -> Self:
        """The measure of a likelihood's outcome, with digits that suit these values."""
        numbers = _finite_sample(values)
        typical = float(np.abs(numbers).mean()) if numbers.any() else 1.0
        bounds = (-np.inf, np.inf) if family is None else get_family(family).mean_range
        if bounds[1] == 1:
            return cls("Prevalence", "%", 100, max(_decimals(100 * typical, 2), 1))
        if bounds[0] == 0:
            factor = 1 if typical >= 0.1 else 1000 if typical >= 0.001 else 100_000
            unit = "per unit of exposure" if factor == 1 else f"per {factor:,} units of exposure"
            return cls("Rate", unit, factor, _decimals(factor * typical, 3))
        # A measurement far from zero, such as a temperature in kelvin, needs digits for its spread.
        spread = float(np.ptp(numbers)) if len(numbers) else 0
        return cls("Value", decimals=_decimals(min(spread or typical, typical), 3))

    @property
    def is_proportion(self) -> bool:
        """Whether values are written in percent."""
        return self.unit == "%"

    @property
    def label(self) -> str:
        """The name with its unit."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def label_of_difference(self, name: str) -> str:
        """The label of a difference between two values, such as an interval's width."""
        return f"{name} ({self._unit_of_difference})" if self.unit else name

    @property
    def _unit_of_difference(self) -> str:
        return "percentage points" if self.is_proportion else self.unit

    def label_of_width(self, ui_width: float) -> str:
        """The label of an interval's width."""
        return self.label_of_difference(f"Width of the {100 * ui_width:g}% interval")

    def number(self, value: float, sign: str = "") -> str:
        """A value in the unit, without naming it; `sign="+"` marks a rise."""
        if value != value:
            return "–"
        return f"{value * self.factor:{sign}z,.{self.decimals}f}".replace("-", "−")

    def write(self, value: float) -> str:
        """A value for a sentence."""
        return self.number(value) + "%" * self.is_proportion

    def write_estimate(self, row: Mapping[str, float]) -> str:
        """A `mean` with its `lower` and `upper`, for a sentence."""
        return f"{self.write(row['mean'])} ({self.write(row['lower'])} to {self.write(row['upper'])})"

    def write_round(self, value: float) -> str:
        """A value that the user chose, such as a threshold, with its own digits and the unit."""
        return f"{self.tick(value)}{'' if self.is_proportion else ' '}{self.unit}".rstrip()

    def write_difference(self, value: float, sign: str = "") -> str:
        """A difference between two values, for a sentence."""
        return f"{self.number(value, sign)} {self._unit_of_difference}".rstrip()

    def tick(self, value: float, _position: float | None = None) -> str:
        """A round value for an axis."""
        return f"{round(value * self.factor, 12):z,.10g}".replace("-", "−")


@dataclass(frozen=True)
class ColourRange:
    """The ends of a colour scale, and whether values lie beyond them."""

    low: float
    high: float
    has_lower: bool
    has_higher: bool

    @classmethod
    def of(cls, values: ArrayLike, limits: tuple[float, float] | None = None) -> Self:
        """The `limits`, or by default a range that a few extreme values cannot stretch."""
        numbers = _finite_sample(values)
        if not len(numbers):
            limits = limits or (0, 1)
            return cls(limits[0], limits[1], False, False)
        low, high = limits or map(float, np.percentile(numbers, [_TAIL, 100 - _TAIL], method="nearest"))
        if low > high:
            raise InputError(f"limits go from low to high, not from {low:g} to {high:g}.")
        if low == high:
            margin = abs(low) / 20 or 0.01
            low, high = low - margin * (low != 0), high + margin
        return cls(low, high, bool(numbers.min() < low), bool(numbers.max() > high))

    @classmethod
    def around_zero(cls, values: np.ndarray) -> Self:
        """A range that reaches as far below zero as above it."""
        reach = cls.of(np.abs(values)).high
        return cls.of(values, (-reach, reach))


def _finite_sample(values: ArrayLike) -> np.ndarray:
    numbers = np.ravel(values)
    numbers = numbers[:: len(numbers) // _MOST_SAMPLED + 1].astype(float)
    return numbers[np.isfinite(numbers)]


def _decimals(size: float, digits: int) -> int:
    return max(digits - 1 - int(np.floor(np.log10(size))), 0)
