"""Ways to split survey rows for cross-validation.

The splitters follow scikit-learn's protocol, with the survey table (`x`, `y`, and `year` for the time
folds) as `X`. Rows at one location stay together, except across years in the time folds.
"""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pyproj
from scipy.spatial import KDTree

from mbgpy.errors import InputError
from mbgpy.grid.sphere import EARTH_RADIUS_KM, is_on_earth, to_cartesian_km
from mbgpy.parallel import random_stream

logger = logging.getLogger(__name__)
_MOST_WITHHELD = 0.2  # past this share of its training rows, a fold no longer resembles the real fit


@dataclass(frozen=True, eq=False)
class Fold:
    """The positions of the rows to fit and of the rows to score.

    Examples
    --------
    >>> Fold("north", np.array([0, 1, 2]), np.array([3]))
    Fold('north', 3 train, 1 test, repeat=0)
    """

    label: Any
    train: np.ndarray
    test: np.ndarray
    repeat: int = 0
    """Counted from 0. Within one repeat no row is scored twice."""

    def __repr__(self) -> str:
        return f"Fold({self.label!r}, {len(self.train)} train, {len(self.test)} test, repeat={self.repeat})"


class _Splitter(ABC):
    @abstractmethod
    def _folds(self, table: pd.DataFrame, crs: pyproj.CRS | None, seed: int) -> Iterable[Fold]: ...

    def split(self, X: pd.DataFrame, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        """Yield each fold's training and test positions. `y` and `groups` are not used."""
        for fold in make_folds(self, X, crs=getattr(X, "crs", None), seed=0):
            yield fold.train, fold.test

    def get_n_splits(self, X: pd.DataFrame | None = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds. The table is needed only where it decides that."""
        if hasattr(self, "repeats") or getattr(self, "n_splits", None):
            return getattr(self, "n_splits", 2) * getattr(self, "repeats", 1)
        return sum(1 for _ in self.split(X))


@dataclass(frozen=True)
class RandomFolds(_Splitter):
    """Deal the locations at random into `n_splits` folds, `repeats` times, whatever the rows' order.

    Without a `seed` of its own, a splitter takes the comparison's, or 0 when used alone.

    Examples
    --------
    >>> table = pd.DataFrame({"x": range(6), "y": 0})
    >>> [len(test) for train, test in RandomFolds(3, seed=1).split(table)]
    [2, 2, 2]
    """

    n_splits: int = 10
    _: KW_ONLY
    repeats: int = 1
    seed: int | None = None

    def _folds(self, table: pd.DataFrame, crs: pyproj.CRS | None, seed: int) -> Iterator[Fold]:
        _check_count("repeats", self.repeats, least=1)
        location = _locations(table)
        for repeat in range(self.repeats):
            rng = random_stream(seed if self.seed is None else self.seed, "folds", repeat)
            ids = _deal(location, self.n_splits, rng, "locations", "Use fewer folds.")
            yield from _hold_out_each(ids + repeat * self.n_splits, repeat)


@dataclass(frozen=True)
class RandomHalves(_Splitter):
    """Halve the locations at random `repeats` times, and predict each half from the other.

    Examples
    --------
    >>> RandomHalves(5).get_n_splits(pd.DataFrame({"x": range(6), "y": 0}))
    10
    """

    repeats: int = 5
    _: KW_ONLY
    seed: int | None = None

    def _folds(self, table: pd.DataFrame, crs: pyproj.CRS | None, seed: int) -> Iterator[Fold]:
        return RandomFolds(2, repeats=self.repeats, seed=self.seed)._folds(table, crs, seed)


@dataclass(frozen=True)
class SpatialBlocks(_Splitter):
    """Deal square blocks, `size_km` wide on the ground, at random into `n_splits` folds.

    Training rows within `buffer_km` of a test row are left out of that fold. `crs` is needed only when
    the splitter is used alone on a plain DataFrame; with no CRS, lengths are in the table's own units.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [0, 0.1, 2, 2.1], "y": 0})
    >>> sorted(test.tolist() for train, test in SpatialBlocks(50, 2, crs=4326).split(table))
    [[0, 1], [2, 3]]
    """

    size_km: float
    n_splits: int = 5
    _: KW_ONLY
    buffer_km: float = 0
    crs: Any = None
    seed: int | None = None

    def _folds(self, table: pd.DataFrame, crs: pyproj.CRS | None, seed: int) -> Iterator[Fold]:
        for name, length in (("size_km", self.size_km), ("buffer_km", self.buffer_km)):
            if not isinstance(length, Real) or not 0 <= float(length) < np.inf or self.size_km == 0:
                raise InputError(f"{name} must be a positive number of kilometres, not {length!r}.")
        if crs is None and self.crs is not None:
            crs = pyproj.CRS(self.crs)
        points = to_cartesian_km(*_coordinates(table), crs)
        rng = random_stream(seed if self.seed is None else self.seed, "blocks")
        remedy = "Use a smaller size_km or fewer folds" + (", or give crs." if crs is None else ".")
        ids = _deal(_blocks(points, self.size_km, is_on_earth(crs)), self.n_splits, rng, "blocks", remedy)
        for fold in _hold_out_each(ids):
            distance = KDTree(points[fold.test]).query(points[fold.train])[0]
            if distance.max() < self.buffer_km:
                raise InputError(f"buffer_km leaves fold {fold.label} no rows to fit. Use a smaller buffer.")
            yield replace(fold, train=fold.train[distance >= self.buffer_km])


@dataclass(frozen=True, eq=False)
class LeaveOneRegionOut(_Splitter):
    """Hold out each region that has data.

    `regions` is a column of the table, or a GeoDataFrame of polygons whose `id_field` names the regions
    (by default each polygon is one). A row takes its nearest polygon.

    Examples
    --------
    >>> table = pd.DataFrame({"x": range(3), "y": 0, "zone": ["north", "south", "north"]})
    >>> [test.tolist() for train, test in LeaveOneRegionOut("zone").split(table)]
    [[0, 2], [1]]
    """

    regions: Any
    id_field: str | None = None

    def _folds(self, table: pd.DataFrame, crs: pyproj.CRS | None, seed: int) -> Iterable[Fold]:
        ids = _column(table, self.regions) if isinstance(self.regions, str) else self._nearest(table, crs)
        return _withhold_shared_locations(_hold_out_each(ids), table)

    def _nearest(self, table: pd.DataFrame, crs: pyproj.CRS | None) -> np.ndarray:
        import shapely

        if not hasattr(self.regions, "geometry"):
            raise InputError("regions must be a column's name or a GeoDataFrame (see geopandas.read_file).")
        polygons = self.regions if None in (crs, self.regions.crs) else self.regions.to_crs(crs)
        names = polygons.index.to_numpy() if self.id_field is None else _column(polygons, self.id_field)
        return names[shapely.STRtree(polygons.geometry.array).nearest(shapely.points(*_coordinates(table)))]


@dataclass(frozen=True)
class LeaveOneYearOut(_Splitter):
    """Hold out each surveyed year, and fit to all the others.

    Examples
    --------
    >>> table = pd.DataFrame({"x": 0, "y": 0, "year": [2010, 2015, 2010]})
    >>> [test.tolist() for train, test in LeaveOneYearOut().split(table)]
    [[0, 2], [1]]
    """

    column: str = "year"

    def _folds(self, table: pd.DataFrame, crs: pyproj.CRS | None, seed: int) -> Iterator[Fold]:
        return _hold_out_each(_years(table, self.column))


@dataclass(frozen=True)
class Forecast(_Splitter):
    """Predict each of the last `n_splits` surveyed years from those at least `horizon` years before it.

    By default every year is predicted that has two such years to learn from, or else the last alone.

    Examples
    --------
    >>> table = pd.DataFrame({"x": 0, "y": 0, "year": [2010, 2012, 2014, 2016]})
    >>> [(train.tolist(), test.tolist()) for train, test in Forecast().split(table)]
    [([0, 1], [2]), ([0, 1, 2], [3])]
    """

    n_splits: int | None = None
    _: KW_ONLY
    horizon: int = 1
    column: str = "year"

    def _folds(self, table: pd.DataFrame, crs: pyproj.CRS | None, seed: int) -> Iterator[Fold]:
        _check_count("horizon", self.horizon, least=1)
        year = _years(table, self.column)
        surveyed = np.unique(year)
        earlier = np.searchsorted(surveyed, surveyed - self.horizon, side="right")
        count = max(int(np.sum(earlier >= 2)), 1) if self.n_splits is None else self.n_splits
        _check_count("n_splits", count, least=1)
        if count > np.sum(earlier >= 1):
            raise InputError(
                f"The years {surveyed.tolist()} do not allow {count} forecast(s) {self.horizon} year(s) "
                "ahead. Use fewer folds or a shorter horizon."
            )
        for last in surveyed[-count:].tolist():
            yield Fold(last, np.flatnonzero(year <= last - self.horizon), np.flatnonzero(year == last))


def make_folds(folds: Any, table: pd.DataFrame, *, crs: pyproj.CRS | None, seed: int) -> tuple[Fold, ...]:
    """Turn any description of folds into checked ones.

    Parameters
    ----------
    folds
        A number of random folds, a column of `table`, one id a row, a splitter from this module, or any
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
    if isinstance(folds, _Splitter):
        return _checked(folds._folds(table, crs, seed), len(table))
    if isinstance(folds, str):
        made = _hold_out_each(_column(table, folds))
    elif hasattr(folds, "split") and not isinstance(folds, type | pd.DataFrame):
        made = _from_foreign(folds, table, seed)
    else:
        ids = np.asarray(folds, dtype=object)
        if ids.shape != (len(table),) or not all(map(pd.api.types.is_scalar, ids)):
            raise InputError(
                "folds must be a number, a column's name, a splitter such as RandomFolds(10), or one id for "
                f"each of the {len(table)} rows, not a {type(folds).__name__} of shape {ids.shape}."
            )
        made = _hold_out_each(_column(pd.DataFrame({"folds": ids}).infer_objects(), "folds"))
    return _withhold_shared_locations(_checked(made, len(table)), table)


def _from_foreign(splitter: Any, table: pd.DataFrame, seed: int) -> Iterator[Fold]:
    """Run a scikit-learn splitter, on locations instead of rows if it is one that deals them out."""
    kinds = " ".join(kind.__name__ for kind in type(splitter).__mro__ if kind.__name__[0] != "_")
    location = _locations(table)
    unit = np.arange(len(table))
    if "Group" not in kinds and (hasattr(splitter, "random_state") or "LeaveOneOut" in kinds):
        unit = pd.factorize(location)[0]
    if getattr(splitter, "random_state", 0) is None:
        splitter = copy.copy(splitter)
        splitter.random_state = int(random_stream(seed, "folds").integers(2**31))
    first = np.unique(unit, return_index=True)[1]
    strata = None
    if "Stratified" in kinds:
        rate = pd.Series(_column(table, "indicator") / np.asarray(table.get("samplesize", 1)))
        strata = (rate.rank(method="first", pct=True) > 0.5).to_numpy()[first]
    per_repeat = 1 if "ShuffleSplit" in kinds else np.inf
    if hasattr(splitter, "n_repeats"):
        per_repeat = splitter.get_n_splits() / splitter.n_repeats
    groups = {"groups": location} if "Group" in kinds else {}
    try:
        pairs = splitter.split(np.column_stack(_coordinates(table))[first], strata, **groups)
        for number, pair in enumerate(pairs):
            train, test = (np.flatnonzero(np.isin(unit, p)) if len(first) < len(unit) else p for p in pair)
            yield Fold(number + 1, np.asarray(train), np.asarray(test), int(number // per_repeat))
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split these rows: {error}") from error


def _checked(folds: Iterable[Fold], n_rows: int) -> tuple[Fold, ...]:
    checked = []
    scored: dict[int, np.ndarray] = {}
    for fold in folds:
        name = f"Fold {fold.label!r}"
        for rows, use in ((fold.test, "score"), (fold.train, "fit")):
            if not len(rows):
                raise InputError(f"{name} is empty: it has no rows to {use}. Give at least two folds.")
            if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows:
                raise InputError(f"{name} must list row positions from 0 to {n_rows - 1}.")
        if len(both := np.flatnonzero(np.bincount(np.concatenate([fold.train, fold.test], dtype=int)) > 1)):
            raise InputError(f"{name} overlaps itself: it has rows {_some(both)} twice. Fit or score a row.")
        seen = scored.setdefault(fold.repeat, np.zeros(n_rows, dtype=bool))
        if len(again := fold.test[seen[fold.test]]):
            raise InputError(f"{name} overlaps an earlier fold in rows {_some(again)}. Score each row once.")
        seen[fold.test] = True
        checked.append(fold)
    if not checked:
        raise InputError("The splitter gave no folds.")
    return tuple(checked)


def _withhold_shared_locations(folds: Iterable[Fold], table: pd.DataFrame) -> tuple[Fold, ...]:
    """Score exactly the rows asked for, but never with a fit that has seen their location."""
    location = _locations(table)
    kept, withheld = [], np.zeros(len(table), dtype=bool)
    for fold in folds:
        shared = np.isin(location[fold.train], location[fold.test])
        if shared.sum() > _MOST_WITHHELD * len(shared):
            raise InputError(
                f"Fold {fold.label!r} splits locations: rows {_some(fold.train[shared])} would be fitted at "
                "the very places that are scored. Give rows at one location the same fold, pass a number of "
                "folds, or use mbgpy.folds.LeaveOneYearOut() to hold out years."
            )
        withheld[fold.train[shared]] = True
        kept.append(replace(fold, train=fold.train[~shared]))
    if withheld.any():
        logger.warning(
            "Rows %s share a location with a row of another fold, so they are left out of that fold's fit.",
            _some(np.flatnonzero(withheld)),
        )
    return tuple(kept)


def _hold_out_each(ids: np.ndarray, repeat: int = 0) -> Iterator[Fold]:
    codes, labels = pd.factorize(ids, sort=True)
    for code, label in enumerate(labels.tolist()):
        yield Fold(label, np.flatnonzero(codes != code), np.flatnonzero(codes == code), repeat)


def _deal(unit: np.ndarray, n_splits: int, rng: np.random.Generator, units: str, remedy: str) -> np.ndarray:
    """Each row's fold, from 1: shuffled units go in rounds, the largest of a round to the emptiest fold."""
    _check_count("The number of folds", n_splits, least=2)
    rows = np.bincount(unit)
    if len(rows) < n_splits:
        raise InputError(f"{len(rows)} {units} cannot fill {n_splits} folds. {remedy}")
    order, fold, filled = rng.permutation(len(rows)), np.empty_like(rows), np.zeros(n_splits)
    if rows.max() == 1:
        return order[unit] % n_splits + 1
    for hand in np.split(order, range(n_splits, len(order), n_splits)):
        hand = hand[np.argsort(-rows[hand], kind="stable")]
        fold[hand] = np.argsort(filled, kind="stable")[: len(hand)]
        filled[fold[hand]] += rows[hand]
    return fold[unit] + 1


def _blocks(points: np.ndarray, size: float, on_earth: bool) -> np.ndarray:
    """Each point's block. On the earth, bands of latitude are cut into lengths of `size`."""
    east, north, up = points.T
    if on_earth:
        around = east + 1j * north
        east = EARTH_RADIUS_KM * np.angle(around * around.mean().conj())  # the seam is on the far side
        north = EARTH_RADIUS_KM * np.arctan2(up, np.abs(around))
    band = (north - north.min()) // size
    middle = np.minimum(north.min() + (band + 0.5) * size, north.max())
    along = (east - east.min()) * (np.cos(middle / EARTH_RADIUS_KM) if on_earth else 1)
    return np.unique(band + 1j * (along // size), return_inverse=True)[1]


def _locations(table: pd.DataFrame) -> np.ndarray:
    x, y = _coordinates(table)
    return np.unique(x + 1j * y, return_inverse=True)[1]


def _coordinates(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return _column(table, "x").astype(float), _column(table, "y").astype(float)


def _years(table: pd.DataFrame, name: str) -> np.ndarray:
    year = _column(table, name)
    if year.dtype.kind not in "iuf" or len(np.unique(year)) < 2:
        raise InputError(f"Time folds need column {name!r} to hold at least two years, as numbers.")
    return year


def _column(table: pd.DataFrame, name: str) -> np.ndarray:
    if name not in (columns := list(getattr(table, "columns", ()))):
        raise InputError(f"The folds need a table with a column {name!r}. Its columns are: {columns}.")
    if len(missing := np.flatnonzero(table[name].isna())):
        raise InputError(f"The folds need {name!r} for every row; fill it in for rows {_some(missing)}.")
    return table[name].to_numpy()


def _check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _some(rows: np.ndarray) -> str:
    more = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    return f"{', '.join(map(str, rows[:5]))}{more} (counting from 0)"
