"""GeoDataFrames and shapely geometry, saved as GeoJSON, so that they are read as any file is."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import LONLAT, reproject


def is_shapes(value: object) -> bool:
    """A geometry, a list or an array of them, a GeoSeries or a GeoDataFrame."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return len(value) > 0 and all(isinstance(item, Geometry) for item in value)
    return isinstance(value, Geometry) or _is_frame(value)


def save_shapes(shapes: Any, path: Path, *, argument: str) -> None:
    """`argument` names them in messages. Without a CRS, they are in longitude and latitude."""
    if _is_frame(shapes):
        geometries, crs, rows = shapes.geometry.to_numpy(), shapes.crs, _rows(shapes)
    else:
        geometries, crs = np.atleast_1d(np.array(shapes, dtype=object)), None
        rows = iter([{}] * len(geometries))
    if shapely.is_missing(geometries).all() or shapely.is_empty(geometries).all():
        raise InputError(f"`{argument}` holds no geometry. Check the selection that made it.")
    lonlat = shapely.force_2d(geometries)
    if crs is not None:
        lonlat = reproject(lonlat, crs.to_wkt(), LONLAT)
    if not (np.abs(shapely.get_coordinates(lonlat)) <= (180, 90)).all():
        raise InputError(
            f"`{argument}` is not in {crs.name if crs else 'longitude and latitude'}. "
            "Give it with its CRS, as in `geopandas.GeoSeries(shapes, crs=...)`."
        )
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for number, (row, geometry) in enumerate(zip(rows, shapely.to_geojson(lonlat), strict=True)):
            fields = json.dumps(row, default=str)
            file.write(f'{"," if number else ""}\n{{"type":"Feature","properties":{fields},"geometry":')
            file.write(f"{geometry or 'null'}}}")
        file.write("]}\n")


def _is_frame(value: object) -> bool:
    return any(kind.__name__ in ("GeoDataFrame", "GeoSeries") for kind in type(value).__mro__)


def _rows(frame: Any) -> Iterator[Mapping[str, object]]:
    """A row's label is its id, unless a column gives one. OSMnx's labels are such as ("way", 12)."""
    table = frame.to_frame() if frame.ndim == 1 else frame
    table = table.select_dtypes(exclude="geometry")
    values, known = table.to_numpy(dtype=object), table.notna().to_numpy()
    for label, row, is_known in zip(frame.index, values, known, strict=True):
        own_id = "/".join(map(str, label)) if isinstance(label, tuple) else str(label)
        fields = {str(table.columns[column]): _plain(row[column]) for column in np.flatnonzero(is_known)}
        has_id = {"id", "fid", "objectid"} & {name.lower() for name in fields}
        yield fields if has_id else fields | {"id": own_id}


def _plain(value: object) -> object:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value
