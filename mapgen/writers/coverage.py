"""The coverage layer: the polygons of all cells dissolved by image, and the gaps between them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import shapely
from shapely import Geometry

from mapgen.geo import LONLAT, Bounds, reproject, utm_crs, zone_of
from mapgen.store.coverage import Coverage, CoveragePolygon, CoverageStatus, polygons

_SNAP_M = 0.01  # cells meet exactly once the noise of reprojection is rounded away
_GAP_TILE_DEG = 0.25
_SLIVER_DEG = 3e-5  # about 3 m: outlines of the same edge differ by this much

_Group = tuple[int, CoverageStatus, str | None, str | None]


def summarise_coverage(cells: Coverage, wanted: Geometry | None) -> Iterator[CoveragePolygon]:
    """Dissolve the polygons of each image, then add the rest of the `wanted` area as `no_imagery`."""
    groups: dict[_Group, Bounds] = {}
    for polygon in cells.read():
        group, box = _group(polygon), polygon.geometry.bounds
        west, south, east, north = groups.get(group, box)
        groups[group] = min(west, box[0]), min(south, box[1]), max(east, box[2]), max(north, box[3])
    for group, bounds in groups.items():
        yield from dissolve(polygon for polygon in cells.near(bounds) if _group(polygon) == group)
    if wanted is not None:
        yield from _gaps(cells, wanted)


def dissolve(patches: Iterable[CoveragePolygon]) -> Iterator[CoveragePolygon]:
    """Join the polygons that have the same zone, status and image."""
    groups: dict[_Group, list[Geometry]] = defaultdict(list)
    for patch in patches:
        groups[_group(patch)].append(patch.geometry)
    for (zone, status, image_id, image_date), pieces in groups.items():
        metres = shapely.make_valid(reproject(np.array(pieces), LONLAT, utm_crs(zone)))
        joined = shapely.simplify(shapely.union_all(metres, grid_size=_SNAP_M), _SNAP_M)
        for part in polygons(joined):
            outline = reproject(shapely.segmentize(part, 500), utm_crs(zone), LONLAT)
            yield CoveragePolygon(outline, status, image_id, image_date)


def area_m2(lonlat: Geometry) -> float:
    return float(reproject(lonlat, LONLAT, utm_crs(_zone(lonlat))).area)


def _zone(lonlat: Geometry) -> int:
    west, _, east, _ = lonlat.bounds
    return zone_of((west + east) / 2)


def _group(polygon: CoveragePolygon) -> _Group:
    return _zone(polygon.geometry), polygon.status, polygon.image_id, polygon.image_date


def _gaps(cells: Coverage, wanted: Geometry) -> Iterator[CoveragePolygon]:
    for part in polygons(wanted):
        west, south, east, north = (value / _GAP_TILE_DEG for value in part.bounds)
        for row in range(math.floor(south), math.ceil(north)):
            for col in range(math.floor(west), math.ceil(east)):
                tile = part & shapely.box(*(value * _GAP_TILE_DEG for value in (col, row, col + 1, row + 1)))
                if tile.is_empty:
                    continue
                seen = shapely.union_all(shapely.make_valid([p.geometry for p in cells.near(tile.bounds)]))
                core = (tile - seen).buffer(-_SLIVER_DEG, join_style="mitre")
                for gap in polygons(core.buffer(_SLIVER_DEG, join_style="mitre")):
                    yield CoveragePolygon(gap, "no_imagery")
