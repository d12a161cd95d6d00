"""Simulated changes: houses of OSM that are covered, cut back or copied in one year of a pair of chips."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import rasterio
import rasterio.features
import shapely
import shapely.ops

from mapgen.config.labels import LabelRules
from mapgen.geo import KINDS, Grid, Window
from mapgen.imagery.mosaic import open_mosaic
from mapgen.labels.read import read_labels

WAYS = {
    "ground": "a house covered with any open ground, also paving",
    "lot": "its rectangle covered with ground that is not grey",
    "inpainted": "a house inpainted",
    "copied": "a house copied to open ground",
    "wing": "one end of a house covered",
    "road": "70 m of road covered with ground that is not grey",
}
ROAD_M = 70
HOUSE_M2 = (100, 500)
# OSM's outlines lie a metre or two off the roofs.
_RIM_M = 2.4


@dataclass
class Chip:
    path: Path
    window: Window
    rgb: np.ndarray  # (H, W, 3)
    buildings: list  # in metres
    roads: list
    occupied: np.ndarray  # by a building or a road

    def mask(self, shape):
        return rasterio.features.rasterize(
            [shape], self.window.shape, transform=self.window.transform, dtype="uint8"
        )

    def save(self, path, rgb):
        profile = {"crs": self.window.grid.crs, "transform": self.window.transform, "dtype": "uint8"}
        with rasterio.open(path, "w", "GTiff", *self.window.shape[::-1], 3, **profile) as file:
            file.write(rgb.transpose(2, 0, 1))


def read_pairs(before: list[Path], after: list[Path], osm: Path) -> list[tuple[Chip, Chip]]:
    """Chips of one town and number show the same ground."""
    later = {tuple(path.stem.rsplit("_", 2)[::2]): path for path in after}
    paths = [(path, later[key]) for path in before if (key := tuple(path.stem.rsplit("_", 2)[::2])) in later]
    with TemporaryDirectory() as work:
        near = open_mosaic([path for _, path in paths]).footprint
        labels = read_labels([str(osm)], near=near, rules=LabelRules(), path=Path(work, "osm.sqlite"))
        return [(_read(first, labels.features), _read(second, labels.features)) for first, second in paths]


def plant(chip: Chip, donors: list[Chip], way: str, random: np.random.Generator, *, count: int = 2):
    """The chip's pixels with up to `count` changes, and the shape of each in metres."""
    inland = shapely.box(*chip.window.expand(-12).bounds_m)
    shapes = [b for b in chip.buildings if HOUSE_M2[0] <= b.area <= HOUSE_M2[1] and inland.contains(b)]
    if way == "road":
        lines = shapely.get_parts(shapely.intersection(chip.roads, inland))
        shapes, count = [shapely.ops.substring(line, 0, ROAD_M) for line in lines if line.length > ROAD_M], 1
    rgb, planted = chip.rgb.copy(), []
    for shape in (shapes[index] for index in random.permutation(len(shapes))):
        if len(planted) == count or any(shape.distance(other) < 25 for other in planted):
            continue
        changed, covered = _ground_of(shape, way)
        mask = chip.mask(covered)
        left, top, width, height = cv2.boundingRect(cv2.dilate(mask, np.ones((5, 5), np.uint8)))
        box = np.s_[top : top + height, left : left + width]
        alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.8)[box][..., None]
        if way == "inpainted":
            rgb = cv2.inpaint(rgb, mask, 5, cv2.INPAINT_TELEA)
        elif found := _open_ground([chip] if way == "copied" else donors, height, width, way, random):
            donor, row, col = found
            there = np.s_[row : row + height, col : col + width]
            if way == "copied":
                rgb[there] = alpha * chip.rgb[box] + (1 - alpha) * rgb[there]
                return rgb, [shapely.affinity.translate(shape, (col - left) * 0.6, (top - row) * 0.6)]
            rgb[box] = alpha * donor.rgb[there] + (1 - alpha) * rgb[box]
        else:
            continue
        planted.append(changed)
    return rgb, planted


def _ground_of(shape, way):
    """What changes, and what is painted over for it."""
    if way == "road":
        return shape, shape.buffer(9, cap_style="flat")
    if way == "lot":
        return shape, shapely.oriented_envelope(shape).buffer(_RIM_M, join_style="mitre")
    if way == "wing":  # 40% of the house's length
        west, south, east, north = shape.bounds
        wide = east - west > north - south
        cut = (west + 0.4 * (east - west), north + 9) if wide else (east + 9, south + 0.4 * (north - south))
        end = shapely.box(west - 9, south - 9, *cut)
        return shape & end, shape.buffer(_RIM_M) & end
    return shape, shape.buffer(_RIM_M)


def degrade(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As another flight might be: at 1 m, in other light, and 4 m off."""
    height, width = rgb.shape[:2]
    coarse = cv2.resize(rgb, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)
    toned = 20 + 215 * (cv2.resize(coarse, (width, height)) / 255) ** random.uniform(0.7, 1.4)
    toned = (toned * random.uniform(0.92, 1.08, 3)).clip(0, 255).astype(np.uint8)
    move = np.float32([[1, 0, random.choice([-5, 5])], [0, 1, random.choice([-5, 5])]])
    return cv2.warpAffine(toned, move, (width, height), borderMode=cv2.BORDER_REFLECT)


def _read(path, labels) -> Chip:
    mosaic = open_mosaic([path])
    grid = Grid.at(mosaic.footprint.centroid.x, 0.6)
    window = grid.window(grid.to_metres(mosaic.footprint).buffer(-0.1).bounds)
    near = [(f.kind, grid.to_metres(f.geometry)) for f in labels.near(window.outline().bounds)]
    rgb = np.ascontiguousarray(mosaic.read(window).rgb.transpose(1, 2, 0))
    mosaic.close()
    taken = [shape.buffer(2 if kind == "building" else 6, quad_segs=2) for kind, shape in near]
    buildings, roads = ([shape for kind, shape in near if kind == own] for own in KINDS)
    chip = Chip(path, window, rgb, buildings, roads, np.zeros(window.shape))
    chip.occupied += chip.mask(shapely.union_all(taken)) if taken else 0
    return chip


def _open_ground(donors, height, width, way, random):
    """A place without buildings or roads, whatever else is on it: paving, cars, soil, lawn or trees."""
    for donor in (donors[index] for index in random.permutation(len(donors))):
        taken = _sums(donor.occupied, height, width)
        if way in ("lot", "road"):  # this keeps out most paving, but not that of a tinted flight
            grey = np.ptp(donor.rgb, axis=2) < 15
            taken += _sums(grey.astype(np.float64), height, width) > 0.3 * height * width
        if len(free := np.argwhere(taken[8:-8, 8:-8] == 0)):
            return donor, *(free[random.integers(len(free))] + 8)
    return None


def _sums(values, height, width):
    sums = cv2.integral(values)
    return sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]
