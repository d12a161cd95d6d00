"""Drawing vector labels as training targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.geo import Feature, Kind, Window

EDGE_WIDTH_M = 1.4
# Outlines are drawn this many times finer, so that a pixel's target is the share of it that is covered.
_OVERSAMPLING = 4
_FRACTION_BITS = 4


@dataclass(frozen=True)
class Shape:
    """A label in the metres of a grid."""

    kind: Kind
    geometry: Geometry
    width_m: float = 0.0
    # Such as a driveway: a map may show it or not, so the ground under it is unknown.
    optional: bool = False

    def shifted(self, east_m: float, north_m: float) -> "Shape":
        return replace(
            self, geometry=shapely.transform(self.geometry, lambda xy: xy + np.array([east_m, north_m]))
        )


def shapes_of(features: Sequence[Feature], window: Window) -> list[Shape]:
    geometries = window.grid.to_metres(np.array([feature.geometry for feature in features], object))
    return [
        Shape(feature.kind, geometry, feature.number("width_m"), bool(feature.properties.get("optional")))
        for feature, geometry in zip(features, geometries, strict=True)
    ]


def draw(shapes: Sequence[Shape], window: Window, *, grow_m: float = 0.0) -> NDArray[np.uint8]:
    """How much of each pixel the buildings' footprints and the roads' widths cover, from 0 to 255."""
    canvas = _Canvas(window, _OVERSAMPLING)
    for shape in shapes:
        if shape.kind == "road":
            canvas.stroke(shape.geometry, shape.width_m + 2 * grow_m)
        else:
            canvas.fill(shape.geometry)
            if grow_m:
                canvas.stroke(shape.geometry.boundary, 2 * grow_m)
    return canvas.coverage()


def draw_edges(buildings: Sequence[Shape], window: Window) -> NDArray[np.uint8]:
    """A band on every outline, from which a model learns to keep neighbours apart."""
    canvas = _Canvas(window, _OVERSAMPLING)
    for building in buildings:
        canvas.stroke(building.geometry.boundary, EDGE_WIDTH_M)
    return canvas.coverage()


def pixels_under(shape: Shape, window: Window) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows and columns of the window that a building, or the middle of a road, covers."""
    part = window.grid.window(shape.geometry.bounds).expand(2).intersection(window)
    if part is None:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    canvas = _Canvas(part, 2)
    if shape.kind == "road":
        canvas.stroke(shape.geometry, 2 * window.grid.resolution_m)
    else:
        canvas.fill(shape.geometry)
    rows, cols = np.nonzero(canvas.coverage() > 128)
    return rows + (part.row - window.row), cols + (part.col - window.col)


class _Canvas:
    def __init__(self, window: Window, oversampling: int) -> None:
        self._window = window
        self._dots_per_m = oversampling / window.grid.resolution_m
        self._dots = np.zeros((window.height * oversampling, window.width * oversampling), np.uint8)

    def fill(self, polygon: Geometry) -> None:
        rings = shapely.get_rings(shapely.get_parts(polygon)) if polygon.interiors else [polygon]
        cv2.fillPoly(self._dots, [self._points(ring) for ring in rings], (255,), shift=_FRACTION_BITS)

    def stroke(self, lines: Geometry, width_m: float) -> None:
        parts = [lines] if isinstance(lines, shapely.LineString) else shapely.get_parts(lines)
        # OpenCV's lines come out one dot wider than it is asked for.
        thickness = max(1, round(width_m * self._dots_per_m) - 1)
        points = [self._points(part) for part in parts]
        cv2.polylines(self._dots, points, False, (255,), thickness, shift=_FRACTION_BITS)

    def coverage(self) -> NDArray[np.uint8]:
        size = self._window.width, self._window.height
        return np.asarray(cv2.resize(self._dots, size, interpolation=cv2.INTER_AREA), np.uint8)

    def _points(self, line: Geometry) -> NDArray[np.int32]:
        west, _, _, north = self._window.bounds_m
        dots = (shapely.get_coordinates(line) - (west, north)) * (self._dots_per_m, -self._dots_per_m) - 0.5
        return np.asarray(np.rint(dots * 2**_FRACTION_BITS), np.int32)
