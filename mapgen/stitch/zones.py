"""Choosing one version of each building that two UTM zones both map."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

from mapgen.geo import Feature, Grid
from mapgen.inference.features import Origin, building_features
from mapgen.vectorize.arrays import components
from mapgen.vectorize.buildings import largest_polygon

# About 4 m. Two zones' outlines of one building differ by less.
_NEAR_EDGE_DEG = 5e-5
_SAME_BUILDING_SHARE = 0.3
_WHOLE_SHARE = 0.9


@dataclass
class ZoneEdgeBuildings:
    """Holds back the buildings on a zone's edge until the next zone has given its version of them."""

    _held: list[tuple[Grid, Feature]] = field(default_factory=list)

    def filter(self, grid: Grid, buildings: Sequence[Feature]) -> Iterator[Feature]:
        """Pass on what lies well inside the zone. What lies well outside is the next zone's to map."""
        west, _, east, _ = shapely.bounds([building.geometry for building in buildings]).reshape(-1, 4).T
        centre = grid.zone * 6 - 183
        inside = np.maximum(centre - west, east - centre) < 3 - _NEAR_EDGE_DEG
        outside = np.maximum(west - centre, centre - east) > 3 + _NEAR_EDGE_DEG
        for index in np.flatnonzero(~inside & ~outside).tolist():
            self._held.append((grid, buildings[index]))
        return (building for building, passes in zip(buildings, inside.tolist(), strict=True) if passes)

    def finish(self) -> Iterator[Feature]:
        held = sorted(self._held, key=lambda item: (item[0], str(item[1].properties["id"])))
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
