import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import mbgpy


def run(data, *settings, **options):
    id_raster = mbgpy.build_id_raster(data.polygons, data.covariates["access"])
    return mbgpy.run_regression_submodels(
        data.outcomes, id_raster, data.covariates, *settings, seed=1, **options
    )


def test_maps_hold_the_predictions_that_are_scored():
    data = mbgpy.datasets.load_example()
    fitted = run(data, {"method": "cv"}, {"enet": None, "gbm": {"verbose": False}})
    rows = data.outcomes.to_xarray()
    rate = (rows.indicator / rows.samplesize).values
    for name, raster in fitted.predictions.items():
        assert raster.rio.crs == data.polygons.crs
        error = raster.sel(x=rows.x, y=rows.y, method="nearest").values - rate
        assert np.sqrt(np.mean(error**2)) == pytest.approx(fitted.summary.rmse_is[name])
        assert np.sqrt(np.mean((fitted.out_of_fold[name] - rate) ** 2)) == pytest.approx(
            fitted.summary.rmse_oof[name]
        )


def test_clamping_and_the_prediction_range():
    data = mbgpy.datasets.load_example()
    highest = (data.outcomes.indicator / data.outcomes.samplesize).max()
    models = {"high": DummyRegressor(strategy="constant", constant=0.99)}
    for options, expected in (
        ({}, highest),
        ({"clamping": False}, 0.99),
        ({"prediction_range": (0, 0.5)}, 0.5),
    ):
        fitted = run(data, None, models, **options)
        assert fitted.predictions["high"].max() == pytest.approx(expected)
    assert fitted.models["high"].constant_ == 0.99


def test_maps_come_by_year():
    data = mbgpy.datasets.load_example(years=range(2016, 2020))
    fitted = run(data, None, {"enet": None}, time_field="year", years=[2016, 2018])
    assert fitted.predictions["enet"].year.values.tolist() == [2016, 2018]


def test_options_of_the_spatial_model_are_refused():
    with pytest.raises(mbgpy.InputError, match="use_nugget"):
        run(mbgpy.datasets.load_example(), use_nugget=True)


def test_benin_is_close_to_the_published_submodels(data_dir):
    data = mbgpy.datasets.load_benin()
    admin = {"use_admin_bounds": True, "admin_bounds": data.departments, "admin_bounds_id": "department_code"}
    summary = run(data, None, dict.fromkeys(["enet", "gbm", "treebag"]), **admin).summary
    np.testing.assert_allclose(summary.rmse_is, [0.1358, 0.1268, 0.1158], atol=0.008)
