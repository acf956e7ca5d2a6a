import pytest

import mbgpy


@pytest.fixture(scope="session")
def arguments():
    """A small simulated country."""
    return mbgpy.datasets.simulate_country(cells=900, clusters=160, seed=5).runner_arguments()


@pytest.fixture(scope="session")
def build(arguments):
    def build(survey=None, **options):
        data = arguments | ({} if survey is None else {"input_data": survey})
        return mbgpy.ModelRunner(**data, **{"seed": 1, "verbose": False, "n_jobs": 1} | options)

    return build


@pytest.fixture(scope="session")
def runner(build):
    runner = build()
    runner.run_mbg_pipeline()
    return runner
