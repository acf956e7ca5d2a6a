import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from mbgpy import InputError
from mbgpy.selection import fit_glm, search, solver, step_aic


def plain_search(table, response, family, terms, upper, k):
    """Refit every candidate with statsmodels."""

    def criterion(terms):
        fit = smf.glm(f"{response} ~ {' + '.join(['1', *terms])}", table, family=family).fit()
        return -2 * fit.llf + k * len(fit.params)

    def inside(term, other):
        return set(term.split(":")) < set(other.split(":"))

    steps = []
    while True:
        absent = [term for term in upper if term not in terms]
        moves = {"stay": terms}
        moves |= {
            f"- {t}": [o for o in terms if o != t] for t in terms if not any(inside(t, o) for o in terms)
        }
        moves |= {f"+ {t}": [*terms, t] for t in absent if not any(inside(o, t) for o in absent)}
        best = min(moves, key=lambda move: criterion(moves[move]))
        if best == "stay":
            return steps
        steps.append(best)
        terms = moves[best]


@pytest.mark.parametrize(
    ("response", "family", "oracle", "k"),
    [
        ("value", "gaussian", sm.families.Gaussian(), 2),
        ("count", "poisson", sm.families.Poisson(), 1),
        ("yes", "binomial", sm.families.Binomial(), 4),
    ],
)
def test_takes_the_steps_of_a_plain_search(simulate, response, family, oracle, k):
    table = simulate(k, n=120)
    fit = fit_glm(f"{response} ~ a*f + b*g + c", table, family)
    assert list(step_aic(fit, k=k).path["step"][1:]) == plain_search(
        table, response, oracle, fit.terms, [], k
    )
    both = step_aic(fit_glm(f"{response} ~ c", table, family), "~ c + a*f + b", k=k)
    assert list(both.path["step"][1:]) == plain_search(table, response, oracle, ["c"], [*"cafb", "a:f"], k)


@pytest.mark.parametrize(
    ("response", "family"),
    [("value", "gaussian"), ("count", "poisson"), ("yes", "binomial"), ("spread", "negative_binomial")],
)
def test_skipping_hopeless_fits_never_changes_the_path(simulate, monkeypatch, response, family):
    tables = [simulate(seed, n=30 + 10 * seed) for seed in range(12)]
    fits = [fit_glm(f"{response} ~ a*f + exp(2*b) + c*g", table, family) for table in tables]
    quick = [list(step_aic(fit).path["step"]) for fit in fits]
    monkeypatch.setattr(search, "_lower_bounds", lambda *_: {})
    monkeypatch.setattr(solver, "_SAFETY", np.inf)
    assert quick == [list(step_aic(fit).path["step"]) for fit in fits]


@pytest.mark.parametrize(
    "right", ["g + f + a + c - 1", "a:g + a:f + c", "f/(a + g) + b", "f:g + c + offset(c/9)"]
)
def test_each_step_is_the_fit_of_its_formula(table, right):
    best = step_aic(fit_glm(f"spread ~ {right}", table, "negative_binomial"), k=8)
    assert len(best.path) > 1
    for step in best.path.itertuples():
        refit = fit_glm(step.formula, table, "negative_binomial")
        assert step.aic == pytest.approx(refit.aic + 6 * step.parameters, abs=1e-6)
    np.testing.assert_allclose(best.predict(table), refit.fitted, rtol=1e-4)


def test_terms_without_rank_go_first_from_the_last_and_are_never_added(table):
    table["copy"] = 2 * table["a"]
    path = step_aic(fit_glm("count ~ c + a + copy", table, "poisson")).path
    assert (path["step"][1], path["df"][1]) == ("- copy", 0)
    assert step_aic(fit_glm("count ~ 1", table, "poisson"), "~ copy + a", direction="forward").terms == [
        "copy"
    ]


def test_the_lower_scope_stays_and_bic_charges_log_rows(table):
    fit = fit_glm("count ~ a + c + g", table, "poisson")
    best = step_aic(fit, {"lower": "~ g"}, k="bic")
    assert best.terms == ["a", "g"]
    assert best.path["aic"].iloc[-1] == pytest.approx(best.aic + 3 * (np.log(200) - 2)) == best.bic
    assert step_aic(fit_glm("count ~ c", table, "poisson"), k=50).formula == "count ~ 1"


def test_all_models_are_compared_on_the_same_rows(table, caplog):
    table.loc[:19, "c"] = np.nan
    complete = step_aic(fit_glm("count ~ a + c", table.dropna(), "poisson"), k=9)
    backward = step_aic(fit_glm("count ~ a + c", table, "poisson"), k=9)
    assert backward.terms == ["a"] and backward.aic == pytest.approx(complete.aic)
    caplog.clear()
    forward = step_aic(fit_glm("count ~ 1", table, "poisson"), "~ a + c", k=9)
    assert forward.aic == pytest.approx(complete.aic) and forward.full.n_rows == 180
    assert "20 of 200" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "forward"}, "needs terms to add"),
        ({"direction": "up"}, "direction must be"),
        ({"scope": "~ b"}, "lacks terms of the model: a"),
        ({"scope": "~ . + typo"}, "no column 'typo'"),
        ({"scope": "~ . + offset(b)"}, "offset"),
        ({"scope": {"lower": "~ b"}}, "the model lacks: b"),
        ({"scope": {"top": "~ b"}}, "scope must be"),
        ({"k": -1}, "k must be"),
    ],
)
def test_bad_options_are_named(table, options, message):
    with pytest.raises(InputError, match=message):
        step_aic(fit_glm("value ~ a", table), **options)
