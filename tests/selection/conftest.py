import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def simulate():
    """Make a simulated table in which a and f matter, b a little, and c and g not at all."""

    def make(seed=0, n=200):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
        table["b"] += 0.5 * table["a"]
        table["f"], table["g"] = rng.choice(list("pqr"), n), rng.choice(list("uv"), n)
        eta = 0.5 * table["a"] - 0.12 * table["b"] + 0.5 * (table["f"] == "q")
        table["n"], table["w"] = rng.integers(5, 30, n), rng.integers(1, 4, n)
        p = 1 / (1 + np.exp(-eta))
        return table.assign(
            value=3 + eta + rng.normal(size=n),
            count=rng.poisson(np.exp(1 + eta)),
            spread=rng.poisson(np.exp(1 + eta) * rng.gamma(2, 1 / 2, n)),
            yes=rng.binomial(1, p),
            pos=rng.binomial(table["n"], p),
            clumped=rng.binomial(table["n"], rng.beta(5 * p, 5 * (1 - p))),
        )

    return make


@pytest.fixture
def table(simulate):
    return simulate()
