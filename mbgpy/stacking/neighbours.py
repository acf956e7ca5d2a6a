"""A cheap stand-in for the spatial field, so that tuning rewards only what the field cannot do.

Trees can tell places apart by any smooth raster, even one of pure noise, and so predict well out of fold.
The field does that job better, and the patchy copy of it only adds error to the map. So each row is scored
after a correction by its neighbours' residuals. As in a Vecchia likelihood, the neighbours come earlier in
a random order, which counts each pair of places once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

_NEIGHBOURS = 20
_REACHES = np.array([0.125, 0.25, 0.5, 1, 2])  # times the usual distance to the farthest neighbour
_DAMPING = np.array([0.1, 0.3, 1, 3, np.inf])  # in places with no residual; the last is no field at all
_GROWTH = 1.1  # places are searched for in batches, among those before the batch


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Each place's nearest earlier places, weighted by distance at several reaches."""

    place: np.ndarray
    """Each row's place."""
    weights: sparse.csr_array
    """(Reaches × places) × places."""

    @classmethod
    def of(cls, points: np.ndarray, rng: np.random.Generator) -> Self:
        """The neighbours of these rows of Cartesian coordinates."""
        points, place = np.unique(points, axis=0, return_inverse=True)
        n_places = len(points)
        order = rng.permutation(n_places)
        points = points[order]
        distance, index = (
            np.full((n_places, _NEIGHBOURS), np.inf),
            np.zeros((n_places, _NEIGHBOURS), np.int32),
        )
        first = 1
        while first < n_places:
            last, count = int(first * _GROWTH) + 1, min(first, _NEIGHBOURS)
            found = KDTree(points[:first]).query(points[first:last], range(1, count + 1))
            distance[first:last, :count], index[first:last, :count] = found
            first = last
        farthest = distance[1:, min(_NEIGHBOURS - 1, n_places // 4)]
        weights = np.exp(-distance / (np.median(farthest) * _REACHES[:, None, None]))
        starts = np.arange(0, weights.size + 1, _NEIGHBOURS)
        matrix = sparse.csr_array(
            (weights.ravel(), np.tile(index.ravel(), len(_REACHES)), starts), (len(starts) - 1, n_places)
        )
        return cls(np.argsort(order)[place.ravel()], matrix)

    def corrections(self, slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """A damped Newton step from each row's neighbours, as (dampings × reaches) × rows."""
        slope, curvature = np.bincount(self.place, slope), np.bincount(self.place, curvature)
        pull, hold = (
            (self.weights @ v).reshape(len(_REACHES), -1)[:, self.place] for v in (slope, curvature)
        )
        return (pull / (hold + curvature.mean() * _DAMPING[:, None, None])).reshape(-1, len(self.place))
