import os
import signal
import threading
import time

import joblib
import pandas as pd
import pytest

from mbgpy import compare_models
from mbgpy.validation import workers


def assert_same(result, serial):
    pd.testing.assert_frame_equal(result.summary, serial.summary, check_exact=True)
    pd.testing.assert_frame_equal(result.pointwise, serial.pointwise, check_exact=True)


def forbid_fitting_here(monkeypatch):
    monkeypatch.setattr("mbgpy.validation.holdout.fit_model", None)


def test_long_jobs_go_to_processes(models, serial, monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_TO_START", 0)
    forbid_fitting_here(monkeypatch)
    assert_same(compare_models(models, 4, seed=1, n_jobs=2), serial)


def test_dask_gives_the_serial_numbers_though_a_worker_is_killed(models, serial, monkeypatch):
    distributed = pytest.importorskip("distributed")
    forbid_fitting_here(monkeypatch)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health pages, on a free port
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        pids, killed, finished = client.run(os.getpid), [], threading.Event()

        def kill_a_worker_that_is_fitting():
            while not (killed or finished.is_set()):
                for address, tasks in client.processing().items():
                    if not killed and any("_run_alone" in str(task) for task in tasks):
                        os.kill(pids[address], signal.SIGTERM)
                        killed.append(address)
                time.sleep(0.02)

        killer = threading.Thread(target=kill_a_worker_that_is_fitting)
        killer.start()
        try:
            with joblib.parallel_config(backend="dask"):
                result = compare_models(models, 4, seed=1)
        finally:
            finished.set()
            killer.join()
        assert killed
        assert killed[0] not in client.nthreads()
    assert_same(result, serial)
