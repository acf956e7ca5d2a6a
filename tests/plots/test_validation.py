import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import mbgpy
from mbgpy import InputError, plots

OF_CALIBRATION = ["plot_pit", "plot_coverage", "plot_crps", "plot_bias", "plot_variogram"]


@pytest.fixture(scope="module")
def result():
    data = mbgpy.datasets.load_example().runner_arguments() | {"use_gp": False, "verbose": False}
    models = {"$bare_{$": mbgpy.ModelRunner(**data, use_covariates=False), "flat": mbgpy.ModelRunner(**data)}
    return mbgpy.compare_models(models, 2, seed=1, n_samples=100)


def draw(name, shown):
    ax = getattr(plots, name)(shown, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def test_calibration_plots_show_the_numbers(result):
    calibration = result.calibration()
    pit, coverage, crps, bias, variogram = (draw(name, calibration) for name in OF_CALIBRATION)
    heights = np.histogram(calibration.pit, 10, (0, 1), density=True)[0]
    np.testing.assert_allclose([bar.get_height() for bar in pit.containers[0]], heights)
    assert coverage.lines[0].get_ydata().tolist() == list(calibration.coverage.values())
    assert crps.lines[0].get_ydata().mean() == pytest.approx(calibration.crps)
    assert np.subtract(*bias.lines[0].get_data()).mean() == pytest.approx(calibration.bias)
    np.testing.assert_array_equal(variogram.lines[0].get_ydata(), calibration.variogram.table["semivariance"])


def test_the_comparison_ranks_the_models_above_the_null(result):
    labels = [label.get_text().split("\n")[0] for label in draw("plot_comparison", result).get_yticklabels()]
    assert labels == ["flat (best)", r"\$bare_{\$", "null model"]


@pytest.mark.parametrize("name", [*OF_CALIBRATION, "plot_comparison"])
def test_other_things_are_refused(result, name):
    with pytest.raises(InputError, match="needs the result of"):
        draw(name, result.summary)
