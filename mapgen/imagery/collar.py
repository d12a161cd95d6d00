"""Finds the collar of a file: the black or white fill around an image that was rotated or clipped."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

# The length of fill along the file's edges, from its corners. A white roof in a corner is shorter.
_MIN_LENGTH_M = 120.0
# Where nothing declares white as nodata, it may be a warehouse up to this size.
MAX_WHITE_ROOF_M = 200.0
# Points on each edge at which fill that reaches no corner is looked for.
_PROBES = 4
# How far from black or white a fill may be, as after a conversion from MrSID.
_MAX_OFFSET = 5
# How far lossy compression moves the value of plain fill.
_LOSSY_NOISE = 3

_Rgb = NDArray[np.uint8]


@dataclass(frozen=True)
class Collar:
    is_white: bool
    # How far its pixels are from pure black or white.
    tolerance: int

    def matches(self, rgb: _Rgb) -> NDArray[np.bool_]:
        return _offsets(rgb, is_white=self.is_white) <= self.tolerance


def find_collar(
    read: Callable[[Window], _Rgb | None], shape: tuple[int, int], *, resolution_m: float, lossy: bool
) -> Collar | None:
    """`read` returns None for a part that is damaged."""
    reach = math.ceil(_MIN_LENGTH_M / resolution_m)
    edges = _edges(read, shape, reach)
    runs = {is_white: _fill_along(edges, is_white=is_white) for is_white in (False, True)}
    is_white = len(runs[True]) > len(runs[False])
    if len(runs[is_white]) > reach:
        # The median, because a run ends in pixels that are mixed with the image.
        return Collar(is_white, int(np.median(runs[is_white])) + _LOSSY_NOISE * lossy)
    white = Collar(is_white=True, tolerance=_LOSSY_NOISE * lossy)
    return white if _cuts_an_edge(white, read, shape, math.ceil(MAX_WHITE_ROOF_M / resolution_m)) else None


def probe_windows(shape: tuple[int, int]) -> list[Window]:
    """The pixels at which the search begins. Row by row, because a PNG or a JPEG decodes from the top."""
    rows, cols = (np.linspace(0, size - 1, _PROBES + 2, dtype=int).tolist() for size in shape)
    return [
        Window(col, row, 1, 1)
        for row, col in product(rows, cols)
        if row in (rows[0], rows[-1]) or col in (cols[0], cols[-1])
    ]


def _cuts_an_edge(
    collar: Collar, read: Callable[[Window], _Rgb | None], shape: tuple[int, int], reach: int
) -> bool:
    """Whether over `reach` pixels of fill lie in a row on an edge, as where a boundary cuts into a tile."""

    def fill_in(window: Window) -> NDArray[np.bool_]:
        rgb = read(window)
        return np.zeros(1, bool) if rgb is None else collar.matches(rgb).ravel()

    height, width = shape
    for probe in probe_windows(shape):
        row, col = probe.row_off, probe.col_off
        lines = []
        if row in (0, height - 1) and width > reach:
            lines.append(Window(col - reach, row, 2 * reach + 1, 1))
        if col in (0, width - 1) and height > reach:
            lines.append(Window(col, row - reach, 1, 2 * reach + 1))
        if lines and fill_in(probe).all():
            for line in lines:
                fill = fill_in(line.crop(height, width))
                ends = np.flatnonzero(~np.pad(fill, 1))
                if np.diff(ends).max() - 1 > reach:
                    return True
    return False


def _edges(read: Callable[[Window], _Rgb | None], shape: tuple[int, int], reach: int) -> list[_Rgb]:
    """The (3, N) pixels along both edges from each corner that is black or white."""
    height, width = shape
    down, across = min(reach, height), min(reach, width)
    edges = []
    for at_bottom, at_right in product((False, True), repeat=2):
        row, col = at_bottom * (height - 1), at_right * (width - 1)
        corner = read(Window(col, row, 1, 1))
        if corner is None or (corner.max() > _MAX_OFFSET and corner.min() < 255 - _MAX_OFFSET):
            continue
        for window, backwards in (
            (Window(at_right * (width - across), row, across, 1), at_right),
            (Window(col, at_bottom * (height - down), 1, down), at_bottom),
        ):
            if (edge := read(window)) is not None:
                edges.append(edge.reshape(3, -1)[:, :: -1 if backwards else 1])
    return edges


def _fill_along(edges: list[_Rgb], *, is_white: bool) -> list[int]:
    """The offsets of the pixels of fill with which the edges begin."""
    offsets = (_offsets(edge, is_white=is_white) for edge in edges)
    return [value for run in offsets for value in run[np.logical_and.accumulate(run <= _MAX_OFFSET)].tolist()]


def _offsets(rgb: _Rgb, *, is_white: bool) -> _Rgb:
    return np.asarray(255 - rgb.min(axis=0) if is_white else rgb.max(axis=0))
