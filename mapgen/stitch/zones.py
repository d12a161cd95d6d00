"""Choosing one version of each building that two UTM zones both map."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np
import shapely

from mapgen.geo import Feature, Grid
from mapgen.inference.features import Origin, building_features
from mapgen.vectorize.arrays import Floats, Geometries, components
from mapgen.vectorize.buildings import largest_polygon

# About 4 m. Two zones' outlines of one building differ by less.
_NEAR_EDGE_DEG = 5e-5
_SAME_BUILDING_SHARE = 0.3
_WHOLE_SHARE = 0.9


def inside_zone_deg(grid: Grid, shapes: Geometries) -> tuple[Floats, Floats]:
    """How far the outermost and the innermost point of each shape lie inside the zone."""
    west, _, east, _ = shapely.bounds(shapes).reshape(-1, 4).T
    centre = grid.zone * 6 - 183
    return 3 - np.maximum(centre - west, east - centre), 3 - np.maximum(west - centre, centre - east)


def split_at_zone_edges(grid: Grid, buildings: Sequence[Feature]) -> tuple[list[Feature], list[Feature]]:
    """Those well inside the zone, and those on its edge. What lies well outside is the next zone's to map."""
    least, most = inside_zone_deg(grid, np.array([building.geometry for building in buildings], np.object_))
    inside = least > _NEAR_EDGE_DEG
    return list(compress(buildings, inside)), list(compress(buildings, ~inside & (most >= -_NEAR_EDGE_DEG)))


def choose_versions(on_edges: Sequence[tuple[Grid, Feature]]) -> Iterator[Feature]:
    """Each building once, from the versions that the zones have of it."""
    held = sorted(on_edges, key=lambda item: (item[0], str(item[1].properties["id"])))
    if not held:
        return
    shapes = np.array([building.geometry for _, building in held])
    zones, areas = np.array([grid.zone for grid, _ in held]), shapely.area(shapes)
    one, other = pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    shared = shapely.area(shapely.intersection(shapes[one], shapes[other]))
    same = (zones[one] != zones[other]) & (shared > _SAME_BUILDING_SHARE * areas[pairs].min(axis=0))
    group = components(len(held), pairs.T[same])
    for members in np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1]):
        yield from _as_one([held[index] for index in members])


def _as_one(versions: list[tuple[Grid, Feature]]) -> Iterable[Feature]:
    grid, largest = max(versions, key=lambda item: item[1].geometry.area)
    whole = shapely.union_all([building.geometry for _, building in versions])
    if largest.geometry.area >= _WHOLE_SHARE * whole.area:
        return [largest]
    # Each zone saw only its own end of a long building.
    outline = largest_polygon(shapely.simplify(grid.to_metres(whole), 1.5 * grid.resolution_m))
    origin = Origin(largest.properties["image_id"], largest.properties["image_date"])
    confidence = np.array([largest.number("confidence")])
    cut = all(building.properties["cut"] for _, building in versions)
    return building_features(grid, np.array([outline]), confidence, [origin], squared=[False], cut=[cut])
