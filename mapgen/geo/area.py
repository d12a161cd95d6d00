"""The ground that a user asks for: a typed box, or the polygons of a file."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import shapely
from pyproj import Geod
from shapely import Geometry

from mapgen.errors import InputError, LimitError
from mapgen.geo.crs import Bounds
from mapgen.geo.vectors import read_layer

MAX_AREA_VERTICES = 5_000_000

_EXAMPLE = "Give west,south,east,north in degrees, as in -117.73,34.09,-117.70,34.11."
# Word processors and web pages turn a minus into one of these.
_DASHES = str.maketrans(dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}", "-"))
_SEPARATORS = re.compile(r"[\s,;()\[\]'\"\N{DEGREE SIGN}]+")


def parse_bbox(text: str) -> Bounds:
    """Read W,S,E,N, with any spaces, brackets or quotes around the numbers."""
    if ";" in text and text.count(";") == 3:  # where lists take semicolons, decimals take commas
        text = text.replace(",", ".")
    words = [word for word in _SEPARATORS.split(text.translate(_DASHES)) if word]
    try:
        west, south, east, north = map(float, words)
    except ValueError:
        raise InputError(f"The box {text[:100]!r} is not four numbers. {_EXAMPLE}") from None
    return _checked((west, south, east, north))


def read_area(bbox: Bounds | None, path: str | Path | None) -> Geometry | None:
    """The box, or the polygons of FILE[:LAYER], in longitude and latitude."""
    if bbox is not None and path is not None:
        raise InputError("Both a box and an area were given. Leave out --bbox or --area.")
    if bbox is not None:
        return shapely.box(*_checked(bbox))
    return None if path is None else _read_polygons(path)


def area_km2(area: Geometry) -> float:
    # Edges follow parallels, and Geod would take them for great circles.
    outline = shapely.orient_polygons(shapely.segmentize(area, 0.1))
    return abs(Geod(ellps="WGS84").geometry_area_perimeter(outline)[0]) / 1e6


def describe_bounds(bounds: Sequence[float]) -> str:
    """As --bbox takes them."""
    return ",".join(f"{round(value, 5):.10g}" for value in bounds)


def swap_hint(bounds: Sequence[float], expected: Sequence[float]) -> str | None:
    """The remedy, if the box would meet the expected bounds with latitude and longitude swapped."""
    swapped = bounds[1], bounds[0], bounds[3], bounds[2]
    if not shapely.box(*swapped).intersects(shapely.box(*expected)):
        return None
    return f"It seems to have latitude first: swap it to {describe_bounds(swapped)}."


def _checked(bounds: Bounds) -> Bounds:
    if not all(map(math.isfinite, bounds)):
        raise InputError(f"The box {bounds} is not four numbers. {_EXAMPLE}")
    west, south, east, north = bounds
    box = f"The box {describe_bounds(bounds)}"
    if max(map(abs, bounds)) > 180 or min(max(abs(west), abs(east)), max(abs(south), abs(north))) > 90:
        raise InputError(f"{box} is not in degrees, or not in order. {_EXAMPLE}")
    if max(abs(south), abs(north)) > 90:
        swapped = min(south, north), min(west, east), max(south, north), max(west, east)
        raise InputError(f"{box} seems to have latitude first. Swap it to {describe_bounds(swapped)}.")
    if west >= east or south >= north:
        raise InputError(
            f"{box} is empty: west must be less than east, and south less than north. {_EXAMPLE}"
        )
    return bounds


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
