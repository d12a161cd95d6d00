"""Pasting a piece of bare ground into another crop, as background.

Nearly every pale patch in a green field is a roof, so a small network learns little more than that, and
then takes gravel pads and slabs for barns. A pasted piece is such a patch without walls, ridge or shadow.
"""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mapgen.model.heads import BUILDING, EDGE, ROAD
from mapgen.training.arrays import Bytes
from mapgen.training.dataset import weight_name

# The side of the square that holds a piece, from a shed's to a yard's.
_SIDES_PX = (18, 100)
_PLACES_TRIED = 12
_RECTANGLE_SHARE = 0.25
# A teacher's probabilities are seldom exactly zero.
_FAINT = 25

Ground = tuple[Bytes, NDArray[np.void]]


def paste_ground(onto: Ground, source: Ground, random: Generator) -> NDArray[np.bool_]:
    """Change the pixels and targets of `onto`, clear of its roofs and roads, and return where."""
    (pixels, targets), (source_pixels, source_targets) = onto, source
    side = round(np.exp(random.uniform(*np.log(_SIDES_PX))))
    changed = np.zeros(targets.shape, np.bool_)
    places = _squares(_roofless(onto) & (targets[ROAD.name] < _FAINT), side, random)
    pieces = _squares(_roofless(source), side, random)
    if not places or not pieces:
        return changed
    place, piece = places[0], max(pieces, key=lambda square: _paleness(source_pixels[square]))
    opacity = _outline(side, random)[..., None]
    pixels[place] = np.rint(opacity * source_pixels[piece] + (1 - opacity) * pixels[place])
    changed[place] = inside = opacity[..., 0] > 0.5
    # A scrap of road, or of ground that may be one, is neither a road nor a fair example of none.
    road_weight = weight_name(ROAD.kind)
    doubtful = (source_targets[piece][ROAD.name] >= _FAINT) | (source_targets[piece][road_weight] == 0)
    targets[road_weight][place][inside & doubtful] = 0
    return changed


def _roofless(ground: Ground) -> NDArray[np.bool_]:
    pixels, targets = ground
    known = (pixels[..., 3] == 255) & (targets[weight_name(BUILDING.kind)] > 0)
    return np.asarray(known & (np.maximum(targets[BUILDING.name], targets[EDGE.name]) < _FAINT))


def _squares(free: NDArray[np.bool_], side: int, random: Generator) -> list[tuple[slice, slice]]:
    """Some squares that lie wholly on free pixels."""
    fits = cv2.erode(free.view(np.uint8), np.ones((side, side), np.uint8), anchor=(0, 0), borderValue=(0,))
    corners = np.flatnonzero(fits)
    chosen = random.choice(corners, _PLACES_TRIED) if len(corners) else corners
    rows, cols = np.unravel_index(chosen, free.shape)
    return [np.s_[row : row + side, col : col + side] for row, col in zip(rows, cols, strict=True)]


def _paleness(pixels: Bytes) -> float:
    """High for paving, gravel and sand, and low for plants and water."""
    red, green, blue, _ = cv2.mean(pixels)
    return (red + green + blue) / 3 - 2 * max(0.0, 2 * green - red - blue)


def _outline(side: int, random: Generator) -> NDArray[np.float32]:
    """The opacity of a rectangle or a ragged blob, with an edge about as soft as the imagery's own."""
    if random.random() < _RECTANGLE_SHARE:
        corner = np.exp(1j * random.uniform(0.3, np.pi / 4))
        points = np.array([corner, -corner.conjugate(), -corner, corner.conjugate()])
    else:
        count = random.integers(6, 14)
        points = random.uniform(0.6, 1, count) * np.exp(2j * np.pi * np.arange(count) / count)
        points.imag *= random.uniform(0.45, 1)
    points = points * np.exp(2j * np.pi * random.random()) * (side / 2 - 2) + (side - 1) / 2 * (1 + 1j)
    corners = np.column_stack([points.real, points.imag]).round().astype(np.int32)
    filled = cv2.fillPoly(np.zeros((side, side), np.float32), [corners], (1.0,))
    return np.asarray(cv2.GaussianBlur(filled, (5, 5), random.uniform(0.6, 1.3)), np.float32)
