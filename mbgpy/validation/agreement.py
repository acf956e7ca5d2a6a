"""How closely the fast engine's posterior agrees with that of NUTS."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from mbgpy.grid.summaries import summarize
from mbgpy.prediction.polygons import PolygonSums
from mbgpy.prediction.surface import Block, Surface
from mbgpy.selection.display import Described

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LARGEST_DIFFERENCE = 0.1
WIDTH_RATIOS = (0.9, 1.1)
_STATISTICS = ("mean", "sd", "lower", "upper")


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Described):
    """The two engines' estimates of each cell, polygon and parameter, side by side.

    Each table has `mean`, `sd`, `lower` and `upper` with the suffixes `_laplace` and `_nuts`, then
    `difference`, which is Laplace's mean minus NUTS's in NUTS's sds, and `width_ratio`, which is the width
    of Laplace's interval over NUTS's.
    """

    cells: pd.DataFrame
    """A row for each valid cell (and year), in the order of `cell_draws`."""
    levels: dict[str, pd.DataFrame]
    """Level name → its columns and estimates, a row for each unit."""
    parameters: pd.DataFrame
    """A row for each of `parameter_summary`'s."""
    diagnostics: dict[str, float]
    """The chains' worst R-hat and effective sample sizes, and their divergences."""

    @classmethod
    def of(cls, laplace: Surface, nuts: Surface, ui_width: float) -> Self:
        """Compare two posteriors of one model."""
        both = _estimates(laplace, ui_width), _estimates(nuts, ui_width)
        (cells, levels, parameters), (exact_cells, exact_levels, exact_parameters) = both
        return cls(
            _side_by_side(cells, exact_cells),
            {name: _side_by_side(levels[name], exact_levels[name]) for name in levels},
            _side_by_side(parameters, exact_parameters),
            nuts.posterior.diagnostics,
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """For the cells and each level: the mean and largest |difference|, and the median width ratio."""
        tables = [self.cells, *self.levels.values()]
        summary = pd.DataFrame(
            {
                "mean_difference": [table["difference"].abs().mean() for table in tables],
                "largest_difference": [table["difference"].abs().max() for table in tables],
                "width_ratio": [table["width_ratio"].median() for table in tables],
            },
            index=["cells", *self.levels],
        )
        is_close = summary["mean_difference"] <= LARGEST_DIFFERENCE
        return summary.assign(agrees=is_close & summary["width_ratio"].between(*WIDTH_RATIOS))

    @property
    def agrees(self) -> bool:
        """Whether, at every level, means are within 0.1 sd on average and widths within a tenth."""
        return bool(self.summary["agrees"].all())

    def plot(self) -> "Figure":
        """Draw the two engines' estimates against each other. See `mbgpy.plots.plot_agreement`."""
        from mbgpy.plots.agreement import plot_agreement

        return plot_agreement(self)

    def describe(self) -> list[str | pd.DataFrame]:
        """The verdict, and the tables behind it."""
        verdict = (
            "agrees with NUTS" if self.agrees else "differs from NUTS, so report the PyMC engine's results"
        )
        return [
            f"The fast engine {verdict}. Differences are in posterior sds.",
            self.summary,
            self.parameters[["mean_laplace", "mean_nuts", "difference", "width_ratio"]],
            f"NUTS: R-hat at most {self.diagnostics['r_hat']:.3f}, bulk ESS at least "
            f"{self.diagnostics['ess_bulk']:,.0f}, divergences: {self.diagnostics['divergences']:.0f}",
        ]


class _CellStatistics:
    """Reduces draws to each cell's statistics."""

    def __init__(self, ui_width: float) -> None:
        self.ui_width, self.tables = ui_width, list[pd.DataFrame]()

    def measure(self, block: Block, draws: np.ndarray) -> pd.DataFrame:
        return _statistics(draws, self.ui_width)

    def gather(self, block: Block, measured: pd.DataFrame) -> None:
        self.tables.append(measured)


def _statistics(draws: np.ndarray, ui_width: float) -> pd.DataFrame:
    mean, lower, upper = summarize(draws, ui_width)
    return pd.DataFrame({"mean": mean, "sd": draws.std(axis=1, dtype=float), "lower": lower, "upper": upper})


def _estimates(
    surface: Surface, ui_width: float
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame], pd.DataFrame]:
    """One engine's cells, levels and parameters."""
    cells, aggregation = _CellStatistics(ui_width), surface.inputs.aggregation
    polygons = [PolygonSums(surface, aggregation)] if aggregation else []
    surface.stream([cells, *polygons])
    levels = {
        name: pd.concat([level.units, _statistics(level.values, ui_width)], axis=1)
        for name, level in (polygons[0].results(ui_width) if polygons else {}).items()
    }
    return pd.concat(cells.tables, ignore_index=True), levels, surface.posterior.summary(ui_width)


def _side_by_side(laplace: pd.DataFrame, nuts: pd.DataFrame) -> pd.DataFrame:
    return laplace.drop(columns=list(_STATISTICS)).assign(
        **{f"{name}_laplace": laplace[name] for name in _STATISTICS},
        **{f"{name}_nuts": nuts[name] for name in _STATISTICS},
        difference=(laplace["mean"] - nuts["mean"]) / nuts["sd"],
        width_ratio=(laplace["upper"] - laplace["lower"]) / (nuts["upper"] - nuts["lower"]),
    )
