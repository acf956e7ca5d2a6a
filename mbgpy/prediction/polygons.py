"""Polygons' draws: each draw's cells, weighted by their people and by their share inside the polygon."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from mbgpy.grid.summaries import summarize
from mbgpy.inputs.data import Aggregation
from mbgpy.prediction.surface import Block, Surface


@dataclass(frozen=True, eq=False, repr=False)
class AggregatedPredictions:
    """One level's estimates, a row for each unit (and year)."""

    units: pd.DataFrame
    values: np.ndarray
    """Rows × draws; NaN for a unit with no people in predicted cells."""
    population: np.ndarray
    ui_width: float

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The level's columns, `mean`, `lower`, `upper` and `population`."""
        mean, lower, upper = summarize(self.values, self.ui_width)
        return self.units.assign(mean=mean, lower=lower, upper=upper, population=self.population)

    @cached_property
    def draws(self) -> pd.DataFrame:
        """The level's columns, then `draw_1`, `draw_2`, ..."""
        names = [f"draw_{number + 1}" for number in range(self.values.shape[1])]
        return pd.concat([self.units, pd.DataFrame(self.values, columns=names)], axis=1)

    def __repr__(self) -> str:
        return f"AggregatedPredictions of {self.values.shape[1]:,} draws\n{self.summary!r}"


class PolygonSums:
    """Reduces draws to `AggregatedPredictions` at every level."""

    def __init__(self, surface: Surface, aggregation: Aggregation) -> None:
        self.inputs, self.aggregation = surface.inputs, aggregation
        n_cells, levels = self.inputs.grid.n_cells, aggregation.levels
        self.fractions = sparse.vstack(
            [aggregation.fractions(level, n_cells) for level in levels], format="csc"
        )
        shape = (len(self.inputs.mapped_periods), self.fractions.shape[0])
        self.sums, self.weights = np.zeros((*shape, surface.posterior.n_draws)), np.zeros(shape)

    def _people(self, period: int) -> np.ndarray:
        population = self.inputs.population
        if population is None:
            return np.broadcast_to(1.0, self.inputs.grid.n_cells)
        return population[period if len(population) > 1 else 0]

    def measure(self, block: Block, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The units that the block touches, their weighted sums and their weights."""
        starts = self.fractions.indptr[block.cells.start : block.cells.stop + 1]
        pieces, cell = slice(starts[0], starts[-1]), np.repeat(np.arange(len(draws)), np.diff(starts))
        weights = self.fractions.data[pieces] * self._people(block.period)[block.cells][cell]
        predicted = ~np.isnan(draws[cell, 0])
        units, row = np.unique(self.fractions.indices[pieces][predicted], return_inverse=True)
        weights = weights[predicted].astype(np.float32)
        matrix = sparse.coo_array((weights, (row, cell[predicted])), (len(units), len(draws))).tocsr()
        return units, matrix @ draws, np.bincount(row, weights)

    def gather(self, block: Block, measured: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        """Add them to the totals."""
        units, sums, weights = measured
        self.sums[block.layer, units] += sums
        self.weights[block.layer, units] += weights

    def results(self, ui_width: float) -> dict[str, AggregatedPredictions]:
        """Each level's estimates, once every block is in."""
        years, results, first = self.inputs.mapped_years, {}, 0
        people = np.array([self.fractions @ self._people(period) for period in self.inputs.mapped_periods])
        if self.inputs.population is None:
            people[:] = np.nan
        for name, level in self.aggregation.levels.items():
            rows = slice(first, first := first + len(level.units))
            weights = np.where(self.weights[:, rows] > 0, self.weights[:, rows], np.nan)
            values = self.sums[:, rows] / weights[..., None]
            units = level.units
            if years is not None:
                units = pd.concat([units.assign(year=year) for year in years], ignore_index=True)
            results[name] = AggregatedPredictions(
                units, values.reshape(len(units), -1), people[:, rows].ravel(), ui_width
            )
        return results
