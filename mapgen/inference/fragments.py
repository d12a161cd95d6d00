"""Buildings that a window's border cuts. They are kept as pixels, and outlined once they are whole."""

from dataclasses import dataclass

import cv2
import numpy as np

from mapgen.geo import Window
from mapgen.inference.features import Origin
from mapgen.vectorize.arrays import Bytes, group_starts
from mapgen.vectorize.roof_layers import BUILDING
from mapgen.vectorize.thresholds import above

_UNSEEN, _FILLED, _TAKEN = 1, 2, 3
# A wall is placed by the probabilities and the contrast on both of its sides.
_MARGIN_PX = 2


@dataclass(frozen=True)
class Fragment:
    window: Window
    layers: Bytes  # as from `roof_layers`
    origin: Origin


def cut_fragments(
    layers: Bytes, core: Window, square: Window, threshold: float
) -> list[tuple[Window, Bytes]]:
    """Take what touches the border of the square out of the roof layers of its core."""
    mask = above(layers[BUILDING], threshold)
    bottom, right = core.height - 1, core.width - 1
    rows, cols = core.slices(square)
    seeds = []
    for row, on_border in ((0, rows.start == 0), (bottom, rows.stop == square.height)):
        seeds += [(col, row) for col in _run_starts(mask[row]) if on_border]
    for col, on_border in ((0, cols.start == 0), (right, cols.stop == square.width)):
        seeds += [(col, row) for row in _run_starts(mask[:, col]) if on_border]

    fragments, visited = [], np.zeros((core.height + 2, core.width + 2), np.uint8)
    for col, row in seeds:
        if mask[row, col] != _UNSEEN:
            continue
        left, top, width, height = cv2.floodFill(mask, visited, (col, row), (_FILLED,), flags=8)[3]
        roof = Window(core.grid, core.col + left, core.row + top, width, height)
        box = roof.expand(_MARGIN_PX).intersection(core)
        assert box is not None
        state, patch = mask[box.slices(core)], layers[:, *box.slices(core)]
        own = state == _FILLED
        fragments.append((box, patch * (own | (state == 0))))
        patch *= ~own
        state[own] = _TAKEN
    return fragments


def _run_starts(line: Bytes) -> list[int]:
    return [int(index) for index in group_starts(line) if line[index]]
