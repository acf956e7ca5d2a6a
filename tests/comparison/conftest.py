import pytest

import mbgpy


@pytest.fixture(scope="session")
def country():
    """Simulated, with a strong field."""
    return mbgpy.datasets.simulate_country(cells=600, clusters=150, spatial_sd=0.9, seed=2)


@pytest.fixture(scope="session")
def model(country):
    arguments, quick = country.runner_arguments(), {"verbose": False, "mesh_max_edge": 0.15}

    def model(survey=country.outcomes, **options):
        return mbgpy.ModelRunner(**arguments | {"input_data": survey}, **quick | options)

    return model


@pytest.fixture(scope="session")
def models(model):
    return {"spatial": model(), "flat": model(use_gp=False)}


@pytest.fixture(scope="session")
def serial(models):
    return mbgpy.compare_models(models, 4, seed=1, n_jobs=1)
