"""Drawing vector labels as training targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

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
# An outline has a main direction if its walls agree this well. A corner may be this far off in the labels.
_SQUARE_SHARE, _ROUNDING_M = 0.6, 0.8


@dataclass(frozen=True)
class Label:
    """A label in the metres of a grid."""

    kind: Kind
    geometry: Geometry
    width_m: float = 0.0
    # Such as a driveway: a map may show it or not, so the ground under it is unknown.
    optional: bool = False

    def shifted(self, east_m: float, north_m: float) -> "Label":
        return replace(
            self, geometry=shapely.transform(self.geometry, lambda xy: xy + np.array([east_m, north_m]))
        )


def labels_in_metres(features: Sequence[Feature], window: Window) -> list[Label]:
    geometries = window.grid.to_metres(np.array([feature.geometry for feature in features], object))
    return [
        Label(feature.kind, geometry, feature.number("width_m"), bool(feature.properties.get("optional")))
        for feature, geometry in zip(features, geometries, strict=True)
    ]


def required(labels: Sequence[Label], kind: Kind) -> list[Label]:
    return [label for label in labels if label.kind == kind and not label.optional]


def draw(labels: Sequence[Label], window: Window, *, grow_m: float = 0.0) -> NDArray[np.uint8]:
    """How much of each pixel the buildings' footprints and the roads' widths cover, from 0 to 255."""
    canvas = _Canvas(window, _OVERSAMPLING)
    for label in labels:
        if label.kind == "road":
            canvas.stroke(label.geometry, label.width_m + 2 * grow_m)
        else:
            canvas.fill(label.geometry)
            if grow_m:
                canvas.stroke(label.geometry.boundary, 2 * grow_m)
    return canvas.coverage()


def draw_edges(buildings: Sequence[Label], window: Window) -> NDArray[np.uint8]:
    """A band on every outline, from which a model learns to keep neighbours apart."""
    canvas = _Canvas(window, _OVERSAMPLING)
    for building in buildings:
        canvas.stroke(building.geometry.boundary, EDGE_WIDTH_M)
    return canvas.coverage()


def draw_wall_directions(buildings: Sequence[Label], window: Window) -> NDArray[np.float32]:
    """(cos 4t, sin 4t) as (2, H, W), where t is the angle of the nearest wall from columns towards rows."""
    west, _, _, north = window.bounds_m
    walls, directions = np.zeros(window.shape, np.int32), [0j]
    for building in buildings:
        for ring in shapely.get_rings(shapely.get_parts(building.geometry)):
            corners = (shapely.get_coordinates(ring) - (west, north)) * (1, -1)
            points = np.floor(corners / window.grid.resolution_m).astype(int).tolist()
            for (start, end), direction in zip(pairwise(points), _wall_directions(corners), strict=True):
                cv2.line(walls, start, end, (len(directions),))
                directions.append(direction)
    if walls.any():
        _, nearest = cv2.distanceTransformWithLabels(
            (walls == 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        walls = walls[walls > 0][np.asarray(nearest, np.int32) - 1]
    field = np.array(directions, np.complex64)[walls]
    return np.stack([field.real, field.imag])


def _wall_directions(corners_m: NDArray[np.float64]) -> NDArray[np.complex128]:
    """exp(4it) of each wall. One that is square to the main direction but for rounding takes that one."""
    steps = np.diff(corners_m @ (1, 1j))
    length_m, own = np.abs(steps), np.exp(4j * np.angle(steps))
    total = (own * length_m**2).sum()
    if abs(total) <= _SQUARE_SHARE * (length_m**2).sum():
        return np.asarray(own)
    main = total / abs(total)
    stray_m = length_m * np.abs(np.angle(own / main)) / 4
    return np.asarray(np.where(stray_m <= _ROUNDING_M, main, own))


def pixels_under(label: Label, window: Window) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows and columns of the window that a building, or the middle of a road, covers."""
    part = window.grid.window(label.geometry.bounds).expand(2).intersection(window)
    if part is None:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    canvas = _Canvas(part, 2)
    if label.kind == "road":
        canvas.stroke(label.geometry, 2 * window.grid.resolution_m)
    else:
        canvas.fill(label.geometry)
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
