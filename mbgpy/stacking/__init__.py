"""Machine-learning submodels whose out-of-fold predictions replace the covariates."""

from mbgpy.stacking.stack import Stack, fit_stack

__all__ = ["Stack", "fit_stack"]
