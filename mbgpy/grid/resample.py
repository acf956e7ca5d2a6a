"""Values moved from one lattice to another in the way that suits what they measure."""

from dataclasses import dataclass, replace

import numpy as np
import pyproj
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import Resampling, reproject, transform_bounds

from mbgpy.grid.cells import Grid


@dataclass(frozen=True, eq=False)
class Patch:
    """Part of a raster, in memory, with NaN where it has no value."""

    values: np.ndarray
    transform: Affine
    crs: pyproj.CRS | None


def resample(patch: Patch, grid: Grid, kind: str) -> np.ndarray:
    """The values at the grid's valid cells: NaN only where the patch has none in a cell."""
    if kind == "counts":
        return _warp(patch, grid, Resampling.sum).ravel()[grid.cells]
    values = _warp(patch, grid, Resampling.mode if kind == "classes" else Resampling.average)
    if kind == "continuous" and _is_coarser(patch, grid):
        smooth = _warp(patch, grid, Resampling.bilinear)
        values = np.where(np.isnan(smooth), values, smooth)
    return values.ravel()[grid.cells]


def keep_people_inside(patch: Patch, on_raster: tuple[slice, slice], grid: Grid) -> np.ndarray:
    """Resample counts, sharing each cell's people out by area.

    Where the raster is empty all round the study area, it was cut to it (or the area is an island), so the
    people of a cell on the border all live on its inner side. `on_raster` is the patch less its padding.
    """
    shared = resample(patch, grid, "counts")
    people = np.nan_to_num(patch.values).astype(float)
    lattice = Grid(patch.transform, people.shape, patch.crs, np.arange(0))
    valid = Patch(np.pad(grid.to_array(np.ones(grid.n_cells), 0), 1), _grow(grid.transform), grid.crs)
    overlap = np.nan_to_num(_warp(valid, lattice, Resampling.sum))  # valid cells in each of the patch's
    outside = overlap < 1e-6
    is_cut = outside[on_raster].any() and people[outside].sum() <= 1e-4 * people.sum()
    total = people[~outside].sum()
    if not is_cut or np.nansum(shared) >= total * (1 - 1e-6):
        return shared
    density = np.where(outside, np.nan, patch.values / np.maximum(overlap, 1e-6))
    inside = resample(replace(patch, values=density), grid, "counts")
    inside /= resample(replace(patch, values=np.ones(people.shape)), grid, "counts")
    return inside * (total / np.nansum(inside))


def _grow(t: Affine) -> Affine:
    return Affine(t.a, 0, t.c - t.a, 0, t.e, t.f - t.e)


def _as_gdal(first: pyproj.CRS | None, second: pyproj.CRS | None) -> tuple[CRS, CRS]:
    if first is second or first is None or second is None:
        plane = CRS.from_epsg(3857)  # GDAL needs a CRS; with the same on both sides, any will do
        return plane, plane
    return CRS.from_wkt(first.to_wkt()), CRS.from_wkt(second.to_wkt())


def _is_coarser(patch: Patch, grid: Grid) -> bool:
    source, target = _as_gdal(patch.crs, grid.crs)
    t, x, y = grid.transform, grid.middle_x, (grid.bounds[1] + grid.bounds[3]) / 2
    west, south, east, north = transform_bounds(target, source, x, y + t.e, x + t.a, y)
    return abs(patch.transform.a * patch.transform.e) > 1.1 * abs((east - west) * (north - south))


def _warp(patch: Patch, grid: Grid, method: Resampling) -> np.ndarray:
    source, target = _as_gdal(patch.crs, grid.crs)
    result = np.full(grid.shape, np.nan)
    reproject(
        np.ascontiguousarray(patch.values),
        result,
        src_transform=patch.transform,
        src_crs=source,
        src_nodata=np.nan,
        dst_transform=grid.transform,
        dst_crs=target,
        dst_nodata=np.nan,
        resampling=method,
        warp_mem_limit=1024,  # one chunk: sums go astray at the seams between chunks
    )
    return result
