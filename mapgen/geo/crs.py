"""Coordinate systems, and the one transformation that imagery, labels and outputs all use."""

import math
from functools import lru_cache
from typing import TypeVar, cast

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from pyproj.crs import ProjectedCRS
from shapely import Geometry

from mapgen.config.bbox import Bounds as Bounds

G = TypeVar("G")  # a geometry, or an array of them

LONLAT = "EPSG:4326"


def zone_of(longitude: float) -> int:
    return min(60, math.floor((longitude + 180) / 6) + 1)


def utm_crs(zone: int) -> str:
    return f"EPSG:{32600 + zone}"


def zone_strip(zone: int) -> Geometry:
    """The longitudes that a zone owns."""
    return shapely.box(zone * 6 - 186, -80, zone * 6 - 180, 84)


def is_nad83(crs: CRS) -> bool:
    return crs.datum is not None and crs.datum.name.startswith(("NAD83", "North American Datum 1983"))


@lru_cache(maxsize=256)
def pinned(crs: str) -> CRS:
    """The CRS with NAD83 read as WGS 84.

    The two differ by 1 to 2 m, and PROJ bridges them differently with the grids that happen to be installed.
    The null transformation is the same on every machine, and keeps NAIP exactly on our grid.
    """
    parsed = CRS.from_user_input(crs).to_2d()
    while parsed.is_compound or parsed.is_bound:
        parsed = parsed.sub_crs_list[0] if parsed.is_compound else cast(CRS, parsed.source_crs)
    if not is_nad83(parsed):
        return parsed
    if not parsed.is_projected:
        return CRS.from_user_input(LONLAT)
    return ProjectedCRS(
        parsed.coordinate_operation, cartesian_cs=parsed.coordinate_system, geodetic_crs=CRS(LONLAT)
    )


@lru_cache(maxsize=256)
def transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(pinned(source), pinned(target), always_xy=True)


def reproject(geometry: G, source: str, target: str) -> G:
    convert = transformer(source, target).transform

    def move(xy: NDArray[np.float64]) -> NDArray[np.float64]:
        if len(xy) == 1:  # pyproj would take a one-element array for a scalar, with a warning
            return np.array([convert(*xy[0])])
        return np.column_stack(convert(xy[:, 0], xy[:, 1]))

    return cast(G, shapely.transform(geometry, move))
