"""A map over its imagery, as one small picture for a notebook."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image, ImageDraw

from mapgen.errors import SourceError
from mapgen.geo import Bounds, Feature, Grid, Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.writers.palette import COLOURS

# A house is a few pixels wide in a picture of this much ground, so a larger map shows a part of itself.
MAX_SIDE_M = 1200.0
# How many features are enough to choose that part.
SAMPLED_FEATURES = 500

_SIDE_PX, _FINEST_M = 720, 0.3
_OVERSAMPLING = 2
_BLANK = (27, 34, 41)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backdrop:
    window: Window
    imagery: Image.Image

    @classmethod
    def of(cls, bounds: Bounds, sample: Sequence[Feature], mosaic: Mosaic | None) -> "Backdrop":
        """All of the bounds, or if they are too large, the part where the sample is densest."""
        window = _window(bounds, sample)
        rgb = np.full((*window.shape, 3), _BLANK, np.uint8)
        try:
            if mosaic is not None:
                pixels = mosaic.read(window)
                rgb[pixels.valid] = pixels.rgb.transpose(1, 2, 0)[pixels.valid]
        except SourceError as error:
            log.warning("The picture has no imagery: %s", error)
        return cls(window, Image.fromarray(rgb))

    @property
    def bounds(self) -> Bounds:
        west, south, east, north = self.window.outline().bounds
        return west, south, east, north

    def draw(self, features: Iterable[Feature]) -> Image.Image:
        """In the colours of the QGIS project."""
        (west, _, _, north), grid = self.window.bounds_m, self.window.grid
        scale = np.array([1, -1]) * _OVERSAMPLING / grid.resolution_m
        lines = Image.new("RGBA", (self.window.width * _OVERSAMPLING, self.window.height * _OVERSAMPLING))
        pen = ImageDraw.Draw(lines)
        for feature in features:
            shape, is_road = grid.to_metres(feature.geometry), feature.kind == "road"
            colour = COLOURS["new" if feature.properties.get("osm_status") == "new" else feature.kind]
            for line in [shape] if is_road else shapely.get_rings(shape):
                xy = (shapely.get_coordinates(line) - (west, north)) * scale
                pen.line(xy.ravel().tolist(), colour, width=5 if is_road else 3, joint="curve")
        return Image.alpha_composite(self.imagery.convert("RGBA"), lines.reduce(_OVERSAMPLING)).convert("RGB")


def _window(bounds: Bounds, sample: Sequence[Feature]) -> Window:
    shapes = np.array([feature.geometry for feature in sample] or [shapely.box(*bounds)])
    grid = Grid.at(shapes[0].centroid.x, _FINEST_M)
    ground = grid.to_metres(shapely.box(*bounds)).envelope
    west, south, east, north = ground.bounds
    if max(east - west, north - south) > MAX_SIDE_M:
        places = shapely.get_coordinates(grid.to_metres(shapely.centroid(shapes)))
        near = np.abs(places[:, None] - places).max(axis=2) < MAX_SIDE_M / 2
        middle = places[near.sum(axis=1).argmax()]
        ground &= shapely.box(*(middle - MAX_SIDE_M / 2), *(middle + MAX_SIDE_M / 2))
        west, south, east, north = ground.bounds
    resolution_m = max(_FINEST_M, round(max(east - west, north - south) / _SIDE_PX, 2))
    return Grid(grid.zone, resolution_m).window((west, south, east, north))
