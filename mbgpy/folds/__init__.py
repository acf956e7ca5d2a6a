"""Ways to split survey rows for cross-validation.

The splitters follow scikit-learn's protocol, with the survey table (`x`, `y`, and `year` for the time
folds) as `X`. Rows at one location stay together, except across years in the time folds.
"""

from mbgpy.folds.fold import Fold
from mbgpy.folds.making import make_folds
from mbgpy.folds.splitters import (
    Forecast,
    LeaveOneRegionOut,
    LeaveOneYearOut,
    RandomFolds,
    RandomHalves,
    SpatialBlocks,
)

__all__ = [
    "Fold",
    "Forecast",
    "LeaveOneRegionOut",
    "LeaveOneYearOut",
    "RandomFolds",
    "RandomHalves",
    "SpatialBlocks",
    "make_folds",
]
