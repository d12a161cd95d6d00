"""Finding how far a patch's labels lie from what the model sees."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.geo import KINDS, Kind, Window
from mapgen.labels.draw import Label, draw, required
from mapgen.training.prediction import PatchPrediction

Shift = tuple[float, float]  # metres east and north
NO_SHIFT: Shift = (0.0, 0.0)

# Smaller shifts are within what a model or a mapper can tell, and OSM's geometry is kept.
_MIN_SHIFT_M: dict[Kind, float] = {"building": 0.5, "road": 0.9}
# What a square metre of distance from the expected shift costs, per labelled pixel. A straight road says
# nothing about a shift along itself, so roads lean harder on what is expected.
_PULL: dict[Kind, float] = {"building": 0.001, "road": 0.003}
# Labels that find no more support than this anywhere would only be dragged onto noise.
_MIN_SUPPORT = 0.3


def find_shifts(
    prediction: PatchPrediction, labels: Sequence[Label], max_shift_m: float
) -> dict[Kind, Shift]:
    """Buildings and roads often come from different surveys, so each class has a shift of its own."""
    found: dict[Kind, Shift] = {}
    for kind in KINDS:
        found[kind] = find_shift(
            required(labels, kind),
            prediction.confidence(kind),
            prediction.valid,
            prediction.window,
            max_shift_m=max_shift_m,
            expected=found.get("building", NO_SHIFT),
        )
    return found


def find_shift(
    labels: Sequence[Label],
    confidence: NDArray[np.float32],
    valid: NDArray[np.bool_],
    window: Window,
    *,
    max_shift_m: float,
    expected: Shift = NO_SHIFT,
) -> Shift:
    """The one shift that lays labels of one class best on the confidence, which runs from 0 to 1."""
    size_m = window.grid.resolution_m
    reach = int(max_shift_m / size_m)
    if not labels or not reach:
        return NO_SHIFT
    kind = labels[0].kind
    labelled = draw(labels, window.expand(reach)).astype(np.float32) / 255

    def under_labels(values: NDArray[np.float32]) -> NDArray[np.float32]:
        # Row r and column c hold the sum when labels move r - reach south and c - reach east.
        return np.asarray(cv2.matchTemplate(labelled, values, cv2.TM_CCORR)[::-1, ::-1], np.float32)

    seen, area = under_labels(confidence * valid), under_labels(valid.astype(np.float32))
    if area[reach, reach] < 1:
        return NO_SHIFT
    offsets_m = np.arange(-reach, reach + 1) * size_m
    distance_m2 = (offsets_m[None] - expected[0]) ** 2 + (-offsets_m[:, None] - expected[1]) ** 2
    # Background counts against a place, or labels would gain by sliding in from beyond the image.
    fit = (seen - area / 2) / area.max() - _PULL[kind] * distance_m2
    row, col = (int(index) for index in np.unravel_index(fit.argmax(), fit.shape))
    east = (col + _peak_offset(fit[row], col) - reach) * size_m
    north = (reach - row - _peak_offset(fit[:, col], row)) * size_m
    if seen[row, col] < _MIN_SUPPORT * max(area[row, col], 1) or np.hypot(east, north) < _MIN_SHIFT_M[kind]:
        return NO_SHIFT
    return round(east, 2), round(north, 2)


def _peak_offset(values: NDArray[np.floating], index: int) -> float:
    """Where the parabola through a maximum and its neighbours peaks, in pixels from it."""
    if not 0 < index < len(values) - 1:
        return 0.0
    before, at, after = values[index - 1 : index + 2]
    bend = before - 2 * at + after
    return float((before - after) / (2 * bend)) if bend < 0 else 0.0
