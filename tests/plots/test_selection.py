import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from mbgpy import InputError, plots, selection


@pytest.fixture(scope="module")
def best():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"$a^$": rng.normal(size=80), "b": rng.normal(size=80)})
    table["day"] = rng.permutation(pd.date_range("2020-01-01", periods=80))
    table["y"] = rng.poisson(np.exp(2 + table["$a^$"] / 2))
    return selection.step_aic(selection.fit_glm("y ~ `$a^$` + b", table, "poisson"), k=9)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=30)  # a name read as mathematics would fail here


def test_fits_are_drawn_in_order_of_x(best, ax):
    assert plots.plot_stepwise_fits(best, "day", ax=ax) is ax
    order = best.data["day"].sort_values().index
    for line, values in zip(ax.lines, (best.observed, best.full.fitted, best.fitted), strict=True):
        np.testing.assert_array_equal(line.get_ydata(), values[order])


def test_the_test_rows_are_drawn_with_the_null(best, ax):
    result = selection.validate_split(best, best.data.tail(30))
    _, null, prediction = plots.plot_split_validation(result, "$a^$", ax=ax).lines
    np.testing.assert_allclose(null.get_ydata(), best.observed.tail(30).mean())
    np.testing.assert_allclose(prediction.get_ydata(), np.sort(best.fitted.tail(30)))


def test_monte_carlo_curves_cross_zero_at_their_shares(best, ax):
    result = selection.validate_monte_carlo(best, 20, seed=1)
    curves = plots.plot_monte_carlo(result, ax=ax).lines[:2]
    shares = [line.get_ydata()[line.get_xdata() < 0].max() for line in curves]
    assert shares == pytest.approx([result.fraction_better, result.fraction_intercept])


def test_bars_are_the_selection_frequencies(best, ax):
    result = selection.bootstrap_step_aic(best, 10, seed=1)
    bars = plots.plot_selection_frequencies(result, ax=ax).patches
    assert [bar.get_width() for bar in bars] == list(result.selected)


def test_makes_its_own_axes_and_names_mistakes(best):
    pyplot.close(plots.plot_stepwise_fits(best).figure)
    with pytest.raises(InputError, match="no column 'date'"):
        plots.plot_stepwise_fits(best, "date")
    with pytest.raises(InputError, match="validate_monte_carlo"):
        plots.plot_monte_carlo(best)
