import os
from pathlib import Path

import pytest

os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests run in parallel, on small matrices


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets; tests that use it are skipped without one."""
    if "MBGPY_DATA_DIR" not in os.environ:
        pytest.skip("set MBGPY_DATA_DIR to run the tests on real data")
    return Path(os.environ["MBGPY_DATA_DIR"]).resolve()


@pytest.fixture(scope="session")
def reference_dir(data_dir):
    """R's outputs for those data sets."""
    return data_dir.parent / "reference"
