"""What the page says of each aggregation level."""

import logging
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd

from mbgpy.grid.summaries import summarize
from mbgpy.inputs.data import Inputs
from mbgpy.plots.layers import Frame, match_units, name_units
from mbgpy.plots.measure import Measure
from mbgpy.prediction.polygons import AggregatedPredictions
from mbgpy.report.pictures import Sheet
from mbgpy.report.tables import Column, Table, place_bars, write_intervals, write_numbers

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LevelView:
    """One level's estimates in the year that the page shows."""

    name: str
    inputs: Inputs
    estimates: AggregatedPredictions
    layer: int
    measure: Measure

    @cached_property
    def units(self) -> pd.DataFrame:
        """The level's columns, a row a unit."""
        assert self.inputs.aggregation is not None
        return self.inputs.aggregation.levels[self.name].units

    @cached_property
    def names(self) -> list[str]:
        """What each unit is called."""
        return name_units(self.units)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The year's rows, in the order of `units`."""
        first = self.layer * len(self.units)
        return self.estimates.summary.iloc[first : first + len(self.units)].reset_index(drop=True)

    @cached_property
    def order(self) -> np.ndarray:
        """The units from the highest estimate to the lowest, and then those without one."""
        return np.argsort(-self.summary["mean"].to_numpy(), kind="stable")

    def describe_extremes(self) -> tuple[str, str] | None:
        """The highest and the lowest unit with their estimates, if at least two have one."""
        ranked = self.order[: self.summary["mean"].count()]
        if len(ranked) < 2:
            return None
        highest, lowest = (
            f"{self.names[row]}, {self.measure.write_estimate(self.summary.iloc[row])}"
            for row in ranked[[0, -1]]
        )
        return highest, lowest

    def pool(self) -> pd.DataFrame:
        """All units together, weighted by people or else by cells: `mean`, `lower` and `upper` by year."""
        assert self.inputs.aggregation is not None
        values = self.estimates.values.reshape(-1, len(self.units), self.estimates.values.shape[1])
        weights = self.estimates.population.reshape(values.shape[:2])
        if self.inputs.population is None:
            pieces = self.inputs.aggregation
            weights = np.tile(
                np.bincount(pieces.levels[self.name].of_piece, pieces.fraction), (len(values), 1)
            )
        draws = np.full((len(values), values.shape[2]), np.nan)
        for layer, (each, weight) in enumerate(zip(values, weights, strict=True)):
            if (known := ~np.isnan(each[:, 0])).any():
                draws[layer] = weight[known] @ each[known] / weight[known].sum()
        columns = dict(
            zip(("mean", "lower", "upper"), summarize(draws, self.estimates.ui_width), strict=True)
        )
        return pd.DataFrame(columns, index=self.inputs.mapped_years)

    def tabulate(self, extra: list[Column]) -> Table:
        """The units from highest to lowest, with further columns that are in the order of `units`."""
        summary, measure = self.summary, self.measure
        interval = f"{100 * self.estimates.ui_width:g}% interval"
        columns = [
            Column(heading_of(self.name), self.names, is_numeric=False),
            Column(measure.label, write_numbers(summary["mean"], measure)),
            Column(interval, write_intervals(summary["lower"], summary["upper"], measure)),
            *extra,
        ]
        if self.inputs.population is not None:
            columns.append(Column("Population", write_numbers(summary["population"], PEOPLE)))
        order = self.order.tolist()
        columns = [Column(c.heading, [c.cells[row] for row in order], c.is_numeric) for c in columns]
        return Table(f"Estimates by {self.name}", columns, place_bars(summary.iloc[order], measure), 1)


PEOPLE = Measure("People", decimals=0)


def heading_of(level: str) -> str:
    """A level's name at the start of a heading."""
    return level[:1].upper() + level[1:]


def locate_units(
    sheet: Sheet, levels: list[LevelView], polygons: gpd.GeoDataFrame | None
) -> dict[str, np.ndarray]:
    """For each level the unit under each pixel, or -1: by polygons with its columns, else by cells."""
    located, grid = {}, sheet.grid
    if polygons is not None and levels:
        polygon = sheet.burn(Frame.of(grid.bounds, grid.crs).place(polygons))
    for level in levels:
        if polygons is not None and set(level.units) <= set(polygons):
            located[level.name] = np.append(match_units(polygons, level.units), -1).astype(np.int32)[polygon]
            continue
        pieces = level.inputs.aggregation
        assert pieces is not None
        unit, largest_last = np.full(grid.n_cells + 1, -1, np.int32), np.argsort(pieces.fraction)
        unit[pieces.cell[largest_last]] = pieces.levels[level.name].of_piece[largest_last]
        located[level.name] = unit[sheet.cell]
    return located
