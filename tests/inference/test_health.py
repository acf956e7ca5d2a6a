import numpy as np
import pandas as pd
import pytest

from tests import planar

SIDE = 60


def fitted(signal, rows=1500, **options):
    rng = np.random.default_rng(3)
    points = rng.uniform(0, SIDE, (rows, 2))
    outcome = signal(rng, points) + 0.25 * rng.normal(size=rows)
    table = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "indicator": outcome})
    runner = planar.runner(table, SIDE, covariates=0, family="gaussian", **options)
    runner.fit_mbg_model()
    return runner


def plain(rng, points):
    return planar.matern_draw(rng, points, 12)


def stretched(rng, points):
    turned = points @ [1, 1j] * np.exp(-1j * np.radians(30))
    return planar.matern_draw(rng, np.column_stack([turned.real / 3**0.5, turned.imag * 3**0.5]), 12)


def test_a_right_model_gets_no_advice():
    assert fitted(plain).health.ok


def test_anisotropy_is_suggested_and_then_recovered():
    assert "anisotropy=True" in repr(fitted(stretched).health)
    runner = fitted(stretched, anisotropy=True)
    summary = runner.parameter_summary()["mean"]
    assert summary["anisotropy_ratio"] == pytest.approx(3, rel=0.25)
    assert summary["anisotropy_bearing"] == pytest.approx(60, abs=6)
    assert runner.health.ok


def test_a_second_field_is_suggested_and_then_recovered():
    def two_scales(rng, points):
        return planar.matern_draw(rng, points, 2.5) + 2 * planar.matern_draw(rng, points, 30)

    assert "n_fields=2" in repr(fitted(two_scales, 2500).health)
    summary = fitted(two_scales, 2500, n_fields=2).parameter_summary()["mean"]
    assert summary["range"] == pytest.approx(2.5, rel=0.35)
    assert summary["long_range"] > 15


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"use_gp": False}, "use_gp=True"),
        ({"mesh_max_edge": 9}, "mesh_max_edge"),
        ({"prior_spde_sigma": {"threshold": 0.1}}, "Raise that threshold"),
    ],
)
def test_a_poor_choice_gets_its_remedy(options, remedy, caplog):
    assert remedy in repr(fitted(plain, **options).health)
    assert remedy in caplog.text
