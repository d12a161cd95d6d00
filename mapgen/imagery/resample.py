"""From a raster's own pixels to the ground grid.

GDAL's warper approximates the projection anew for each window, so a pixel would depend on the window that it
was read in. Here the projection is exact at knots that are fixed on the ground, and linear between them.
"""

import math

import cv2
import numpy as np

from mapgen.geo import Grid, Window, transformer
from mapgen.imagery.colours import Mask, Rgb
from mapgen.imagery.raster import Raster
from mapgen.imagery.scaling import Positions, scale

_KNOT_PX = 64
# Positions are rounded to this fraction of a pixel, which also absorbs the float noise in a file's origin.
_FRACTION = 32
# How far the cubic kernel reaches.
_REACH_PX = 2


def resample(raster: Raster, window: Window) -> tuple[Rgb, Mask]:
    outer = window.snap(_KNOT_PX)
    knots = _knots(raster, outer)
    if not np.isfinite(knots).all():
        return _nothing(window)
    down, across = window.slices(outer)
    if shift := _whole_shift(knots):
        return _copy(raster, window, shift[0] + down.start, shift[1] + across.start)
    if _shares_axes(raster, window.grid):
        rows = _between(knots[0, :, :2], down, slice(1))[:, 0]
        return _scale(raster, window, rows, _between(knots[1, :2], slice(1), across)[0])
    return _warp(raster, window, *(_between(axis, down, across) for axis in knots))


def load(raster: Raster, window: Window) -> None:
    """Fetch the blocks that `resample` will need."""
    cols, rows = (
        np.linspace(first, first + size - 1, 3)
        for first, size in ((window.col, window.width), (window.row, window.height))
    )
    positions = _positions(raster, window.grid, cols, rows) / _FRACTION
    if np.isfinite(positions).all():
        raster.load(*map(_span, positions, raster.size))


def _nothing(window: Window) -> tuple[Rgb, Mask]:
    return np.zeros((3, *window.shape), dtype=np.uint8), np.zeros(window.shape, dtype=bool)


def _knots(raster: Raster, outer: Window) -> Positions:
    cols = np.arange(outer.col, outer.col + outer.width + 1, _KNOT_PX, dtype=np.float64)
    rows = np.arange(outer.row, outer.row + outer.height + 1, _KNOT_PX, dtype=np.float64)
    return _positions(raster, outer.grid, cols, rows)


def _positions(raster: Raster, grid: Grid, cols: Positions, rows: Positions) -> Positions:
    """The raster's row and column under pixels of the grid, in fractions. Its first pixel's centre is 0."""
    x, y = (cols + 0.5) * grid.resolution_m, (rows + 0.5) * -grid.resolution_m
    x, y = transformer(grid.crs, raster.crs).transform(*np.meshgrid(x, y))
    a, b, c, d, e, f = (~raster.transform)[:6]
    with np.errstate(invalid="ignore"):
        return np.asarray((np.stack([d * x + e * y + f, a * x + b * y + c]) - 0.5) * _FRACTION)


def _whole_shift(knots: Positions) -> tuple[int, int] | None:
    """The row and column of the first knot, if the raster lies on the grid. A warp would then only copy."""
    shifts = np.rint(knots) / _FRACTION - np.indices(knots.shape[1:]) * _KNOT_PX
    first = np.rint(shifts[:, :1, :1])
    return (int(first[0, 0, 0]), int(first[1, 0, 0])) if (shifts == first).all() else None


def _shares_axes(raster: Raster, grid: Grid) -> bool:
    """Whether only the size or the offset of its pixels differs from the grid's, as for NAIP at 1 m."""
    is_upright = raster.transform.b == raster.transform.d == 0
    return bool(is_upright and transformer(grid.crs, raster.crs).name == "noop")


def _copy(raster: Raster, window: Window, top: int, left: int) -> tuple[Rgb, Mask]:
    height, width = (math.ceil(size - 0.5) for size in raster.size)
    rows = range(max(top, 0), min(top + window.height, height))
    cols = range(max(left, 0), min(left + window.width, width))
    if (len(rows), len(cols)) == window.shape:
        return raster.read(rows, cols)
    rgb, valid = _nothing(window)
    if rows and cols:
        down, across = slice(rows.start - top, rows.stop - top), slice(cols.start - left, cols.stop - left)
        rgb[:, down, across], valid[down, across] = raster.read(rows, cols)
    return rgb, valid


def _between(knots: Positions, down: slice, across: slice) -> Positions:
    """The position under every pixel."""
    share = np.arange(_KNOT_PX) / _KNOT_PX
    lines = (knots[:, :-1, None] + np.diff(knots, axis=1)[:, :, None] * share).reshape(len(knots), -1)
    lines = lines[:, across]
    every = np.diff(lines, axis=0)[:, None] * share[:, None]
    every += lines[:-1, None]
    positions: Positions = every.reshape(-1, lines.shape[1])[down]
    np.rint(positions, out=positions)
    positions /= _FRACTION
    return positions


def _scale(raster: Raster, window: Window, row: Positions, col: Positions) -> tuple[Rgb, Mask]:
    height, width = raster.size
    rows_inside, cols_inside = (row >= -0.5) & (row < height - 0.5), (col >= -0.5) & (col < width - 0.5)
    if not (rows_inside.any() and cols_inside.any()):
        return _nothing(window)
    rows, cols = _span(row, height), _span(col, width)
    rgb, valid = raster.read(rows, cols)
    if not valid.any():
        return _nothing(window)
    rgb, valid = scale(rgb, valid, row - rows.start, col - cols.start)
    valid[~rows_inside], valid[:, ~cols_inside] = False, False
    return rgb, valid


def _warp(raster: Raster, window: Window, row: Positions, col: Positions) -> tuple[Rgb, Mask]:
    height, width = raster.size
    inside = (row >= -0.5) & (row < height - 0.5) & (col >= -0.5) & (col < width - 0.5)
    if not inside.any():
        return _nothing(window)
    rows, cols = _span(row, height), _span(col, width)
    rgb, valid = raster.read(rows, cols)
    if not valid.any():
        return _nothing(window)
    x, y = (col - cols.start).astype(np.float32), (row - rows.start).astype(np.float32)

    def remap(plane: Rgb, kernel: int) -> Rgb:
        return np.asarray(cv2.remap(plane, x, y, kernel, borderMode=cv2.BORDER_REPLICATE), dtype=np.uint8)

    if not valid.all():  # a pixel that is interpolated from a blank one is blank too
        inside &= remap(valid.view(np.uint8) * np.uint8(255), cv2.INTER_LINEAR) == 255
    # Together, the bands share the work on the positions.
    return np.stack(cv2.split(remap(np.dstack(list(rgb)), cv2.INTER_CUBIC))), inside


def _span(positions: Positions, size: float) -> range:
    first, last = math.floor(positions.min()) - _REACH_PX, math.ceil(positions.max()) + _REACH_PX
    return range(max(first, 0), min(last + 1, math.ceil(size)))
