"""Building footprints from probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry, Polygon

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Window
from mapgen.vectorize.arrays import Bytes, Floats, Geometries, Indices, coordinates
from mapgen.vectorize.outlines import Outlines, trace_outlines
from mapgen.vectorize.thresholds import Thresholds
from mapgen.vectorize.walls import square_rings

_FREE_FORM_TOLERANCE_M = 0.8
_NEIGHBOUR_GAP_M = 0.1


@dataclass(frozen=True)
class Footprints:
    """Polygons in metres, east and north of the top left corner of the array that they came from."""

    polygons: Geometries
    confidence: Floats
    pixel: Indices  # (row, column) of one pixel of each

    def moved(self, by_m: Floats) -> Geometries:
        """The polygons, all moved by one (x, y) or each by its own."""
        xy, polygon = shapely.get_coordinates(self.polygons, return_index=True)
        xy += np.broadcast_to(by_m, (len(self.polygons), 2))[polygon]
        return np.asarray(shapely.set_coordinates(self.polygons.copy(), xy))


def find_buildings(
    prediction: Mapping[str, Bytes], window: Window, thresholds: Thresholds, settings: VectorSettings
) -> list[tuple[Polygon, float]]:
    """The buildings of one prediction, in the window's metres, each with its confidence."""
    size_m = window.grid.resolution_m
    found = find_footprints(prediction["building"], prediction["edge"], size_m, thresholds, settings)
    polygons = found.moved(np.array([window.col, -window.row]) * size_m)
    return list(zip(polygons, found.confidence.tolist(), strict=True))


def find_footprints(
    building: Bytes, edge: Bytes, resolution_m: float, thresholds: Thresholds, settings: VectorSettings
) -> Footprints:
    outlines = trace_outlines(building, edge, resolution_m, thresholds, settings)
    if outlines is None:
        return Footprints(np.empty(0, np.object_), np.empty(0), np.empty((0, 2), np.intp))
    polygons = _keep_apart(_polygons(outlines, resolution_m, settings))
    keep = shapely.area(polygons) >= settings.min_building_m2
    return Footprints(polygons[keep], outlines.confidence[keep], outlines.pixel[keep])


def largest_polygon(geometry: Geometry) -> Polygon:
    """The main part of a shape that may be invalid or in pieces. It is empty if the shape has no area."""
    parts = shapely.get_parts(shapely.make_valid(geometry, method="structure", keep_collapsed=False))
    return max(parts, key=shapely.area, default=Polygon())


def _polygons(outlines: Outlines, resolution_m: float, settings: VectorSettings) -> Geometries:
    points = outlines.points.conj() * resolution_m
    corners = square_rings(points, outlines.ring, outlines.building, settings)
    rings = np.empty(len(outlines.building), np.object_)
    squared = corners.fits[corners.ring]
    if squared.any():
        shapely.linearrings(coordinates(corners.points[squared]), indices=corners.ring[squared], out=rings)

    starts = np.searchsorted(outlines.ring, np.arange(len(rings) + 1))
    xy = coordinates(points).astype(np.float32)

    def free_form(chosen: Indices) -> None:
        simple = [_simplified(xy[starts[ring] : starts[ring + 1]]) for ring in chosen.tolist()]
        owner = np.repeat(chosen, [len(ring) for ring in simple])
        shapely.linearrings(np.concatenate(simple), indices=owner, out=rings)

    if not corners.fits.all():
        free_form(np.flatnonzero(~corners.fits))
    polygons: Geometries = shapely.polygons(rings, indices=outlines.building)
    for broken in np.flatnonzero(~shapely.is_valid(polygons)):
        own = np.flatnonzero(outlines.building == broken)
        free_form(own)
        polygons[broken] = largest_polygon(Polygon(rings[own[0]], list(rings[own[1:]])))
    return polygons


def _simplified(ring: NDArray[np.float32]) -> NDArray[np.float32]:
    simple = np.asarray(cv2.approxPolyDP(ring, _FREE_FORM_TOLERANCE_M, closed=True), np.float32)[:, 0]
    return simple if len(simple) >= 3 else ring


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
