"""Nested dissection: the order of elimination that keeps a spatial matrix's Cholesky factor small."""

from dataclasses import dataclass

import numpy as np

LEAF_SIZE = 96  # below this, one dense block is faster than the calls that split it
HUB_RATIO = 2


@dataclass(frozen=True, eq=False)
class Part:
    """Unknowns that are eliminated together, after those of their children."""

    unknowns: np.ndarray
    children: tuple[int, ...]


def dissect(rows: np.ndarray, columns: np.ndarray, axes: np.ndarray) -> list[Part]:
    """Split a graph in halves again and again, each time along the axis with the thinnest separator.

    `rows` and `columns` list its edges, and `axes` is directions × unknowns. Children come before parents.
    """
    count = axes.shape[1]
    degree = np.bincount(rows, minlength=count) + np.bincount(columns, minlength=count)
    parts: list[Part] = []

    def split(unknowns: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[int, ...]:
        children: tuple[int, ...] = ()
        cut = (
            _best_cut(axes[:, unknowns], degree[unknowns], first, second)
            if len(unknowns) > LEAF_SIZE
            else None
        )
        if cut is not None:
            is_low, separates = cut
            for side in (is_low & ~separates, ~is_low & ~separates):
                renumber, kept = np.cumsum(side) - 1, side[first] & side[second]
                children += split(unknowns[side], renumber[first[kept]], renumber[second[kept]])
            unknowns = unknowns[separates]
        if len(unknowns) == 0:
            return children
        # Ordered along its length, a separator meets each later block in few contiguous runs.
        along = axes[:, unknowns]
        parts.append(
            Part(unknowns[np.argsort(along[np.ptp(along, axis=1).argmax()], kind="stable")], children)
        )
        return (len(parts) - 1,)

    split(np.arange(count), rows[rows != columns], columns[rows != columns])
    return parts


def _best_cut(
    axes: np.ndarray, degree: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Which unknowns lie on the low side of the best cut, and which separate the sides."""
    best, least_cost = None, np.inf
    for position in axes:
        is_low = position <= np.partition(position, len(position) // 2)[len(position) // 2]
        crossing = np.flatnonzero(is_low[first] != is_low[second])
        a, b = first[crossing], second[crossing]
        low, high = np.where(is_low[a], a, b), np.where(is_low[a], b, a)
        separates = np.zeros(len(position), dtype=bool)
        # A hub, such as a coarse mesh's node, covers its many edges at the cost of one unknown.
        separates[np.where(degree[high] > HUB_RATIO * degree[low], high, low)] = True
        balance = np.count_nonzero(is_low & ~separates) * np.count_nonzero(~is_low & ~separates)
        if balance and (cost := (np.count_nonzero(separates) + 1) / balance) < least_cost:
            best, least_cost = (is_low, separates), cost
    return best
