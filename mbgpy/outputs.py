"""The files of a run."""

from pathlib import Path

from mbgpy.io.output import write_raster, write_table
from mbgpy.runner import ModelRunner
from mbgpy.study import Study


def write_run(study: Study, runner: ModelRunner, folder: Path) -> None:
    """Fit the model, and write its maps and tables in a draft folder."""
    asked = study.config.prediction
    runner.run_mbg_pipeline(asked.n_samples, asked.ui_width)
    for name in ("mean", "lower", "upper"):
        raster = getattr(runner.grid_cell_predictions, f"cell_pred_{name}")
        write_raster(raster.rename(name), folder / f"{name}.tif")
    for level, estimates in runner.aggregated_predictions.items():
        write_table(estimates.summary, folder / f"{level}.csv")
    write_table(runner.parameter_summary(asked.ui_width), folder / "parameters.csv")
    write_table(runner.get_predictive_validity(), folder / "validity.csv")
