"""Laying one flight over another by the directions of their edges, which light and season hardly change."""

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.changes.edges import brightness_edges, unsigned
from mapgen.imagery.mosaic import Pixels

# (H, W, 2): the columns and rows from a pixel of one flight to the same ground in the other.
Shifts = NDArray[np.float32]

MAX_SHIFT_M = 9.0

_BLOCK_M = 60.0
# A block borrows from its neighbours and from the whole view, and so follows them where it has few edges.
_NEIGHBOUR_WEIGHT, _VIEW_WEIGHT = 0.5, 0.25


def find_shifts(pixels: Pixels, other: Pixels) -> Shifts:
    """Cross-correlation in blocks. The shift varies smoothly from the middle of one block to the next."""
    resolution_m, edges = pixels.window.grid.resolution_m, unsigned(brightness_edges(pixels))
    reach, (height, width) = round(MAX_SHIFT_M / resolution_m), edges.shape[:2]
    rows, cols = (
        np.linspace(0, side, max(1, round(side * resolution_m / _BLOCK_M)) + 1).astype(int)
        for side in (height, width)
    )
    padded = np.pad(unsigned(brightness_edges(other)), ((reach, reach), (reach, reach), (0, 0)))
    scores = np.zeros((len(rows) - 1, len(cols) - 1, 2 * reach + 1, 2 * reach + 1), np.float32)
    for down, across in np.ndindex(scores.shape[:2]):
        top, bottom, left, right = *rows[down : down + 2], *cols[across : across + 2]
        if (block := edges[top:bottom, left:right]).any():
            around = padded[top : bottom + 2 * reach, left : right + 2 * reach]
            scores[down, across] = cv2.matchTemplate(around, block, cv2.TM_CCORR)
    wide = np.pad(scores, ((1, 1), (1, 1), (0, 0), (0, 0)))
    neighbours = (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]) / 4
    scores = scores + _NEIGHBOUR_WEIGHT * neighbours + _VIEW_WEIGHT * scores.mean(axis=(0, 1))
    scores[..., reach, reach] += 1e-3  # without edges, nothing moves
    down_px, across_px = np.divmod(scores.reshape(*scores.shape[:2], -1).argmax(axis=2), 2 * reach + 1)
    coarse = np.dstack([across_px, down_px]).astype(np.float32) - reach
    return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR), np.float32)
