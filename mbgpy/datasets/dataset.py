"""What every data set holds."""

from dataclasses import dataclass, fields
from typing import Any

import geopandas as gpd
import pandas as pd
import xarray as xr

import mbgpy


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A survey with the rasters and polygons that a model of it needs.

    Examples
    --------
    >>> mbgpy.datasets.load_example()
    Simulated country: 300 clusters, 24 polygons; covariates: access, evi, temperature
    Attributes: ...
    """

    title: str
    outcomes: pd.DataFrame
    """A row for each cluster: cluster_id, indicator, samplesize, x, y."""
    covariates: dict[str, xr.DataArray]
    population: xr.DataArray
    """People in each cell."""
    polygons: gpd.GeoDataFrame
    """The finest level, with the columns of all levels."""
    polygon_id_field: str
    aggregation_levels: dict[str, list[str]]

    def runner_arguments(self) -> dict[str, Any]:
        """The data arguments of `ModelRunner`, for `ModelRunner(**data.runner_arguments())`.

        Examples
        --------
        >>> mbgpy.datasets.load_example().runner_arguments()["aggregation_levels"]["region"]
        ['region_code', 'region']
        """
        template = next(iter(self.covariates.values()), self.population)
        id_raster = mbgpy.build_id_raster(self.polygons, template)
        return {
            "input_data": self.outcomes,
            "id_raster": id_raster,
            "covariate_rasters": dict(self.covariates),
            "population_raster": self.population,
            "aggregation_table": mbgpy.build_aggregation_table(
                self.polygons, id_raster, self.polygon_id_field
            ),
            "aggregation_levels": dict(self.aggregation_levels),
        }

    def __repr__(self) -> str:
        return (
            f"{self.title}: {len(self.outcomes):,} clusters, {len(self.polygons):,} polygons; "
            f"covariates: {', '.join(self.covariates) or 'none'}\n"
            f"Attributes: {', '.join(field.name for field in fields(self)[1:])}"
        )
