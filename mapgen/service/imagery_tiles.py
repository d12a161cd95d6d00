"""The served imagery as tiles, with the colours and the position that the model sees."""

import math

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.geo import LONLAT, Grid, transformer
from mapgen.imagery.mosaic import Mosaic
from mapgen.service.encoding import png
from mapgen.service.xyz import TILE_PX, Tile

# Imagery is read at NAIP's resolution times a power of two, so that NAIP is resampled only once.
_BASE_RESOLUTION_M = 0.6


def imagery_tile(mosaic: Mosaic, tile: Tile) -> bytes:
    """Transparent where there is no imagery."""
    west, south, east, north = tile.bounds()
    if not shapely.box(west, south, east, north).intersects(shapely.box(*mosaic.footprint.bounds)):
        return png(np.zeros((TILE_PX, TILE_PX, 4), dtype=np.uint8))
    level = math.floor(math.log2(tile.resolution_m / _BASE_RESOLUTION_M))
    grid = Grid.at((west + east) / 2, _BASE_RESOLUTION_M * 2.0**level)
    centres = np.indices((TILE_PX, TILE_PX), dtype=np.float64)[::-1].reshape(2, -1).T + 0.5
    x, y = transformer(LONLAT, grid.crs).transform(*tile.to_lonlat(centres).T)
    window = grid.window((x.min(), y.min(), x.max(), y.max())).expand(1)
    pixels = mosaic.read(window)
    cols = (x / grid.resolution_m - window.col - 0.5).reshape(TILE_PX, TILE_PX).astype(np.float32)
    rows = (-y / grid.resolution_m - window.row - 0.5).reshape(TILE_PX, TILE_PX).astype(np.float32)
    planes: list[NDArray[np.uint8]] = [*pixels.rgb, pixels.valid.astype(np.uint8) * np.uint8(255)]
    premultiplied = cv2.remap(np.dstack(planes), cols, rows, cv2.INTER_LINEAR)  # blank ground is black
    return png(np.asarray(cv2.cvtColor(premultiplied, cv2.COLOR_mRGBA2RGBA), dtype=np.uint8))
