"""The page about one fitted model."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from mbgpy.errors import InputError
from mbgpy.inputs.data import Inputs
from mbgpy.inputs.diagnostics import diagnose
from mbgpy.io.polygons import PolygonSource, read_polygons
from mbgpy.io.whole import Destination
from mbgpy.model.families import get_family
from mbgpy.plots.layers import find_year
from mbgpy.plots.measure import VALUE_COLOURS, WIDTH_COLOURS, ColourRange, Measure
from mbgpy.prediction.cells import GridCellPredictions
from mbgpy.report.charts import TrendChart
from mbgpy.report.details import list_settings, tabulate_parameters
from mbgpy.report.evidence import Evidence
from mbgpy.report.levels import LevelView, locate_units
from mbgpy.report.page import write_page
from mbgpy.report.pictures import Legend, Picture, Sheet, has_room_for_borders
from mbgpy.runner import ModelRunner
from mbgpy.validation.calibration import Calibration

logger = logging.getLogger(__name__)

_MOST_YEARLY_MAPS = 6


def write_report(
    runner: ModelRunner,
    path: Destination,
    *,
    polygons: PolygonSource | None = None,
    answers: Any = None,
    calibration: Calibration | None = None,
    title: str | None = None,
    year: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write one HTML page with a model's maps, district tables, validity, input problems and settings.

    Parameters
    ----------
    runner
        After `run_mbg_pipeline()`.
    path
        The file to write, whole or not at all.
    polygons
        Those of the aggregation table. Without them, districts are drawn from the grid's cells.
    answers
        Further results to show.
    calibration
        Held-out evidence on this model, such as `comparison.calibration(name)`. Without it the page
        scores the fitted clusters, and says that this flatters the model.
    title
        The page's heading.
    year
        The year of the main maps and tables. By default the last mapped year that was surveyed.
    overwrite
        Replace the file if it exists.

    Examples
    --------
    >>> import tempfile, mbgpy
    >>> data = mbgpy.datasets.load_example()
    >>> runner = mbgpy.ModelRunner(**data.runner_arguments(), verbose=False)
    >>> runner.run_mbg_pipeline(n_samples=100)
    >>> write_report(runner, tempfile.mkdtemp() + "/report.html", polygons=data.polygons)
    """
    if not isinstance(runner, ModelRunner) or (cells := runner.grid_cell_predictions) is None:
        raise InputError("write_report needs a ModelRunner with predictions. Call run_mbg_pipeline() first.")
    inputs, mapped, surveyed = runner.inputs, runner.inputs.mapped_years, _surveyed_years(runner.inputs)
    layer = find_year(mapped, year or max(surveyed.intersection(mapped or ()), default=None))
    measure = Measure.of(runner.settings.family, cells.summaries[0])
    estimates = runner.aggregated_predictions
    levels = [LevelView(name, inputs, each, layer, measure) for name, each in estimates.items()]
    levels.sort(key=lambda level: len(level.units))

    sheet = Sheet.over(inputs.grid)
    areas = None if polygons is None else read_polygons(polygons, "polygons", logger.info)
    located = locate_units(sheet, levels, areas)
    sheet = replace(sheet, outlined=next(filter(has_room_for_borders, reversed(located.values())), None))
    # One scale for cells, units and years, so that a colour means the same on every map.
    legend = Legend(measure.label, VALUE_COLOURS, ColourRange.of(cells.summaries[0]), measure)

    pooled = levels[0].pool() if levels else None
    has_trend = mapped is not None and len(mapped) > 1
    write_page(
        "run.html",
        path,
        overwrite,
        title=title or f"{measure.name} estimates",
        runner=runner,
        measure=measure,
        interval=f"{100 * cells.ui_width:g}% interval",
        year=mapped[layer] if mapped else None,
        surveyed=sorted(surveyed),
        span=legend.span,
        overall=None if pooled is None else pooled.iloc[layer],
        maps=_map_cells_and_survey(sheet, cells, layer, legend),
        trend=TrendChart.of(pooled.dropna(), surveyed, measure) if has_trend and pooled is not None else None,
        yearly_maps=_map_years(sheet.halved(), cells, legend, surveyed) if has_trend else [],
        levels=[
            {
                "view": level,
                "maps": _map_level(sheet, located[level.name], level, legend),
                "table": level.tabulate([]),
            }
            for level in reversed(levels)
        ],
        evidence=Evidence.of(calibration or runner.calibration(), measure),
        problems=diagnose(inputs),
        advice=runner.health.advice if runner.health else (),
        parameters=tabulate_parameters(runner.parameter_summary(cells.ui_width), cells.ui_width),
        priors=runner.model.describe_priors(),
        settings=list_settings(runner.settings),
    )


def _surveyed_years(inputs: Inputs) -> set[int]:
    return {inputs.years[period] for period in np.unique(inputs.survey.period)} if inputs.years else set()


def _width_legend(widths: np.ndarray, ui_width: float, measure: Measure) -> Legend:
    return Legend(measure.label_of_width(ui_width), WIDTH_COLOURS, ColourRange.of(widths), measure)


def _map_cells_and_survey(
    sheet: Sheet, cells: GridCellPredictions, layer: int, legend: Legend
) -> list[Picture]:
    (mean, lower, upper), inputs = cells.summaries[:, layer], cells.surface.inputs
    survey, widths = inputs.survey, upper - lower
    observed = get_family(cells.surface.posterior.family.name).observed_rate(survey.indicator, survey.size)
    order = np.argsort(survey.period, kind="stable")  # the latest on top
    return [
        sheet.map_cells(mean, legend, "Estimate", "The model's estimate for each cell of the grid."),
        sheet.map_cells(
            widths,
            _width_legend(widths, cells.ui_width, legend.measure),
            "Uncertainty",
            "Darker is less certain. One cell's estimate is less certain than a large area's.",
        ),
        sheet.map_points(
            survey.x[order],
            survey.y[order],
            observed[order],
            replace(legend, span=ColourRange.of(observed)),
            "Survey clusters" + ", all years" * bool(inputs.years),
            "What was observed, on a scale of its own: single clusters vary more than the estimates do.",
        ),
    ]


def _map_years(sheet: Sheet, cells: GridCellPredictions, legend: Legend, surveyed: set[int]) -> list[Picture]:
    years = cells.surface.inputs.mapped_years or ()
    layers = np.unique(np.linspace(0, len(years) - 1, _MOST_YEARLY_MAPS).round().astype(int))
    titles = [f"{year}" + " (no survey)" * (year not in surveyed) for year in years]
    return [sheet.map_cells(cells.summaries[0, layer], legend, titles[layer]) for layer in layers]


def _map_level(sheet: Sheet, unit: np.ndarray, level: LevelView, legend: Legend) -> list[Picture]:
    mean, lower, upper = (level.summary[name].to_numpy() for name in ("mean", "lower", "upper"))
    widths = _width_legend(upper - lower, level.estimates.ui_width, level.measure)
    return [
        sheet.map_units(unit, mean, legend, f"Estimate by {level.name}"),
        sheet.map_units(unit, upper - lower, widths, f"Uncertainty by {level.name}"),
    ]
