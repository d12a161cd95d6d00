"""The tiles of a service that an area needs, as one raster."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import shapely
from affine import Affine
from rasterio.windows import Window
from shapely import Geometry

from mapgen.geo import LONLAT, Grid, reproject
from mapgen.imagery.access import CONNECTIONS
from mapgen.imagery.bands import Bands
from mapgen.imagery.blocks import BlockCache, BlockedRaster
from mapgen.imagery.collar import Collar
from mapgen.imagery.colours import Colours, Mask, Rgb
from mapgen.imagery.footprints import cell_runs
from mapgen.imagery.pyramid import PyramidLevel
from mapgen.imagery.raster import RINGING_PX, Raster, grown
from mapgen.imagery.service_tiles import BLANK_TOLERANCE
from mapgen.sources.tile_grid import TileGrid

# Interpolation reaches this far beyond the area.
_MARGIN_PX = 3
_STRAIGHT_DEGREES = 0.01
_NEARLY_BLACK = 30
# More tiles than this are estimated from the area.
_MAX_COUNTED = 10**6


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because each thread keeps its connection, and none survives a fork."""
    return ThreadPoolExecutor(CONNECTIONS, "mapgen-tile")


def in_tiles(lonlat: Geometry, grid: TileGrid) -> Geometry:
    """With x in columns of tiles, and y in rows."""
    size = np.multiply(grid.pixel, grid.tile_shape[::-1]) * (1, -1)
    projected = reproject(shapely.segmentize(lonlat, _STRAIGHT_DEGREES), LONLAT, grid.crs)
    return shapely.transform(projected, lambda xy: (xy - (grid.west, grid.north)) / size)


def needed_tiles(lonlat: Geometry, grid: TileGrid) -> Geometry:
    """The tiles that this meets are the only ones ever asked for. It is in the units of `in_tiles`."""
    margin = _MARGIN_PX / min(grid.tile_shape)
    needed = shapely.make_valid(in_tiles(lonlat, grid)).simplify(margin / 4).buffer(margin, quad_segs=1)
    if grid.is_drawn:
        return needed
    rows, cols = grid.shape or (2**40, 2**40)
    return needed & shapely.box(0, 0, cols, rows).buffer(-1e-6)


def count_tiles(needed: Geometry) -> int:
    if needed.is_empty or needed.area > _MAX_COUNTED:
        return round(float(needed.area))
    north_up = shapely.get_parts(shapely.transform(needed, lambda xy: xy * (1000, -1000)))
    return sum(run.width // 1000 for run in cell_runs(north_up, Grid(0, 1.0), 1000))


@dataclass(frozen=True)
class ServiceRaster(Raster):
    """Where they have no imagery, services answer transparent, black or white."""

    def read(self, rows: range, cols: range) -> tuple[Rgb, Mask]:
        reach = math.ceil(RINGING_PX / self.step)
        outer_rows, outer_cols = self._grown(rows, cols, reach)
        rgb, valid, fill = self._read(outer_rows, outer_cols)
        if fill.any():
            blank = self._blank(fill, outer_rows, outer_cols)
            # JPEG leaves nearly black specks along black fill.
            valid &= ~blank & ~(grown(blank & valid, reach) & (rgb.max(axis=0) <= _NEARLY_BLACK))
        top, left = rows.start - outer_rows.start, cols.start - outer_cols.start
        down, across = slice(top, top + len(rows)), slice(left, left + len(cols))
        white = replace(self.colours, collar=Collar(is_white=True, tolerance=BLANK_TOLERANCE))
        against_white = Raster(self.level, self.crs, white, self.step, self.pixel_m, self.correction)
        return rgb[:, down, across], valid[down, across] & against_white.read(rows, cols)[1]


def service_raster(
    grid: TileGrid,
    needed: Geometry,
    get_tile: Callable[[int, int], Rgb | None],
    *,
    key: str,
    blocks: BlockCache,
    bands: Bands,
    pixel_m: float,
    wanted_m: float,
) -> ServiceRaster:
    """`get_tile` takes a row and a column."""
    west, north, east, south = needed.bounds
    first_row, first_col, (height, width) = math.floor(north), math.floor(west), grid.tile_shape
    shape = (math.ceil(south) - first_row) * height, (math.ceil(east) - first_col) * width
    planes = [*(number - 1 for number in bands.numbers), 3]

    def decode(window: Window) -> Rgb:
        values = np.zeros((4, window.height, window.width), np.uint8)
        tiles = {}
        for top, left in product(range(0, window.height, height), range(0, window.width, width)):
            row, col = (
                first_row + (window.row_off + top) // height,
                first_col + (window.col_off + left) // width,
            )
            if needed.intersects(shapely.box(col, row, col + 1, row + 1)):
                tiles[top, left] = _threads(os.getpid()).submit(get_tile, row, col)
        try:
            for (top, left), download in tiles.items():
                if (tile := download.result()) is not None:
                    values[:, top : top + height, left : left + width] = tile[planes]
        finally:
            for download in tiles.values():
                download.cancel()
        return values

    left, _, _, top = grid.bounds(first_row, first_col)
    transform = Affine(grid.pixel[0], 0, left, 0, -grid.pixel[1], top)
    level = PyramidLevel(
        transform, BlockedRaster(key, shape, grid.tile_shape, 4, "uint8", True, decode), blocks
    )
    black = Collar(is_white=False, tolerance=BLANK_TOLERANCE)
    colours = Colours(bands, 255.0, None, None, has_mask=True, nodata=None, collar=black)
    step = Raster.step_for(native_m=pixel_m, wanted_m=wanted_m)
    return ServiceRaster(level, grid.crs, colours, step, pixel_m * step, Affine.identity())
