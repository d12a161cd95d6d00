"""Overview maps for the report. Areas that lie far apart get one each."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from shapely import Geometry

from mapgen.geo import Bounds
from mapgen.report.thumbnails import data_url, place_name

_MAX_OVERVIEWS = 6
_MAX_BOXES = 2000
_FIRST_STEP_DEG = 0.02
_DEGREE_M = 111_200.0
_BACKGROUND = "#1b2229"


@dataclass(frozen=True)
class StyledGeometry:
    geometry: Geometry
    colour: str
    min_px: int = 0  # anything smaller is drawn as a square of this size
    outline: str | None = None


@dataclass(frozen=True)
class OverviewMap:
    caption: str
    image: str  # a data URL
    scale_label: str
    scale_share: float  # the scale bar's share of the width


def cluster_extents(boxes: Sequence[Bounds]) -> list[Bounds]:
    """The extents of groups of boxes that lie close together, from north to south."""
    if not boxes:
        return []
    corners, step = np.array(boxes), _FIRST_STEP_DEG
    while True:
        snapped = np.hstack([np.floor(corners[:, :2] / step), np.floor(corners[:, 2:] / step) + 1.1]) * step
        snapped = np.unique(snapped, axis=0)
        if len(snapped) <= _MAX_BOXES:
            groups = shapely.get_parts(shapely.union_all(shapely.box(*snapped.T)))
            if len(groups) <= _MAX_OVERVIEWS:
                break
        step *= 1.5
    members = (corners[shapely.intersects_xy(group, *corners[:, :2].T)] for group in groups)
    extents = [
        (*inside[:, :2].min(axis=0).tolist(), *inside[:, 2:].max(axis=0).tolist()) for inside in members
    ]
    return sorted(extents, key=lambda extent: -extent[3])


def draw_overviews(
    extents: Sequence[Bounds], items: Iterable[StyledGeometry], *, width_px: int
) -> list[OverviewMap]:
    """One map for each extent. Later geometries are drawn over earlier ones."""
    canvases = [_Canvas(extent, width_px, alone=len(extents) == 1) for extent in extents]
    for item in items:
        xy = shapely.get_coordinates(item.geometry)
        west, south, east, north = item.geometry.bounds
        for canvas in canvases:
            left, bottom, right, top = canvas.extent
            if west <= right and east >= left and south <= top and north >= bottom:
                canvas.draw(item, xy)
    return [canvas.overview() for canvas in canvases]


class _Canvas:
    def __init__(self, extent: Bounds, width_px: int, *, alone: bool) -> None:
        west, south, east, north = self.extent = extent
        self.centre = np.array([west + east, south + north]) / 2
        degree_m = np.array([math.cos(math.radians(self.centre[1])), -1]) * _DEGREE_M
        width_m, height_m = np.maximum(np.abs((east - west, north - south) * degree_m), 1.0)
        shape = np.clip(height_m / width_m, 0.3, 0.62) if alone else 0.8
        self.size = np.array([width_px, round(width_px * shape)])
        self.pixel_m = 1.08 * float(max((width_m, height_m) / self.size))
        self.scale = degree_m / self.pixel_m
        self.picture = Image.new("P", (width_px, int(self.size[1])), _BACKGROUND)
        self.pen = ImageDraw.Draw(self.picture)

    def draw(self, item: StyledGeometry, lonlat: NDArray[np.float64]) -> None:
        xy = self._pixels(lonlat)
        if isinstance(item.geometry, shapely.LineString):
            self.pen.line(xy.ravel().tolist(), item.colour, width=int(np.clip(5 / self.pixel_m, 1, 4)))
        elif item.min_px and np.ptp(xy, axis=0).max() < item.min_px:
            corner = xy.mean(axis=0) - item.min_px / 2
            self.pen.rectangle([*corner, *(corner + item.min_px)], item.colour)
        elif shapely.get_num_interior_rings(item.geometry):
            for piece in shapely.get_parts(shapely.constrained_delaunay_triangles(item.geometry)):
                self.pen.polygon(self._pixels(shapely.get_coordinates(piece)).ravel().tolist(), item.colour)
        else:
            self.pen.polygon(xy.ravel().tolist(), item.colour, item.outline)

    def overview(self) -> OverviewMap:
        width_m = self.pixel_m * self.picture.width
        decade = 10 ** math.floor(math.log10(width_m / 4))
        bar_m = max(digit * decade for digit in (1, 2, 5) if digit * decade <= width_m / 4)
        label = f"{bar_m / 1000:g} km" if bar_m >= 1000 else f"{bar_m:g} m"
        return OverviewMap(
            place_name(*self.centre.tolist()), data_url(self.picture, "png"), label, bar_m / width_m
        )

    def _pixels(self, lonlat: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray((lonlat - self.centre) * self.scale + self.size / 2)
