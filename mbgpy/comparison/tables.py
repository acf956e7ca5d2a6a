"""From each held-out row's scores to the comparison's tables, and the rule that picks the best model."""

from collections.abc import Mapping

import pandas as pd

from mbgpy.validation.scores import standard_error_of_sum, summarize_calibration, summarize_validity


def summarize_models(
    scores: Mapping[str, pd.DataFrame], in_sample: Mapping[str, pd.DataFrame], null: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.Series]:
    """The summary, the scores by fold and by row, and the null model's summary."""
    top = max(scores.values(), key=lambda each: each["lpd"].sum())
    by_fold = {name: _summarize_folds(each) for name, each in scores.items()}
    rows = [
        _summarize(each, by_fold[name], top) | summarize_validity(in_sample[name], "is")
        for name, each in scores.items()
    ]
    return (
        pd.DataFrame(rows, index=pd.Index(list(scores), name="model")),
        _stack(by_fold),
        _stack(scores),
        pd.Series(_summarize(null, _summarize_folds(null), top), name="null"),
    )


def choose_best(summary: pd.DataFrame) -> str:
    """The lowest RMSE among the models whose LPD is within one standard error of the highest."""
    close = summary[-summary["lpd_diff"] <= summary["lpd_diff_se"]]
    return str(close.sort_values(["rmse_oos", "lpd_oos"], ascending=[True, False]).index[0])


def _stack(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)


def _summarize_folds(scores: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"repeat": repeat, "fold": fold, "n_test": len(rows)}
        | summarize_validity(rows, "oos")
        | summarize_calibration(rows)
        for (repeat, fold), rows in scores.groupby(["repeat", "fold"])
    )


def _summarize(scores: pd.DataFrame, by_fold: pd.DataFrame, top: pd.DataFrame) -> dict[str, float]:
    repeats = scores["repeat"].nunique()
    differences = (scores["lpd"] - top["lpd"]) / repeats
    return {
        "rmse_oos": float(by_fold["rmse_oos"].mean()),
        "lpd_oos": float(scores["lpd"].sum() / repeats),
        "lpd_diff": float(differences.sum()),
        "lpd_diff_se": standard_error_of_sum(differences, scores),
    } | summarize_calibration(scores)
