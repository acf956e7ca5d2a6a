"""Rasters and tables written for GIS programs and spreadsheets.

GDAL writes to memory and Python to the disk, because GDAL can close a cut-off file without an error.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import rioxarray  # noqa: F401  (adds the .rio accessor)
import xarray as xr

from mbgpy.errors import InputError
from mbgpy.io.whole import Destination, whole_directory, whole_file

__all__ = ["whole_directory", "whole_file", "write_raster", "write_table"]

_FORMULA = r"\s*[=+\-@]"
_SIGNED_NUMBER = r"[+-](?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def write_raster(raster: xr.DataArray, path: Destination, *, overwrite: bool = False) -> None:
    """Write a cloud-optimised GeoTIFF, whole or not at all.

    Parameters
    ----------
    raster
        With y and x, and optionally one more dimension, such as year, whose labels name the bands.
        NaN is written as nodata.
    path
        The file to write.
    overwrite
        Replace the file if it exists.

    Examples
    --------
    >>> import mbgpy
    >>> write_raster(mbgpy.datasets.load_example().truth, getfixture("tmp_path") / "truth.tif")
    """
    if not isinstance(raster, xr.DataArray) or raster.ndim not in (2, 3):
        raise InputError("write_raster needs a DataArray with y, x and at most one more dimension.")
    raster = raster.transpose(..., raster.rio.y_dim, raster.rio.x_dim)
    labels = raster[raster.dims[0]].to_numpy() if raster.ndim == 3 else [raster.name or ""]
    bands = raster.to_numpy().reshape(-1, *raster.shape[-2:])
    bands = bands.astype(np.uint8) if bands.dtype == bool else bands
    nodata = raster.rio.nodata
    if bands.dtype.kind == "f":
        bands = bands if nodata is None or np.isnan(nodata) else np.where(bands == nodata, np.nan, bands)
        nodata = np.nan
    # The stored transform is exact, but goes stale when a raster is thinned or flipped.
    stored, measured = raster.rio.transform(), raster.rio.transform(recalc=True)
    is_current = np.allclose(stored[:6], measured[:6], rtol=1e-6, atol=0)

    with whole_file(path, overwrite=overwrite) as draft, rasterio.MemoryFile() as memory:
        with memory.open(
            driver="COG",
            count=len(bands),
            height=bands.shape[1],
            width=bands.shape[2],
            dtype=bands.dtype,
            crs=raster.rio.crs,
            transform=stored if is_current else measured,
            nodata=nodata,
            blocksize=512 if max(bands.shape[1:]) > 256 else 256,
            compress="deflate",
            level=1,
            predictor="yes",
            overview_resampling="average" if bands.dtype.kind == "f" else "nearest",
            num_threads="all_cpus",
            bigtiff="if_safer",
        ) as file:
            file.write(bands)
            file.descriptions = tuple(map(str, labels))
        draft.write_bytes(memory.getbuffer())


def write_table(table: pd.DataFrame, path: Destination, *, overwrite: bool = False) -> None:
    """Write a CSV file or a GeoPackage, whole or not at all.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe, and geometry is
    left out. An index that is more than row numbers is written as the first columns.

    Parameters
    ----------
    table
        A DataFrame or GeoDataFrame.
    path
        Ends in .csv or .gpkg.
    overwrite
        Replace the file if it exists.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "districts.csv"
    >>> write_table(pd.DataFrame({"district": ["=1+1"], "change": [-0.5]}), path)
    >>> print(path.read_text())
    district,change
    '=1+1,-0.5
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".gpkg"):
        raise InputError(f"Cannot write {Path(path).name}: a table's name must end in .csv or .gpkg.")
    has_labels = any(table.index.names) or not pd.api.types.is_integer_dtype(table.index)
    table = table.reset_index(drop=not has_labels or set(table.index.names) <= set(table.columns))
    with whole_file(path, overwrite=overwrite) as draft:
        draft.write_bytes(_as_csv(table) if suffix == ".csv" else _as_geopackage(table, draft.stem))


def _as_csv(table: pd.DataFrame) -> bytes:
    plain = pd.DataFrame(table.loc[:, [dtype.name != "geometry" for dtype in table.dtypes]])
    for position, dtype in enumerate(plain.dtypes):
        if dtype.kind == "O":
            plain.isetitem(position, _escape_formulas(plain.iloc[:, position]))
    header = list(_escape_formulas(plain.columns.to_series()))
    text = plain.to_csv(index=False, header=header, lineterminator="\n")
    # Excel needs the byte-order mark to see UTF-8; plain ASCII is better off without it.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _escape_formulas(column: pd.Series) -> pd.Series:
    # A bare carriage return would go unquoted, and start a new row.
    text = column.astype("string").fillna("").str.replace(r"\r\n?", "\n", regex=True)
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text)


def _as_geopackage(table: pd.DataFrame, layer: str) -> bytes:
    import pyogrio

    # GDAL would take a column named fid for the primary key, and refuse its repeats.
    key = "row_fid" if "fid" in {str(name).lower() for name in table.columns} else "fid"
    buffer = io.BytesIO()
    pyogrio.write_dataframe(table, buffer, layer=layer, driver="GPKG", layer_options={"FID": key})
    return buffer.getvalue()
