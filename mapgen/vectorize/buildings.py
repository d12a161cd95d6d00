"""Building footprints from probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import Geometry, Polygon

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Window
from mapgen.vectorize.arrays import Bytes, Flags, Floats, Geometries, Indices, coordinates, sums
from mapgen.vectorize.circles import fit_circles
from mapgen.vectorize.directions import SIMPLIFY_M, find_segments
from mapgen.vectorize.outlines import Outlines, trace_outlines
from mapgen.vectorize.roof_layers import roof_layers
from mapgen.vectorize.thresholds import ThresholdsLike
from mapgen.vectorize.walls import fit_walls

_MIN_MENDED_SHARE = 0.85
_NEIGHBOUR_GAP_M = 0.1


@dataclass(frozen=True)
class Footprints:
    """Polygons in metres, east and north of the top left corner of the array that they came from."""

    polygons: Geometries
    confidence: Floats
    squared: Flags
    cut: Flags  # by the edge of the imagery
    pixel: Indices  # (row, column) of one pixel of each

    def moved(self, by_m: Floats) -> Geometries:
        """The polygons, all moved by one (x, y) or each by its own."""
        xy, polygon = shapely.get_coordinates(self.polygons, return_index=True)
        xy += np.broadcast_to(by_m, (len(self.polygons), 2))[polygon]
        return np.asarray(shapely.set_coordinates(self.polygons.copy(), xy))


def find_buildings(
    prediction: Mapping[str, Bytes], window: Window, thresholds: ThresholdsLike, settings: VectorSettings
) -> list[tuple[Polygon, float]]:
    """The buildings of one prediction, in the window's metres, each with its confidence."""
    size_m, valid = window.grid.resolution_m, np.ones(window.shape, np.bool_)
    layers = roof_layers(prediction, None, valid, resolution_m=size_m, threshold=thresholds.building)
    found = find_footprints(layers, size_m, thresholds, settings)
    polygons = found.moved(np.array([window.col, -window.row]) * size_m)
    return list(zip(polygons, found.confidence.tolist(), strict=True))


def find_footprints(
    layers: Bytes, resolution_m: float, thresholds: ThresholdsLike, settings: VectorSettings
) -> Footprints:
    """The buildings of a stack from `roof_layers`."""
    outlines = trace_outlines(layers, resolution_m, thresholds, settings)
    if outlines is None:
        none = np.empty(0, np.bool_)
        return Footprints(np.empty(0, np.object_), np.empty(0), none, none, np.empty((0, 2), np.intp))
    polygons, squared = _polygons(outlines, settings)
    polygons = _keep_apart(polygons)
    cut = sums(outlines.building[outlines.ring], outlines.near_nodata, len(polygons)) > 0
    keep = shapely.area(polygons) >= settings.min_building_m2
    return Footprints(
        polygons[keep], outlines.confidence[keep], squared[keep], cut[keep], outlines.pixel[keep]
    )


def largest_polygon(geometry: Geometry) -> Polygon:
    """The main part of a shape that may be invalid or in pieces. It is empty if the shape has no area."""
    parts = shapely.get_parts(shapely.make_valid(geometry, method="structure", keep_collapsed=False))
    return max(parts, key=shapely.area, default=Polygon())


def _polygons(outlines: Outlines, settings: VectorSettings) -> tuple[Geometries, Flags]:
    """The polygon of each building, and whether it is squared."""
    corners = fit_walls(outlines, find_segments(outlines), settings)
    is_round, circles = fit_circles(outlines)
    traced = shapely.linearrings(coordinates(outlines.points_m), indices=outlines.ring)
    rings = np.empty(len(traced), np.object_)
    fitted = np.bincount(corners.ring, minlength=len(rings)) >= 3
    if fitted.any():
        own = fitted[corners.ring]
        shapely.linearrings(coordinates(corners.points_m[own]), indices=corners.ring[own], out=rings)
    rings[~fitted] = shapely.simplify(traced[~fitted], SIMPLIFY_M)
    rings[is_round] = shapely.linearrings(circles.real, circles.imag)
    polygons: Geometries = shapely.polygons(rings, indices=outlines.building)
    squared = sums(outlines.building, ~corners.squared | ~fitted | is_round, len(polygons)) == 0
    for broken in np.flatnonzero(~shapely.is_valid(polygons)):  # walls crossed at a narrow place
        shell, *holes = traced[outlines.building == broken]
        mended, plain = largest_polygon(polygons[broken]), largest_polygon(Polygon(shell, holes))
        if mended.area < _MIN_MENDED_SHARE * plain.area:
            mended, squared[broken] = largest_polygon(plain.simplify(SIMPLIFY_M)), False
        polygons[broken] = mended
    return polygons, squared


def _keep_apart(polygons: Geometries) -> Geometries:
    """Squaring can push a wall into the neighbour. The larger of the two gives way."""
    first, second = shapely.STRtree(polygons).query(polygons)
    rank = np.argsort(np.argsort(shapely.area(polygons), kind="stable"))
    smaller, larger = (side[rank[first] < rank[second]] for side in (first, second))
    touch = shapely.intersects(polygons[smaller], polygons[larger])
    larger, room = (
        larger[touch],
        shapely.buffer(polygons[smaller[touch]], _NEIGHBOUR_GAP_M, join_style="mitre"),
    )
    while len(larger):  # a building gives way to one neighbour in each round
        chosen, now = np.unique(larger, return_index=True)
        polygons[chosen] = shapely.difference(polygons[chosen], room[now])
        for index in chosen[shapely.get_type_id(polygons[chosen]) != shapely.GeometryType.POLYGON]:
            polygons[index] = largest_polygon(polygons[index])
        larger, room = np.delete(larger, now), np.delete(room, now)
    return polygons
