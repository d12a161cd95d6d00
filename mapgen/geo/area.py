"""The ground that a user asks for: a typed box, or the polygons of a file."""

from collections.abc import Sequence
from pathlib import Path

import shapely
from pyproj import Geod
from shapely import Geometry

from mapgen.config.bbox import check_bbox, describe_bounds
from mapgen.errors import InputError, LimitError
from mapgen.geo.crs import Bounds
from mapgen.geo.vectors import read_layer

MAX_AREA_VERTICES = 5_000_000


def read_area(bbox: Bounds | None, path: str | Path | None) -> Geometry | None:
    """The box, or the polygons of FILE[:LAYER], in longitude and latitude."""
    if bbox is not None and path is not None:
        raise InputError("Both a box and an area were given. Leave out --bbox or --area.")
    if bbox is not None:
        return shapely.box(*check_bbox(bbox))
    return None if path is None else _read_polygons(path)


def area_km2(area: Geometry) -> float:
    # Edges follow parallels, and Geod would take them for great circles.
    outline = shapely.orient_polygons(shapely.segmentize(area, 0.1))
    return abs(Geod(ellps="WGS84").geometry_area_perimeter(outline)[0]) / 1e6


def swap_hint(bounds: Sequence[float], expected: Sequence[float]) -> str | None:
    """The remedy, if the box would meet the expected bounds with latitude and longitude swapped."""
    swapped = bounds[1], bounds[0], bounds[3], bounds[2]
    if not shapely.box(*swapped).intersects(shapely.box(*expected)):
        return None
    return f"It seems to have latitude first: swap it to {describe_bounds(swapped)}."


def _read_polygons(path: str | Path) -> Geometry:
    polygons: list[Geometry] = []
    vertices = 0
    for record in read_layer(path):
        vertices += shapely.get_num_coordinates(record.geometry)
        if vertices > MAX_AREA_VERTICES:
            raise LimitError(f"{path} has over {MAX_AREA_VERTICES:,} vertices, the limit. Simplify it.")
        # The parts of a collection may be multipolygons.
        parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(record.geometry)))
        polygons.extend(parts[shapely.area(parts) > 0])
    if not polygons:
        raise InputError(f"{path} holds no polygon. Draw the area as one, or buffer its points or lines.")
    return shapely.union_all(polygons)
