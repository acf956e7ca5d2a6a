import pytest

import mbgpy
from mbgpy import write_comparison_report


@pytest.fixture(scope="module")
def comparison(country, runner):
    flat = mbgpy.ModelRunner(**country.runner_arguments(), use_gp=False, use_covariates=False, verbose=False)
    return mbgpy.compare_models({"<i>flat</i>": flat, "spatial": runner}, 3, seed=1, n_samples=100, n_jobs=1)


def test_scores_are_the_comparisons(comparison, write):
    page = write(comparison, write_comparison_report)
    rows = page.table("Held-out scores")
    assert next(iter(rows)) == "spatial (chosen)" and len(rows) == 3
    flat, scores = rows["<i>flat</i>"], comparison.summary.loc["<i>flat</i>"]
    assert flat["Score (LPD)"] == f"−{-scores['lpd_oos']:.1f}"
    assert flat["Typical error (percentage points)"] == f"{100 * scores['rmse_oos']:.2f}"
    assert "clearly better than the other" in page.text and "clearly beats a baseline" in page.text


def test_a_tie_and_a_useless_model_are_said_to_be_so(country, write):
    flat = mbgpy.ModelRunner(**country.runner_arguments(), use_gp=False, use_covariates=False, verbose=False)
    result = mbgpy.compare_models({"one": flat, "two": flat}, 2, seed=1, n_samples=250, n_jobs=1)
    text = write(result, write_comparison_report).text
    assert "cannot clearly separate it from" in text and "No model clearly beats a baseline" in text


def test_several_studies_with_their_failures(comparison, write):
    failed = {"C": mbgpy.InputError("no column <x>")}
    page = write({"A": comparison, "B": comparison}, write_comparison_report, failed=failed)
    assert [row["Chosen model"] for row in page.table("The model chosen for each study").values()] == [
        "spatial"
    ] * 2
    assert "No result for 1 of 3 studies" in page.text and "C: no column <x>" in page.text
    assert "No result for 1 of 1" in write({}, write_comparison_report, failed=failed).text
    with pytest.raises(mbgpy.InputError, match="compare_models"):
        write(comparison.summary, write_comparison_report)
