import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import mbgpy
from mbgpy import InputError, plots


@pytest.fixture(scope="module")
def country():
    return mbgpy.datasets.simulate_country(cells=400, districts=8, clusters=80, years=[2020, 2021])


@pytest.fixture(scope="module")
def runner(country):
    runner = mbgpy.ModelRunner(**country.runner_arguments(), time_field="year", seed=1, verbose=False)
    runner.run_mbg_pipeline(100)
    return runner


@pytest.fixture
def ax():
    figure = Figure(figsize=(4, 3), dpi=40)
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def test_exceedance_of_cells_has_a_fixed_scale(runner, ax):
    raster = runner.exceedance([0.3])
    image = plots.plot_exceedance(raster, year=2020, ax=ax).images[-1]
    assert_allclose(image.get_array().filled(np.nan), raster[0, 0], rtol=1e-6)
    assert image.get_clim() == (0, 1)


def test_classes_of_units_are_named(runner, country, ax):
    table = runner.classify(0.3, "district").query("year == 2021")
    drawn = plots.plot_classes(table, country.polygons, ax=ax).collections[-1]
    assert_array_equal(drawn.get_array(), 1.0 * (table["probability"] >= 0.8) - (table["probability"] <= 0.2))
    bar = ax.child_axes[-1]
    named = dict(zip(bar.get_yticks(), (label.get_text() for label in bar.get_yticklabels()), strict=True))
    assert named == {1: "Likely above", 0: "Uncertain", -1: "Likely below"}


@pytest.mark.parametrize("probability", [False, True])
def test_a_decline_is_blue(runner, country, ax, probability):
    table = runner.change(2020, 2021, "region")
    drawn = plots.plot_change(table, country.polygons, probability=probability, ax=ax).collections[-1]
    assert_array_equal(drawn.get_array(), table["probability_decline" if probability else "mean"])
    red, _, blue, _ = drawn.to_rgba(0.9 if probability else -np.abs(table["mean"]).max() / 2)
    assert blue > red
    assert drawn.norm(0.5 if probability else 0) == 0.5


@pytest.mark.parametrize("level", [None, "region"])
@pytest.mark.parametrize(("relative", "label"), [(True, "Change (%)"), (False, "Change (percentage points)")])
def test_a_relative_change_is_not_called_percentage_points(runner, country, ax, level, relative, label):
    change = runner.change(2020, 2021, level, relative=relative)
    plots.plot_change(change, country.polygons, family="binomial", ax=ax)
    assert ax.child_axes[-1].get_ylabel() == label


def test_ranks(runner, ax):
    table = runner.rank("district")
    rows = table.query("year == 2020")[:5]
    plots.plot_ranks(table, top=5, year=2020, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == rows["district"].tolist()
    assert_array_equal(np.array(ax.collections[0].get_segments())[..., 0], rows[["rank_lower", "rank_upper"]])


def test_direct(runner, ax):
    table = runner.direct_estimates("district")
    rows = table.query("year == 2021").sort_values("mean")
    plots.plot_direct(table, family="binomial", ax=ax)
    assert_array_equal([line.get_ydata() for line in ax.lines], rows[["direct", "mean"]].T)


def test_the_wrong_answer_is_refused(runner, country):
    for plot, answer, message in [
        (plots.plot_exceedance, runner.exceedance([0.2, 0.3]), "several thresholds"),
        (plots.plot_exceedance, runner.exceedance([0.2, 0.3], "region"), "several values of 'threshold'"),
        (plots.plot_exceedance, runner.exceedance(0.2, "region"), "Give the polygons"),
        (plots.plot_classes, runner.exceedance(0.3), "runner.classify"),
        (plots.plot_change, country.truth, "runner.change"),
        (plots.plot_ranks, runner.total_affected(), "runner.rank"),
        (plots.plot_direct, runner, "runner.direct_estimates"),
    ]:
        with pytest.raises(InputError, match=message):
            plot(answer)
