"""Draws example.png: `python docs/images/example.py`."""

from pathlib import Path

from matplotlib.figure import Figure

import mbgpy

data = mbgpy.datasets.load_example()
runner = mbgpy.ModelRunner(**data.runner_arguments(), seed=1)
runner.run_mbg_pipeline()

figure = Figure(figsize=(11, 3.3), layout="constrained")
survey, mean, width = figure.subplots(1, 3)
mbgpy.plots.plot_survey(runner.inputs, "binomial", polygons=data.polygons, ax=survey)
mbgpy.plots.plot_mean(runner.grid_cell_predictions, polygons=data.polygons, ax=mean)
mbgpy.plots.plot_uncertainty(runner.grid_cell_predictions, polygons=data.polygons, ax=width)
for ax, title in ((survey, "A simulated survey"), (mean, "The map"), (width, "Its uncertainty")):
    ax.set_title(title)
    ax.set_axis_off()
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
