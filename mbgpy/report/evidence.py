"""Validity and calibration in plain words."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mbgpy.plots.measure import Measure
from mbgpy.report.tables import Column, Table
from mbgpy.validation.calibration import Calibration
from mbgpy.validation.scores import root_mean_square

_STANDARD_ERRORS = 2.5  # beyond which a gap is not put down to chance
_LEAST_COVERAGE_GAP = 0.02  # with very many clusters, a gap can be real and not matter
_FEWEST_CLUSTERS = 50


@dataclass(frozen=True)
class Evidence:
    """How a model's predictions compare with clusters' outcomes."""

    held_out: bool
    n_rows: int
    error: str
    """The RMSE, in words."""
    flat_error: str
    """That of the outcomes' own average."""
    bias: str
    coverage: float
    """Of 95% intervals."""
    verdict: str
    is_worrying: bool
    table: Table

    @classmethod
    def of(cls, calibration: Calibration, measure: Measure) -> Self:
        """The evidence in a calibration, whether it is in sample or held out."""
        rows, coverage = calibration.pointwise, calibration.coverage
        columns = [
            Column("Interval", [f"{level:.0%}" for level in coverage], is_numeric=False),
            Column("Clusters inside it", [f"{share:.1%}" for share in coverage.values()]),
        ]
        return cls(
            calibration.held_out,
            calibration.n_rows,
            measure.write_difference(root_mean_square(rows["predicted"] - rows["observed"])),
            measure.write_difference(float(rows["observed"].std(ddof=0))),
            _describe_bias(calibration, measure),
            coverage[0.95],
            *judge_coverage(coverage[0.95], calibration.n_rows, calibration.held_out),
            Table("How often intervals held the observed value", columns),
        )


def judge_coverage(coverage: float, n_rows: int, held_out: bool) -> tuple[str, bool]:
    """What it means that this share of outcomes fell in their 95% intervals, and whether it is a worry."""
    allowed = max(_STANDARD_ERRORS * np.sqrt(0.95 * 0.05 / n_rows), _LEAST_COVERAGE_GAP)
    if coverage < 0.95 - allowed:
        return "The intervals are too narrow: the estimates are less certain than they look.", True
    if not held_out and coverage > 0.95 + allowed:
        return "The model follows its own clusters closely, so this says little about new ones.", False
    if not held_out:
        return "That shows no fault, but it cannot show that the intervals are right.", False
    if n_rows < _FEWEST_CLUSTERS:
        return "These are too few clusters to tell whether the intervals are right.", False
    if coverage > 0.95 + allowed:
        return "The intervals are wider than they need to be.", False
    return "That is about as often as they should.", False


def _describe_bias(calibration: Calibration, measure: Measure) -> str:
    errors, bias = calibration.pointwise["predicted"] - calibration.pointwise["observed"], calibration.bias
    size = measure.write_difference(abs(bias))
    is_chance = abs(bias) <= _STANDARD_ERRORS * errors.std(ddof=0) / np.sqrt(calibration.n_rows)
    if is_chance and size == measure.write_difference(0):
        return "On average predictions were neither too high nor too low."
    ending = ", which is within chance." if is_chance else ", which is more than chance explains."
    return f"On average predictions were {size} too {'high' if bias > 0 else 'low'}{ending}"
