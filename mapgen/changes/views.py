"""One window of ground as two flights show it, and as the model reads each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.changes.alignment import Shifts, find_shifts
from mapgen.geo import KINDS, Window
from mapgen.imagery.mosaic import Pixels
from mapgen.inference.windows import WindowInput, predict_windows
from mapgen.model.predictor import Prediction, Predictor
from mapgen.vectorize.arrays import Flags
from mapgen.vectorize.thresholds import resolve_overlaps

Scalar = TypeVar("Scalar", bound=np.generic)


@dataclass(frozen=True)
class View:
    pixels: Pixels
    prediction: Prediction

    def crop(self, box: Window) -> "View":
        """Blank where the box reaches beyond the view."""
        pixels, window = self.pixels, self.pixels.window
        rgb, valid = crop(pixels.rgb, window, box), crop(pixels.valid, window, box)
        source = crop(pixels.source, window, box)
        prediction: Prediction = {kind: crop(self.prediction[kind], window, box) for kind in KINDS}
        return View(Pixels(box, rgb, valid, np.where(valid, source, -1)), prediction)


@dataclass(frozen=True)
class ViewPair:
    """A change is something that `own` has and `other` lacks. `other` has been moved to lie on `own`."""

    own: View
    other: View

    @property
    def window(self) -> Window:
        return self.own.pixels.window

    @cached_property
    def shared(self) -> Flags:
        return self.own.pixels.valid & self.other.pixels.valid

    def crop(self, box: Window) -> "ViewPair":
        return ViewPair(self.own.crop(box), self.other.crop(box))


def pair_views(predictor: Predictor, before: Pixels, after: Pixels) -> tuple[ViewPair, ViewPair]:
    """The pair in which new things show, and the pair in which things that are gone show."""
    earlier, later = map(View, (before, after), predict(predictor, [before, after]))
    shifts = find_shifts(after, before)
    return ViewPair(later, _moved(earlier, shifts)), ViewPair(earlier, _moved(later, -shifts))


def predict(predictor: Predictor, pictures: list[Pixels]) -> list[Prediction]:
    """The pictures have one shape."""
    inputs = [WindowInput(pixels.window, pixels.window, pixels) for pixels in pictures]
    answers = predict_windows(predictor, inputs)
    return [resolve_overlaps(answer, predictor.card.thresholds) for _, answer in answers]


def crop(array: NDArray[Scalar], window: Window, box: Window) -> NDArray[Scalar]:
    """The part in `box` of an array whose last two axes cover `window`, with zeros beyond that."""
    result = np.zeros((*array.shape[:-2], *box.shape), array.dtype)
    if common := window.intersection(box):
        result[..., *common.slices(box)] = array[..., *common.slices(window)]
    return result


def _moved(view: View, shifts: Shifts) -> View:
    height, width = shifts.shape[:2]
    columns = np.rint(shifts[..., 0]) + np.arange(width, dtype=np.float32)
    rows = np.rint(shifts[..., 1]) + np.arange(height, dtype=np.float32)[:, None]

    def move(plane: NDArray[Any]) -> NDArray[Any]:
        return cv2.remap(plane, columns, rows, cv2.INTER_NEAREST)

    pixels = view.pixels
    source = move(pixels.source.astype(np.float32) + 1).astype(np.int32) - 1
    moved = Pixels(pixels.window, np.stack([move(band) for band in pixels.rgb]), source >= 0, source)
    return View(moved, {kind: move(view.prediction[kind]) for kind in KINDS})
