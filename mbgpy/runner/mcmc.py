"""The runner's model in PyMC."""

from mbgpy.runner.pipeline import Pipeline


class Mcmc(Pipeline):
    """The runner's model in PyMC."""
