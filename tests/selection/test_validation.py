import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mbgpy import InputError
from mbgpy.parallel import random_stream
from mbgpy.selection import fit_glm, split_data, step_aic, validate_monte_carlo, validate_split


def test_poisson_aics_keep_the_offset_and_weights(simulate):
    fit, test = fit_glm("pos ~ a + offset(log(n))", simulate(1), "poisson", weights="w"), simulate(2)
    result = validate_split(fit, test)
    null = test["n"] * (test["w"] @ test["pos"]) / (test["w"] @ test["n"])
    assert result.aic_model == pytest.approx(
        -2 * test["w"] @ stats.poisson.logpmf(test["pos"], fit.predict(test))
    )
    assert result.aic_null == pytest.approx(2 - 2 * test["w"] @ stats.poisson.logpmf(test["pos"], null))
    assert result.beats_null
    assert not validate_split(fit, test.assign(a=-test["a"])).beats_null


def test_the_variance_and_theta_are_refitted_and_paid_for(simulate):
    train, test = simulate(1), simulate(2)
    result = validate_split(fit_glm("value ~ a", train), test)
    error = result.observed - result.predicted
    assert result.aic_model == pytest.approx(
        2 - 2 * stats.norm.logpdf(error, 0, np.sqrt(np.mean(error**2))).sum()
    )
    result = validate_split(fit_glm("spread ~ a", train, "negative_binomial"), test)
    theta = np.geomspace(0.5, 8, 500)[:, None]
    profile = stats.nbinom.logpmf(test["spread"], theta, theta / (theta + result.predicted.to_numpy()))
    assert result.aic_model == pytest.approx(2 - 2 * profile.sum(axis=1).max(), abs=1e-3)


def test_bad_test_rows_are_named(table):
    fit = fit_glm("count ~ f", table, "poisson")
    with pytest.raises(InputError, match=r"test: f has a level .*'new'"):
        validate_split(fit, table.assign(f="new"))
    with pytest.raises(InputError, match="negative"):
        validate_split(fit, table.assign(count=-1))
    with pytest.raises(InputError, match="weights="):
        validate_split(fit_glm("count ~ f", table, "poisson", weights=table["w"]), table)
    with pytest.raises(InputError, match="cannot estimate after"):
        validate_split(fit_glm("count ~ after", table.assign(after=0), "poisson"), table.assign(after=1))


def test_splits_by_time_and_at_random(table):
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["n"], "D")
    train, test = split_data(table, by="day")
    assert train["day"].max() < test["day"].min() and len(train) + len(test) == 200 and 85 < len(train) <= 100
    assert split_data(table, by="n", test_from=20)[1].equals(table[table["n"] >= 20])
    train, test = split_data(table, train_fraction=0.7, seed=1)
    assert len(train) == 140 and pd.concat([train, test]).sort_index().equals(table)
    assert train.equals(split_data(table, train_fraction=0.7, seed=1)[0])
    for options, message in [
        ({"by": "f"}, "numbers, or dates"),
        ({"by": "day", "test_from": "2030-01-01"}, "no test rows"),
        ({"by": "day", "test_from": "03/04/2020"}, "must be a date"),
    ]:
        with pytest.raises(InputError, match=message):
            split_data(table, **options)


@pytest.mark.parametrize("reselect", [False, True])
def test_each_repeat_is_an_ordinary_fit_and_split(table, reselect):
    def fit(formula, rows):
        return fit_glm(formula, rows, "negative_binomial", weights="w")

    start = "spread ~ a + b + c + f + offset(log(n)/9)"
    best = step_aic(fit(start, table), k=3)
    result = validate_monte_carlo(best, 3, reselect=reselect, seed=5)
    assert result.is_optimistic is not reselect
    for number, repeat in result.table.iterrows():
        is_train = random_stream(5, "splits", number - 1).permutation(200) >= 100
        train, test = table[is_train], table[~is_train]
        model = step_aic(fit(start, train), k=3) if reselect else fit(best.formula, train)
        expected, alone = (validate_split(m, test) for m in (model, fit("spread ~ offset(log(n)/9)", train)))
        assert repeat["formula"] == model.formula
        assert list(repeat.iloc[:3]) == pytest.approx(
            [expected.aic_model, expected.aic_null, alone.aic_model]
        )


def test_noise_rarely_beats_the_null_and_an_intercept_usually_does():
    shares = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(300, 8))).add_prefix("x").assign(y=rng.poisson(20, 300))
        result = validate_monte_carlo(fit_glm("y ~ .", table, "poisson"), 20, seed=seed)
        shares.append((result.fraction_better, result.fraction_intercept))
    model, intercept = np.mean(shares, axis=0)
    assert model < 0.2
    assert intercept == pytest.approx(stats.chi2.cdf(1, 1), abs=0.05)


def test_rows_of_a_level_missing_from_training_are_counted_not_guessed(table, caplog):
    table.loc[0, "f"] = "a rare reference"
    result = validate_monte_carlo(fit_glm("value ~ a + f", table), 20, seed=1)
    assert set(result.table["n_unscored"]) == {0, 1} and "lacked a level" in caplog.text
    assert result.fraction_better > 0.9
