"""R's own answers: MASS's stepAIC, bootStepAIC and mbg."""

import numpy as np
import pandas as pd
import pytest
import rasterio

import mbgpy
from mbgpy.selection import bootstrap_step_aic, fit_glm, step_aic, validate_split


@pytest.fixture(scope="module")
def chicago(data_dir):
    return pd.read_csv(data_dir / "chicago_nmmaps" / "chicago_nmmaps.csv").dropna()


def test_every_reference_path(data_dir, reference_dir, chicago):
    cases = pd.read_csv(reference_dir / "selection" / "step_aic.csv")
    assert len(cases) == 6
    for case in cases.itertuples():
        data = chicago[chicago["year"] <= 1993] if "chicago" in case.data else data_dir / "mass" / case.data
        best = step_aic(fit_glm(case.formula, data, case.family))
        assert best.n_rows == case.rows
        assert list(best.path["step"][1:]) == [f"- {term}" for term in case.dropped_in_order.split()]
        assert (best.full.aic, best.aic) == pytest.approx((case.aic_full, case.aic_selected), abs=1e-6)
        if pd.notna(case.theta):
            assert best.theta == pytest.approx(case.theta, rel=1e-5)
        if pd.notna(case.test_aic_model):
            split = validate_split(best, chicago[chicago["year"] > 1993])
            expected = case.test_aic_model, case.test_aic_null
            assert (split.aic_model, split.aic_null) == pytest.approx(expected, abs=1e-6)


def test_published_birthwt_paths(data_dir):
    births = pd.read_csv(data_dir / "mass" / "birthwt.csv")
    births = births.assign(
        race=births["race"].astype("category"),
        ptd=births["ptl"] > 0,
        ftv=births["ftv"].map({0: "0", 1: "1"}).fillna("2+"),
    )
    fit = fit_glm("low ~ age + lwt + race + smoke + ptd + ht + ui + ftv", births, "binomial")
    published = [
        0.82302,
        -0.03723,
        -0.01565,
        1.19241,
        0.74068,
        0.75553,
        1.34376,
        1.91317,
        0.6802,
        -0.43638,
        0.17901,
    ]
    np.testing.assert_allclose(fit.coefficients, published, atol=1e-5)
    for scope, path in (
        (None, {"start": 217.4755, "- ftv": 214.8337, "- age": 213.8516}),
        (
            "~ .^2 + I(scale(age)^2) + I(scale(lwt)^2)",
            {"start": 217.4755, "+ age:ftv": 209.0006, "+ smoke:ui": 207.9438, "- race": 207.0734},
        ),
    ):
        ours = step_aic(fit, scope).path
        assert list(ours["step"]) == list(path)
        np.testing.assert_allclose(ours["aic"], list(path.values()), atol=1e-4)


def test_published_quine_fits(data_dir):
    quine = data_dir / "mass" / "quine.csv"
    nested = fit_glm("Days ~ Sex/(Age + Eth*Lrn)", quine, "negative_binomial")
    assert (nested.theta, 2 * nested.log_likelihood) == pytest.approx((1.597991, -1063.025), rel=1e-6)
    assert nested.n_rows - nested.coefficients.count() == 132
    path = step_aic(fit_glm("Days ~ .^4", quine, "negative_binomial")).path
    assert list(path["step"]) == ["start", "- Eth:Sex:Age:Lrn", "- Eth:Sex:Age"]
    np.testing.assert_allclose(path["aic"] - 2, [1095.324, 1092.728, 1089.409], atol=1e-3)  # MASS omits theta


def test_chicago_bootstrap_is_within_sampling_error(reference_dir, chicago):
    theirs = pd.read_csv(reference_dir / "selection" / "boot_step_aic_chicago_poisson.csv", index_col="term")
    theirs = theirs["selected_percent"] / 100
    fit = fit_glm(f"cvd ~ {' + '.join(theirs.index)}", chicago, "poisson")
    ours = bootstrap_step_aic(fit, 400, seed=1).selected[theirs.index] / 100
    pooled = (4 * ours + theirs) / 5
    assert (abs(ours - theirs) <= 3 * np.sqrt(pooled * (1 - pooled) * (1 / 400 + 1 / 100))).all()


def test_benin_vif(data_dir, reference_dir):
    expected = pd.read_csv(reference_dir / "benin" / "vif.csv")
    points = pd.read_csv(data_dir / "benin" / "child_stunting.csv")[["x", "y"]].to_numpy()
    values = {}
    for name in expected["covariate"]:
        with rasterio.open(data_dir / "benin" / f"{name}.tif") as raster:
            values[name] = (
                np.ma.concatenate(list(raster.sample(points, masked=True))).astype(float).filled(np.nan)
            )
    pd.testing.assert_frame_equal(
        mbgpy.vif_covariate_select(pd.DataFrame(values)), expected, rtol=0, atol=1e-6
    )
