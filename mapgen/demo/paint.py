"""An aerial photograph of a town's layout."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray
from shapely import Geometry, affinity

from mapgen.demo.layout import Building, TownLayout

Colour = tuple[float, float, float] | NDArray[np.float64]

_ROOFS = ((172, 98, 74), (150, 146, 142), (108, 104, 108), (186, 160, 128), (128, 92, 74), (204, 202, 196))
_CARS = ((235, 235, 235), (40, 42, 48), (160, 40, 36), (52, 78, 140))
_SHADOW = np.array([-0.6, 0.8])  # the way in which shadows fall, east and north
_FINER = 2  # painted this much finer, and then averaged as a sensor would
_SUBPIXEL_BITS = 4


class _Canvas:
    def __init__(self, side_m: float, size_px: int, random: Generator) -> None:
        self.side_m, self.size_px, self.random = side_m, size_px, random
        self.rgb = np.zeros((size_px, size_px, 3), dtype=np.uint8)

    def noise(self, grain_m: float) -> NDArray[np.float32]:
        grains = self.random.standard_normal((math.ceil(self.side_m / grain_m) + 1,) * 2, dtype=np.float32)
        smooth = cv2.resize(grains, (self.size_px, self.size_px), interpolation=cv2.INTER_CUBIC)
        return np.asarray(smooth, dtype=np.float32)[..., None]

    def fill(self, shape: Geometry, colour: Colour) -> None:
        cv2.fillPoly(self.rgb, self._rings(shape), np.clip(colour, 0, 255).tolist(), shift=_SUBPIXEL_BITS)

    def shade(self, shapes: Iterable[Geometry]) -> None:
        shadow = np.zeros(self.rgb.shape[:2], dtype=np.uint8)
        for shape in shapes:
            cv2.fillPoly(shadow, self._rings(shape), [1], shift=_SUBPIXEL_BITS)
        self.rgb[shadow > 0] = self.rgb[shadow > 0] * (0.42, 0.47, 0.58)

    def _rings(self, shape: Geometry) -> list[NDArray[np.int32]]:
        rings = (shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(shape)))
        pixels = (((xy - (0, self.side_m)) * (1, -1) * self.size_px / self.side_m - 0.5) for xy in rings)
        return [np.rint(xy * 2**_SUBPIXEL_BITS).astype(np.int32) for xy in pixels]


def paint_town(layout: TownLayout, size_px: int, random: Generator) -> NDArray[np.uint8]:
    """Red, green and blue, as (3, H, W)."""
    canvas = _Canvas(layout.side_m, size_px * _FINER, random)
    dryness = np.clip(0.45 + 0.22 * canvas.noise(70) + 0.18 * canvas.noise(11), 0, 1)
    canvas.rgb[:] = np.array((92, 122, 72), np.float32) + dryness * np.array((72, 28, 38), np.float32)
    for paving in layout.paving:
        canvas.fill(paving, np.array((176, 172, 162)) * random.uniform(0.85, 1.05))
    for pool in layout.pools:
        canvas.fill(pool, (84, 176, 204))
    _paint_streets(canvas, layout)
    canvas.shade(_cast_shadow(building.outline, random.uniform(1.8, 3.6)) for building in layout.buildings)
    for building in layout.buildings:
        _paint_roof(canvas, building)
    _paint_trees(canvas, layout)
    grainy = canvas.rgb * (1 + 0.035 * canvas.noise(1.2) + 0.02 * canvas.noise(5))
    seen = cv2.resize(cv2.GaussianBlur(grainy, (0, 0), 0.7), (size_px, size_px), interpolation=cv2.INTER_AREA)
    return np.asarray(seen.clip(1, 254), dtype=np.uint8).transpose(2, 0, 1)


def _paint_streets(canvas: _Canvas, layout: TownLayout) -> None:
    random = canvas.random
    for street in layout.streets:
        canvas.fill(street.line.buffer(street.width_m / 2 + 1.3), (178, 175, 166))
    for street in layout.streets:
        canvas.fill(street.line.buffer(street.width_m / 2), np.array((98, 99, 103)) + random.uniform(-6, 8))
    for street in layout.streets:
        if street.highway == "secondary":
            canvas.fill(street.line.buffer(0.05), (168, 156, 104))
        for station in random.uniform(0.12, 0.85, 3):
            kerb = street.line.offset_curve(random.choice([-1, 1]) * (street.width_m / 2 - 1.2))
            ends = [kerb.interpolate(station * kerb.length + step) for step in (0, 4.4)]
            canvas.fill(
                shapely.LineString(ends).buffer(0.8, cap_style="flat"), _CARS[random.integers(len(_CARS))]
            )


def _paint_roof(canvas: _Canvas, building: Building) -> None:
    random = canvas.random
    if building.slope is None:
        tone = np.array((214, 214, 210)) * random.uniform(0.85, 1.08)
        canvas.fill(building.outline, tone * 0.86)
        canvas.fill(building.outline.buffer(-0.8), tone)
        for offset in random.uniform(-5, 5, (3, 2)):
            vent = affinity.translate(building.outline.centroid, *offset).buffer(0.8, cap_style="square")
            canvas.fill(vent, tone * 0.6)
        return
    tone = np.array(_ROOFS[random.integers(len(_ROOFS))]) * random.uniform(0.92, 1.08)
    away_from_sun = 0.16 * float(np.array([math.cos(building.facing), math.sin(building.facing)]) @ _SHADOW)
    canvas.fill(building.outline, tone * (1 + away_from_sun))
    canvas.fill(building.slope, tone * (1 - away_from_sun))


def _paint_trees(canvas: _Canvas, layout: TownLayout) -> None:
    random, angles = canvas.random, np.linspace(0, math.tau, 14, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    crowns = [
        (np.array([east, north]), circle * radius * random.uniform(0.8, 1.12, (len(circle), 1)), radius)
        for east, north, radius in layout.trees
    ]
    canvas.shade(shapely.polygons(trunk + crown + _SHADOW * radius * 0.8) for trunk, crown, radius in crowns)
    for trunk, crown, radius in crowns:
        green = np.array((52, 82, 48)) * random.uniform(0.8, 1.2) + (random.uniform(0, 16), 0, 0)
        canvas.fill(shapely.polygons(trunk + crown), green)
        canvas.fill(shapely.polygons(trunk + 0.55 * crown - _SHADOW * radius * 0.25), green * 1.25)


def _cast_shadow(outline: Geometry, length_m: float) -> Geometry:
    return shapely.union_all(
        [affinity.translate(outline, *(_SHADOW * length_m * share)) for share in (0.5, 1)]
    )
