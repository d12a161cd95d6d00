"""Finds the collar of a file: the black or white fill around an image that was rotated or clipped."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
from rasterio.windows import Window

from mapgen.imagery.colours import LOSSY_NOISE, Collar, Rgb

# The length of fill along the file's edges, from its corners. A white roof in a corner is shorter.
_MIN_LENGTH_M = 120.0


def find_collar(
    read: Callable[[Window], Rgb | None], shape: tuple[int, int], *, resolution_m: float, lossy: bool
) -> Collar | None:
    """`read` returns None for a part that is damaged."""
    height, width = shape
    reach = math.ceil(_MIN_LENGTH_M / resolution_m)
    down, across = min(reach, height), min(reach, width)
    noise = LOSSY_NOISE if lossy else 0
    lengths: dict[Collar, int] = {"black": 0, "white": 0}
    for at_bottom, at_right in product((False, True), repeat=2):
        row, col = at_bottom * (height - 1), at_right * (width - 1)
        corner = read(Window(col, row, 1, 1))
        if corner is None or (corner.max() > noise and corner.min() < 255 - noise):
            continue
        edges = (
            Window(at_right * (width - across), row, across, 1),
            Window(col, at_bottom * (height - down), 1, down),
        )
        for edge, backwards in zip(map(read, edges), (at_right, at_bottom), strict=True):
            if edge is not None:
                pixels = edge.reshape(3, -1)[:, :: -1 if backwards else 1]
                lengths["black"] += int(np.logical_and.accumulate(pixels.max(axis=0) <= noise).sum())
                lengths["white"] += int(np.logical_and.accumulate(pixels.min(axis=0) >= 255 - noise).sum())
    longest = max(lengths, key=lambda colour: lengths[colour])
    return longest if lengths[longest] > reach else None
