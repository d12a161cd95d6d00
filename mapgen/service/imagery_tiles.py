"""The served imagery as tiles, with the colours and the position that the model sees."""

import base64
import math

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.geo import LONLAT, Bounds, Grid, transformer
from mapgen.imagery.mosaic import Mosaic
from mapgen.progress import current_monitor, raise_if_cancelled
from mapgen.service.encoding import png
from mapgen.service.xyz import TILE_PX, Tile

# Imagery is read at NAIP's resolution times a power of two, so that NAIP is resampled only once.
_BASE_RESOLUTION_M = 0.6
# A picture of a whole mosaic has at most this many tiles on a side.
_PICTURE_TILES = 12
_PICTURE_ZOOMS = range(21, 7, -1)
_PICTURE_QUALITY = 85


def imagery_tile(mosaic: Mosaic, tile: Tile) -> bytes:
    """Transparent where there is no imagery."""
    return png(_rgba(mosaic, tile))


def whole_picture(mosaic: Mosaic) -> tuple[str, Bounds] | None:
    """The mosaic in Web Mercator, as a `data:` URL and its bounds. None if it spans half a continent."""
    west, south, east, north = mosaic.footprint.bounds
    finest_m = min(image.resolution_m for image in mosaic.images)
    for z in _PICTURE_ZOOMS:
        first, last = Tile.at(west, north, z), Tile.at(east, south, z)
        columns, rows = range(first.x, last.x + 1), range(first.y, last.y + 1)
        if first.resolution_m > finest_m / 2 and max(len(columns), len(rows)) <= _PICTURE_TILES:
            rgba = np.vstack([np.hstack([_rgba(mosaic, Tile(z, x, y)) for x in columns]) for y in rows])
            options = (cv2.IMWRITE_WEBP_QUALITY, _PICTURE_QUALITY)
            webp = cv2.imencode(".webp", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA), options)[1].tobytes()
            (west, _, _, north), (_, south, east, _) = first.bounds(), last.bounds()
            return f"data:image/webp;base64,{base64.b64encode(webp).decode()}", (west, south, east, north)
    return None


def _rgba(mosaic: Mosaic, tile: Tile) -> NDArray[np.uint8]:
    raise_if_cancelled(current_monitor())
    west, south, east, north = tile.bounds()
    if not shapely.box(west, south, east, north).intersects(shapely.box(*mosaic.footprint.bounds)):
        return np.zeros((TILE_PX, TILE_PX, 4), dtype=np.uint8)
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
    return np.asarray(cv2.cvtColor(premultiplied, cv2.COLOR_mRGBA2RGBA), dtype=np.uint8)
