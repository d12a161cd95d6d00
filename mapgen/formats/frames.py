"""A layer as a GeoDataFrame."""

from typing import TYPE_CHECKING

import pyarrow as pa
import shapely

from mapgen.formats.layer import ExportLayer
from mapgen.formats.optional import optional_import
from mapgen.formats.projection import CrsLike, Projection

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def to_geodataframe(layer: ExportLayer, crs: CrsLike | None) -> "GeoDataFrame":
    geopandas = optional_import("geopandas", purpose="A GeoDataFrame")
    projection = Projection.of(crs)
    table = pa.Table.from_batches(layer.batches(projection), layer.schema(projection))
    shapes = shapely.from_wkb(table["geometry"].to_numpy(zero_copy_only=False))
    return geopandas.GeoDataFrame(
        table.drop_columns("geometry").to_pandas(), geometry=shapes, crs=projection.crs
    )
