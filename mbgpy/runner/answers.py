"""What a health programme asks of a fitted model."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from mbgpy.errors import InputError
from mbgpy.inference.posterior import Posterior
from mbgpy.io.whole import Destination
from mbgpy.prediction.answers import AnswerSet, answer
from mbgpy.prediction.change import CellChange, level_change
from mbgpy.prediction.counts import (
    cell_counts,
    level_counts,
    require_population,
    tabulate_counts,
    total_counts,
)
from mbgpy.prediction.direct import direct_estimates
from mbgpy.prediction.exceedance import CellExceedance, level_exceedance
from mbgpy.prediction.full_draws import write_draws
from mbgpy.prediction.points import predict_points
from mbgpy.prediction.predictions import Predictions
from mbgpy.prediction.questions import DirectQuestion, PointQuestion, Questions, RankQuestion
from mbgpy.prediction.raking import rake
from mbgpy.prediction.ranks import compare_units, rank_units
from mbgpy.runner.pipeline import Pipeline

type Thresholds = float | Sequence[float]


class Answers(Pipeline):
    """Answers from the joint draws. With years, each gains a `year` dimension or column."""

    def answer(self, questions: Questions | None = None, /, **options: Any) -> AnswerSet:
        """Answer several questions, with one shared pass over the cells.

        Parameters
        ----------
        questions, **options
            A `mbgpy.Questions`, its options as keywords, or both.

        Returns
        -------
        AnswerSet
            `rasters` and `tables` by name, a title for each, and `notes` on what they leave out.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> found = runner.answer(thresholds=0.3, ranks=True, levels="region")
        >>> list(found.rasters)
        ['above_0.3', 'class_0.3']
        >>> list(found.tables)
        ['region_exceedance', 'region_ranks', 'people_by_class', 'region_people_by_class']
        """
        return answer(self._predictions(), Questions.parse(dict(questions or {}) | options), self.settings)

    def exceedance(
        self,
        threshold: Thresholds,
        level: str | None = None,
        *,
        direction: Literal["above", "below"] = "above",
    ) -> xr.DataArray | pd.DataFrame:
        """The probability that each cell, or each unit of a level, lies above a threshold.

        Parameters
        ----------
        threshold
            On the map's scale. Several give the raster a leading `threshold` dimension.
        level
            Give a table of this level, with `threshold` and `probability`, instead of a raster.
        direction
            "below" gives the probability of the other side.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> list(runner.exceedance(0.4, level="region"))
        ['region_code', 'region', 'threshold', 'probability', 'population']
        """
        asked = self._ask(threshold, direction=direction)
        if level is not None:
            table = level_exceedance(
                self._predictions(), level, asked.thresholds, direction, asked.confidence
            )
            return table.drop(columns="class")
        cells = self._count_cells(asked)
        return _stack([cells.probability(each, direction) for each in asked.thresholds], threshold)

    def classify(
        self, threshold: Thresholds, level: str | None = None, *, confidence: float = 0.8
    ) -> xr.DataArray | pd.DataFrame:
        """The three-way map: 1 where likely above a threshold, -1 where likely below, and 0 if uncertain.

        Parameters
        ----------
        threshold
            On the map's scale; one or several.
        level
            Give a table of this level instead, with the `probability` of lying above and `class` in words.
        confidence
            The probability from which a side is called likely.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> sorted(set(runner.classify(0.3, "district")["class"]))
        ['likely above', 'likely below', 'uncertain']
        """
        asked = self._ask(threshold, confidence=confidence)
        if level is not None:
            return level_exceedance(self._predictions(), level, asked.thresholds, "above", asked.confidence)
        cells = self._count_cells(asked)
        return _stack([cells.classes(each, asked.confidence) for each in asked.thresholds], threshold)

    def people_by_class(
        self, threshold: Thresholds, level: str | None = None, *, confidence: float = 0.8
    ) -> pd.DataFrame:
        """The people who live in each class of `classify`'s cells: in all, or in each unit of a level.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> list(runner.people_by_class(0.3))
        ['threshold', 'likely_above', 'uncertain', 'likely_below', 'not_predicted']
        """
        asked = self._ask(threshold, confidence=confidence)
        require_population(self.inputs, "Counting the people in each class")
        return self._count_cells(asked).people(asked.confidence, level)

    def counts_affected(self, level: str | None = None, *, draws: bool = False) -> xr.Dataset | pd.DataFrame:
        """The number of people affected: the rate times the population, with its interval.

        Parameters
        ----------
        level
            Give a table of this level instead of the rasters `mean`, `lower` and `upper`. Its
            `population_left_out` lives in cells with no prediction, and is not counted.
        draws
            Give the level's draws, which add up from one level to the next.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> list(runner.counts_affected("region"))
        ['region_code', 'region', 'mean', 'lower', 'upper', 'population', 'population_left_out']
        """
        if level is not None:
            return tabulate_counts(*level_counts(self._predictions(), level), draws)
        if draws:
            raise InputError("draws=True needs a level. For cells, multiply cell_draws by the population.")
        return cell_counts(self._predictions())

    def total_affected(self, *, draws: bool = False) -> pd.DataFrame:
        """`counts_affected` over all the polygons, in one row for each year.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> len(runner.total_affected())
        1
        """
        return tabulate_counts(*total_counts(self._predictions()), draws)

    def rank(
        self,
        level: str,
        *,
        worst: int | None = None,
        by: Literal["rate", "count"] = "rate",
        worst_is: Literal["highest", "lowest"] = "highest",
    ) -> pd.DataFrame:
        """Rank a level's units, worst first, with an interval for each rank.

        Parameters
        ----------
        level
            The aggregation level.
        worst
            The k in `probability_worst`, that of being among the worst k. By default a fifth of the units.
        by
            Rank the estimate itself, or the number of people affected.
        worst_is
            "lowest" suits an outcome such as vaccine coverage.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> list(runner.rank("district", worst=5))[-5:]
        ['rank', 'rank_lower', 'rank_upper', 'worst', 'probability_worst']
        """
        asked = RankQuestion.parse({"worst": worst, "by": by, "worst_is": worst_is})
        return rank_units(self._predictions(), level, asked)

    def probability_higher(self, level: str, units: Sequence[Any] | None = None) -> pd.DataFrame:
        """The probability that the row's unit exceeds the column's.

        Parameters
        ----------
        level
            The aggregation level.
        units
            Values of its first column. By default all.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> runner.probability_higher("district", [1, 2, 3]).shape
        (3, 3)
        """
        return compare_units(self._predictions(), level, units)

    def rake(self, targets: Any, level: str, *, se: Any = None) -> Self:
        """A new runner whose means at one level equal official figures. This one is unchanged.

        Each unit gets one shift on the link scale, applied to each piece of a cell that lies in it. All of
        the new runner's maps, levels and answers are raked; its parameters and validity are the model's own.

        Parameters
        ----------
        targets
            The level's first column → target; with years, year → that. Or a table, or its path, with
            that column, `target`, and optionally `year` and `se`.
        level
            The aggregation level of the targets.
        se
            The targets' standard errors, in the same form or as one number. Each draw is then raked to
            a draw of its target.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> raked = runner.rake({1: 0.35, 2: 0.31, 3: 0.2, 4: 0.28}, level="region")
        >>> raked.aggregated_predictions["region"].summary["mean"].round(3).tolist()
        [0.35, 0.31, 0.2, 0.28]
        """
        predictions, _ = rake(self._predictions(), targets, se, level, self.settings.verbose)
        raked = copy.copy(self)
        raked.grid_cell_predictions, raked.aggregated_predictions = predictions.cells, predictions.levels
        return raked

    def direct_estimates(
        self, level: str, *, weights: str | bool = True, unit_field: str | None = None, polygons: Any = None
    ) -> pd.DataFrame:
        """The survey's own estimate for each unit beside the model's, and the gain in precision.

        `precision_gain` is the direct variance over the model's: how many times larger a survey would have
        to be to match the model.

        Parameters
        ----------
        level
            The aggregation level.
        weights
            The survey's column of each person's sampling weight, or False. True takes `total_weight` (a
            whole cluster's, as from `collapse_to_clusters`) or `weight` if there is one.
        unit_field, polygons
            The survey's column that holds each cluster's unit, or polygons with the level's columns.
            Without either, a cluster counts for the unit that has most of its cell.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> int(runner.direct_estimates("region")["clusters"].sum())
        300
        """
        asked = DirectQuestion.parse({"weights": weights, "unit_field": unit_field, "polygons": polygons})
        return direct_estimates(self._predictions(), level, asked)

    def predict_points(
        self,
        points: Any,
        samplesize: float | str | None = None,
        *,
        columns: dict[str, str] | None = None,
        crs: str | int | None = None,
    ) -> pd.DataFrame:
        """Predict at any places, such as clinics or schools.

        Parameters
        ----------
        points
            A table with x and y (and the year, if the model has years), a point layer, or a path.
        samplesize
            A number or a column: also predict the count in a new sample of this size, or exposure.
        columns, crs
            As for the survey, whose own are the default.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> list(runner.predict_points(runner.input_data[["x", "y"]], samplesize=50))
        ['x', 'y', 'mean', 'lower', 'upper', 'count_mean', 'count_lower', 'count_upper']
        """
        asked = PointQuestion.parse(
            {"table": points, "samplesize": samplesize, "columns": columns, "crs": crs}
        )
        return predict_points(self._predictions(), asked, self.settings)

    def change(
        self, start: int, end: int, level: str | None = None, *, relative: bool = False
    ) -> xr.Dataset | pd.DataFrame:
        """The change from one year to a later one: `mean`, `lower`, `upper` and `probability_decline`.

        Parameters
        ----------
        start, end
            Two mapped years.
        level
            Give a table of this level instead of rasters.
        relative
            Give the change as a share of the value in `start` instead of as a difference.

        Examples
        --------
        >>> import mbgpy
        >>> arguments = mbgpy.datasets.load_example(years=[2020, 2021]).runner_arguments()
        >>> runner = mbgpy.ModelRunner(**arguments, time_field="year", verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> list(runner.change(2020, 2021))
        ['mean', 'lower', 'upper', 'probability_decline']
        """
        (years,) = Questions.parse({"change": [(start, end)]}).change
        if level is not None:
            return level_change(self._predictions(), level, years, relative)
        cells = CellChange(self._predictions(), years, relative)
        surface = self._predicted().surface
        surface.stream([cells], self.settings.verbose, surface.blocks_by_place(cells.layers))
        return cells.rasters()

    def write_draws(self, path: Destination) -> None:
        """Stream every draw of every cell to a new Zarr store, for `xarray.open_zarr`. Needs `mbgpy[zarr]`.

        Examples
        --------
        >>> import mbgpy
        >>> runner = mbgpy.ModelRunner(**mbgpy.datasets.load_example().runner_arguments(), verbose=False)
        >>> runner.run_mbg_pipeline(100)
        >>> import tempfile
        >>> runner.write_draws(path := tempfile.mkdtemp())
        >>> xr.open_zarr(path)["draws"].dims
        ('cell', 'draw')
        """
        write_draws(self._predicted().surface, path, self.settings.verbose)

    def _predictions(self) -> Predictions:
        return Predictions(self._predicted(), self.aggregated_predictions)

    def _ask(self, threshold: Thresholds, **options: Any) -> Questions:
        asked = Questions.parse({"thresholds": threshold, **options})
        if not asked.thresholds:
            raise InputError("Give at least one threshold.")
        return asked

    def _count_cells(self, asked: Questions) -> CellExceedance:
        cells = CellExceedance(self._predictions(), asked.thresholds)
        self._predicted().surface.stream([cells], self.settings.verbose)
        return cells

    def _drawn(self, n_samples: int) -> Posterior:
        surface = self.grid_cell_predictions and self.grid_cell_predictions.surface
        if surface and surface.raking and n_samples != surface.posterior.n_draws:
            raise InputError(
                f"This runner was raked with {surface.posterior.n_draws:,} draws, and new draws would miss "
                "the targets. Set n_samples on the original runner, and rake that again."
            )
        return super()._drawn(n_samples)


def _stack(rasters: list[xr.DataArray], threshold: Thresholds) -> xr.DataArray:
    if np.ndim(threshold) == 0:
        return rasters[0]
    return xr.concat(rasters, pd.Index(threshold, dtype=float, name="threshold"))
