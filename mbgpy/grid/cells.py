"""The valid cells of an ID raster: where they are, and which one holds a point."""

from dataclasses import dataclass

import numpy as np
import pyproj
from affine import Affine


@dataclass(frozen=True, eq=False)
class Grid:
    """A north-up grid and its valid cells, which are numbered from 0, row by row."""

    transform: Affine
    shape: tuple[int, int]
    crs: pyproj.CRS | None
    cells: np.ndarray
    """Each valid cell's position in the flattened rectangle, ascending."""

    @property
    def n_cells(self) -> int:
        """The number of valid cells."""
        return len(self.cells)

    def centres(self, cells: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The x and y of these valid cells' centres."""
        row, column = np.divmod(self.cells[cells], self.shape[1])
        t = self.transform
        return t.c + t.a * (column + 0.5), t.f + t.e * (row + 0.5)
