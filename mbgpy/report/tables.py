"""Tables that the page can sort, search and fold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mbgpy.plots.measure import Measure
from mbgpy.report.axis import Axis

COUNT = Measure("Count", decimals=0)
PERCENT = Measure("Share", "%", 100, 1)


@dataclass(frozen=True)
class Column:
    """A heading and its cells, as text. A column of numbers sorts by the first number in each cell."""

    heading: str
    cells: Sequence[str]
    is_numeric: bool = True
    about: str = ""
    """What the column means, for a note under the table."""


@dataclass(frozen=True)
class Table:
    """Columns of one length, of which the first names the rows."""

    caption: str
    columns: list[Column]
    bars: list[list[int]] | None = None
    """For each row where its lower bound, mean and upper bound lie, in percent; drawn as the third column."""
    sorted_by: int | None = None
    """The column by which the rows descend."""

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    @property
    def rows(self) -> Iterator[tuple[str, ...]]:
        """The cells, row by row."""
        return zip(*(column.cells for column in self.columns), strict=True)


def write_numbers(values: pd.Series, measure: Measure, sign: str = "") -> list[str]:
    """Each value in the measure's unit."""
    return [measure.number(value, sign) for value in values.to_numpy(float, na_value=np.nan).tolist()]


def write_intervals(lower: pd.Series, upper: pd.Series, measure: Measure, sign: str = "") -> list[str]:
    """Each interval as "low to high"."""
    pairs = zip(write_numbers(lower, measure, sign), write_numbers(upper, measure, sign), strict=True)
    return [low if low == "–" else f"{low} to {high}" for low, high in pairs]


def write_estimates(
    rows: pd.DataFrame, measure: Measure, names: Sequence[str] = ("mean", "lower", "upper"), sign: str = ""
) -> list[str]:
    """Each estimate with its interval in brackets, where it has one."""
    mean, lower, upper = (rows[name] for name in names)
    pairs = zip(write_numbers(mean, measure, sign), write_intervals(lower, upper, measure, sign), strict=True)
    return [value if interval == "–" else f"{value} ({interval})" for value, interval in pairs]


def write_chance(probability: float) -> str:
    """A probability in percent. Draws cannot show that something is certain, so it is never 0 or 100."""
    if math.isnan(probability):
        return "–"
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def place_bars(estimates: pd.DataFrame, measure: Measure) -> list[list[int]]:
    """Where each row's `lower`, `mean` and `upper` lie on one axis; empty for a row with no estimate."""
    values = estimates[["lower", "mean", "upper"]].to_numpy(float)
    places = Axis.around(values, measure).place(values)
    return [[round(each) for each in row] if row[1] == row[1] else [] for row in places.tolist()]
