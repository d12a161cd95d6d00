"""Where a UTM zone ends."""

from functools import lru_cache

import numpy as np

from mapgen.geo import LONLAT, Window, transformer, utm_crs
from mapgen.vectorize.arrays import Flags, Floats, Points

_CENTRAL_MERIDIAN_M = 500_000.0


def to_east_edge_m(xy: Points) -> Floats:
    """How far points lie west of their zone's eastern edge."""
    return np.asarray(np.interp(xy.imag, *_half_widths_m()) - (xy.real - _CENTRAL_MERIDIAN_M))


def inside_zone_m(xy: Points) -> Floats:
    """How far points lie from the nearer edge of their zone. It is negative outside."""
    return np.asarray(np.interp(xy.imag, *_half_widths_m()) - np.abs(xy.real - _CENTRAL_MERIDIAN_M))


def near_zone_edge(window: Window, margin_m: float) -> bool:
    west, south, east, north = window.bounds_m
    return bool(inside_zone_m(np.add.outer([west, east], [1j * south, 1j * north])).min() < margin_m)


def own_pixels(window: Window) -> Flags:
    """Which pixels lie wholly in the window's zone."""
    size_m = window.grid.resolution_m
    x = (window.col + np.arange(window.width) + 0.5) * size_m
    y = -(window.row + np.arange(window.height) + 0.5) * size_m
    return np.asarray(np.abs(x - _CENTRAL_MERIDIAN_M) + size_m < np.interp(y, *_half_widths_m())[:, None])


@lru_cache
def _half_widths_m() -> tuple[Floats, Floats]:
    """Northings, and half the width of a zone at each. All zones have the same shape."""
    latitudes = np.arange(-80, 84, 0.02)
    x, y = transformer(LONLAT, utm_crs(31)).transform(np.full_like(latitudes, 6.0), latitudes)
    return y, x - _CENTRAL_MERIDIAN_M
