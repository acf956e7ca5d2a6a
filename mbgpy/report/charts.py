"""The page's line charts, as coordinates for its inline SVG."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mbgpy.report.axis import Axis

_MOST_YEAR_LABELS = 4


@dataclass(frozen=True)
class TrendChart:
    """An estimate and its interval over the years. Coordinates are in percent, from the top left."""

    label: str
    band: str
    line: str
    marks: list[tuple[float, float, bool, str]]
    """Each year's x and y, whether it was surveyed, and its values in words."""
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, str]]

    @classmethod
    def of(cls, label: str, trend: pd.DataFrame, surveyed: list[int], vertical: Axis) -> Self:
        """The chart of a table of `mean`, `lower` and `upper`, indexed by year."""
        years, measure = trend.index.to_numpy(), vertical.measure
        x = Axis.around(years, measure).place(years)
        mean, lower, upper = (
            np.round(100 - vertical.place(trend[name]), 1) for name in ("mean", "lower", "upper")
        )
        words = [f"{year}: {measure.write_estimate(row)}" for year, row in trend.iterrows()]
        labelled = (years[-1] - years) % -(-(np.ptp(years) + 1) // _MOST_YEAR_LABELS) == 0
        return cls(
            label,
            _points(np.append(x, x[::-1]), np.append(lower, upper[::-1])),
            _points(x, mean),
            list(zip(x.tolist(), mean.tolist(), [year in surveyed for year in years], words, strict=True)),
            list(zip(x[labelled].tolist(), years[labelled].tolist(), strict=True)),
            [(round(100 - place, 1), text) for place, text in vertical.ticks],
        )


def _points(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{a},{b}" for a, b in zip(x.tolist(), y.tolist(), strict=True))
