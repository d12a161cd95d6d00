"""Where a UTM zone ends, and the buildings that both zones find there."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import shapely

from mapgen.geo import LONLAT, Feature, Grid, Window, transformer, utm_crs
from mapgen.inference.features import Origin, building_features
from mapgen.vectorize.arrays import Flags, Floats, Points, components
from mapgen.vectorize.buildings import largest_polygon

_CENTRAL_MERIDIAN_M = 500_000.0
# About 4 m. Two zones' outlines of one building differ by less.
_NEAR_EDGE_DEG = 5e-5
_SAME_BUILDING_SHARE = 0.3
_WHOLE_SHARE = 0.9


def to_east_edge_m(xy: Points) -> Floats:
    """How far points lie west of their zone's eastern edge."""
    return np.asarray(np.interp(xy.imag, *_half_widths_m()) - (xy.real - _CENTRAL_MERIDIAN_M))


def inside_zone_m(xy: Points) -> Floats:
    """How far points lie from the nearer edge of their zone. It is negative outside."""
    return np.asarray(np.interp(xy.imag, *_half_widths_m()) - np.abs(xy.real - _CENTRAL_MERIDIAN_M))


def near_zone_edge(window: Window, margin_m: float) -> bool:
    west, south, east, north = window.bounds_m
    return bool(inside_zone_m(np.add.outer([west, east], [1j * south, 1j * north])).min() < margin_m)


def own_pixels(window: Window) -> Flags:
    """Which pixels lie wholly in the window's zone."""
    size_m = window.grid.resolution_m
    x = (window.col + np.arange(window.width) + 0.5) * size_m
    y = -(window.row + np.arange(window.height) + 0.5) * size_m
    return np.asarray(np.abs(x - _CENTRAL_MERIDIAN_M) + size_m < np.interp(y, *_half_widths_m())[:, None])


@lru_cache
def _half_widths_m() -> tuple[Floats, Floats]:
    """Northings, and half the width of a zone at each. All zones have the same shape."""
    latitudes = np.arange(-80, 84, 0.02)
    x, y = transformer(LONLAT, utm_crs(31)).transform(np.full_like(latitudes, 6.0), latitudes)
    return y, x - _CENTRAL_MERIDIAN_M


@dataclass
class ZoneEdgeBuildings:
    """Holds back the buildings on a zone's edge until the next zone has given its version of them."""

    _held: list[tuple[Grid, Feature]] = field(default_factory=list)

    def sift(self, grid: Grid, buildings: Sequence[Feature]) -> Iterator[Feature]:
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
    return building_features(grid, np.array([outline]), np.array([largest.number("confidence")]), [origin])
