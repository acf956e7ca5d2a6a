"""Saving a runner, and loading it again."""

from mbgpy.runner.pipeline import Pipeline


class Saving(Pipeline):
    """Saving a runner, and loading it again."""
