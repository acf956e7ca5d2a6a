"""What a health programme asks of a fitted model."""

from mbgpy.runner.pipeline import Pipeline


class Answers(Pipeline):
    """What a health programme asks of a fitted model."""
