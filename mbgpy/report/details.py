"""The settings and parameters that let an analyst check and repeat a run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mbgpy.plots.measure import Measure
from mbgpy.report.tables import Column, Table
from mbgpy.settings import ModelSettings

_NO_EFFECT_ON_RESULTS = {"verbose", "n_jobs"}


def list_settings(settings: ModelSettings) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """The names and values of the settings that were changed, and of those left at their defaults."""
    defaults = ModelSettings().model_dump()
    values = {k: v for k, v in settings.model_dump().items() if k not in _NO_EFFECT_ON_RESULTS}
    changed = [(name, _write(value)) for name, value in values.items() if value != defaults[name]]
    return changed, [(name, _write(value)) for name, value in values.items() if value == defaults[name]]


def _write(value: Any) -> str:
    if isinstance(value, Mapping):
        return (
            "; ".join(key if each is None else f"{key} = {_write(each)}" for key, each in value.items())
            or "none"
        )
    if isinstance(value, tuple | list):
        return ", ".join(map(_write, value)) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return "not set" if value is None else str(value)


def tabulate_parameters(parameters: pd.DataFrame, ui_width: float) -> Table:
    """Each parameter's mean and interval, to the digits that its interval warrants."""
    means, intervals = [], []
    for _, row in parameters.iterrows():
        plain = Measure.of(None, row[["lower", "upper"]].to_numpy())
        means.append(plain.number(row["mean"]))
        intervals.append(f"{plain.number(row['lower'])} to {plain.number(row['upper'])}")
    columns = [
        Column("Parameter", list(parameters.index), is_numeric=False),
        Column("Mean", means),
        Column(f"{100 * ui_width:g}% interval", intervals),
    ]
    return Table("Parameters", columns)
