"""Cross-validate several models on the same folds, and say which to trust."""

from mbgpy.comparison.compare import compare_models
from mbgpy.comparison.result import ModelComparison

__all__ = ["ModelComparison", "compare_models"]
