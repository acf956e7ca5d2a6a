"""How well a fitted model predicts."""

from mbgpy.runner.pipeline import Pipeline


class Validity(Pipeline):
    """How well a fitted model predicts."""
