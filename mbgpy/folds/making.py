"""Folds from whatever a user passes as `folds`."""

import copy
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyproj

from mbgpy.errors import InputError
from mbgpy.folds.fold import (
    Fold,
    check_folds,
    column_of,
    coordinates,
    hold_out_each,
    number_locations,
    withhold_shared_locations,
)
from mbgpy.folds.splitters import RandomFolds, Splitter
from mbgpy.parallel import random_stream


def make_folds(folds: Any, table: pd.DataFrame, *, crs: pyproj.CRS | None, seed: int) -> tuple[Fold, ...]:
    """Turn any description of folds into checked ones.

    Parameters
    ----------
    folds
        A number of random folds, a column of `table`, one id a row, a splitter from `mbgpy.folds`, or any
        scikit-learn splitter.
    table
        The survey, with `x` and `y` in `crs`.
    seed
        Used by a splitter that has none of its own.

    Examples
    --------
    >>> make_folds(["a", "b", "a"], pd.DataFrame({"x": range(3), "y": 0}), crs=None, seed=1)
    (Fold('a', 1 train, 2 test, repeat=0), Fold('b', 2 train, 1 test, repeat=0))
    """
    if isinstance(folds, Real):
        folds = RandomFolds(folds)  # type: ignore[arg-type]
    if isinstance(folds, Splitter):
        return folds.folds(table, crs, seed)
    if isinstance(folds, str):
        made = hold_out_each(column_of(table, folds))
    elif hasattr(folds, "split") and not isinstance(folds, type | pd.DataFrame):
        made = _from_scikit_learn(folds, table, seed)
    else:
        ids = np.asarray(folds, dtype=object)
        if ids.shape != (len(table),) or not all(map(pd.api.types.is_scalar, ids)):
            raise InputError(
                "folds must be a number, a column's name, a splitter such as RandomFolds(10), or one id for "
                f"each of the {len(table)} rows, not a {type(folds).__name__} of shape {ids.shape}."
            )
        made = hold_out_each(column_of(pd.DataFrame({"folds": ids}).infer_objects(), "folds"))
    return withhold_shared_locations(check_folds(made, len(table)), table)


def _from_scikit_learn(splitter: Any, table: pd.DataFrame, seed: int) -> Iterator[Fold]:
    """Run a scikit-learn splitter, on locations instead of rows if it is one that deals them out."""
    kinds = " ".join(kind.__name__ for kind in type(splitter).__mro__ if kind.__name__[0] != "_")
    location = number_locations(table)
    unit = np.arange(len(table))
    if "Group" not in kinds and (hasattr(splitter, "random_state") or "LeaveOneOut" in kinds):
        unit = pd.factorize(location)[0]
    if getattr(splitter, "random_state", 0) is None:
        splitter = copy.copy(splitter)
        splitter.random_state = int(random_stream(seed, "folds").integers(2**31))
    first = np.unique(unit, return_index=True)[1]
    strata = None
    if "Stratified" in kinds:
        rate = pd.Series(column_of(table, "indicator") / np.asarray(table.get("samplesize", 1)))
        strata = (rate.rank(method="first", pct=True) > 0.5).to_numpy()[first]
    per_repeat = 1 if "ShuffleSplit" in kinds else np.inf
    if hasattr(splitter, "n_repeats"):
        per_repeat = splitter.get_n_splits() / splitter.n_repeats
    groups = {"groups": location} if "Group" in kinds else {}
    try:
        pairs = splitter.split(np.column_stack(coordinates(table))[first], strata, **groups)
        for number, pair in enumerate(pairs):
            train, test = (np.flatnonzero(np.isin(unit, p)) if len(first) < len(unit) else p for p in pair)
            yield Fold(number + 1, np.asarray(train), np.asarray(test), int(number // per_repeat))
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split these rows: {error}") from error
