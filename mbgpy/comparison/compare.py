"""`compare_models`: every model on every fold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mbgpy.comparison.candidates import Candidate, check_candidates, name_reference
from mbgpy.comparison.result import ModelComparison
from mbgpy.comparison.tables import summarize_models
from mbgpy.folds import Fold, make_folds
from mbgpy.progress import stage, track
from mbgpy.runner import ModelRunner
from mbgpy.settings import ModelSettings, PredictionSettings
from mbgpy.validation.calibration import label_scores
from mbgpy.validation.holdout import Trial, settings_for_fold
from mbgpy.validation.workers import Job, run_trials

_NULL_DRAWS = 250  # it has only two or three parameters


def compare_models(
    models: Mapping[str, ModelRunner],
    folds: Any = 10,
    *,
    seed: int | None = None,
    n_samples: int = 1000,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> ModelComparison:
    """Cross-validate models of the same data on the same folds.

    Everything that is learned from outcomes, such as submodels, their tuning and covariate selection, is
    learned again inside each fold. The runners need not have run, and are left as they are. Inside
    `joblib.parallel_config(backend=...)` the fits run on that backend, Dask included.

    Parameters
    ----------
    models
        Name → runner.
    folds
        A number of random folds, a column's name, one id a row, a splitter from `mbgpy.folds`, or any
        scikit-learn splitter.
    seed
        Fixes the folds and every fit, in place of the runners' own seeds. By default the first runner's.
    n_samples
        Posterior draws in each fit.
    n_jobs, verbose
        Cores to use, and whether to show progress. By default as the first runner has them.

    Raises
    ------
    InputError
        If the runners' data differ, or a fold is empty or overlaps another.
    FitError
        If any fit fails: no fold is ever left out of a score.

    Examples
    --------
    >>> import mbgpy
    >>> data = mbgpy.datasets.load_example().runner_arguments()
    >>> spatial = mbgpy.ModelRunner(**data, verbose=False)
    >>> flat = mbgpy.ModelRunner(**data, use_gp=False, use_covariates=False)
    >>> compare_models({"spatial": spatial, "flat": flat}, folds=3, seed=1).best
    'spatial'
    """
    candidates = check_candidates(models)
    first = next(iter(candidates.values()))
    given = {"seed": seed, "n_jobs": n_jobs, "verbose": verbose}
    options = ModelSettings.parse(
        {k: getattr(first.settings, k) if v is None else v for k, v in given.items()}
    )
    n_samples = PredictionSettings.parse({"n_samples": n_samples}).n_samples
    assert options.seed is not None
    candidates = {
        name: Candidate(each.inputs, each.settings.model_copy(update={"seed": options.seed}))
        for name, each in candidates.items()
    }
    reference = candidates[name_reference(candidates)]
    table = reference.inputs.table
    made = make_folds(folds, table, crs=reference.inputs.grid.crs, seed=options.seed)

    jobs: list[Job] = []
    for name, each in candidates.items():
        jobs.append((each.inputs, Trial(f"Model {name!r} on all the data", each.settings, n_samples)))
        jobs += _fold_jobs(f"Model {name!r}", each, made, n_samples)
    jobs += _fold_jobs("The null model", reference.null(), made, min(n_samples, _NULL_DRAWS))
    with stage("Comparison", options.verbose):
        results = iter(list(track(run_trials(jobs, options.n_jobs), len(jobs), "Comparing", options.verbose)))

    def held_out() -> pd.DataFrame:
        return _join_folds(table, made, [next(results) for _ in made])

    in_sample, scores = {}, {}
    for name in candidates:
        in_sample[name], scores[name] = next(results), held_out()
    tables = summarize_models(scores, in_sample, null=held_out())
    return ModelComparison(*tables, made, options.seed, n_samples, candidates)


def _fold_jobs(title: str, candidate: Candidate, folds: Sequence[Fold], n_samples: int) -> list[Job]:
    inputs, settings = candidate.inputs, candidate.settings
    return [
        (
            inputs,
            Trial(f"{title}, fold {f.label!r}", settings_for_fold(settings, i), n_samples, f),
        )
        for i, f in enumerate(folds)
    ]


def _join_folds(table: pd.DataFrame, folds: Sequence[Fold], scores: list[pd.DataFrame]) -> pd.DataFrame:
    """One model's held-out scores, by repeat and then in the survey's order."""
    joined = label_scores(table.iloc[np.concatenate([fold.test for fold in folds])], pd.concat(scores))
    number = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    joined.insert(0, "fold", pd.Index([fold.label for fold in folds])[number])
    joined.insert(0, "repeat", np.array([fold.repeat for fold in folds])[number])
    return joined.sort_values(["repeat", "row"], ignore_index=True)
