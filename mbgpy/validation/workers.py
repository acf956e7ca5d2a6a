"""Run trials on this machine's cores, or on the joblib backend that the user has chosen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import joblib
import pandas as pd
from joblib.parallel import get_active_backend

from mbgpy.inputs.data import Inputs
from mbgpy.parallel import map_threads, single_threaded_blas
from mbgpy.validation.holdout import Trial, run_trial

type Job = tuple[Inputs, Trial]


def run_trials(jobs: Sequence[Job], n_jobs: int) -> Iterator[pd.DataFrame]:
    """Each job's scores, in order. They are the same wherever they are worked out."""
    backend, its_jobs = get_active_backend()
    # joblib follows a preference only where the user has chosen no backend.
    if get_active_backend(prefer="threads")[0] is backend:
        yield from _on_backend(jobs, its_jobs or n_jobs, getattr(backend, "client", None))
    else:
        yield from map_threads(lambda job: run_trial(*job), jobs, n_jobs)


def _on_backend(jobs: Sequence[Job], n_jobs: int, dask_client: Any = None) -> Iterator[pd.DataFrame]:
    distinct = {id(inputs): inputs for inputs, _ in jobs}
    shared = {key: _share(_without_map_data(inputs), dask_client) for key, inputs in distinct.items()}
    calls = (joblib.delayed(_run_alone)(shared[id(inputs)], trial) for inputs, trial in jobs)
    with single_threaded_blas():
        yield from joblib.Parallel(n_jobs, batch_size=1, pre_dispatch="all", return_as="generator")(calls)


def _run_alone(inputs: Inputs, trial: Trial) -> pd.DataFrame:
    with single_threaded_blas():
        return run_trial(inputs, trial)


def _without_map_data(inputs: Inputs) -> Inputs:
    """The inputs, less what no fold looks at."""
    return replace(inputs, table=inputs.table.iloc[:0], population=None, aggregation=None)


def _share(inputs: Inputs, dask_client: Any) -> Any:
    """Send inputs to a Dask cluster once. Other backends map large arrays into memory by themselves."""
    if dask_client is None:
        return inputs
    import dask

    # The scheduler keeps a task, and so can restore it; scattered data would be lost with its workers.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return dask_client.submit(_unchanged, inputs, pure=False)


def _unchanged(inputs: Inputs) -> Inputs:
    return inputs
