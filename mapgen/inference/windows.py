"""Running the network on the model's own lattice, so that a pixel gets one answer whoever asks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic, Pixels
from mapgen.model.card import ModelCard
from mapgen.model.predictor import Prediction, Predictor
from mapgen.vectorize.arrays import Floats, Points

# Each window traces roads this far over its border.
ROAD_OVERLAP_M = 3.0


@dataclass(frozen=True)
class WindowInput:
    """What the network sees for one square of the lattice: it and its halo, cropped to the imagery."""

    square: Window
    core: Window  # the part of the square that is in view
    pixels: Pixels

    @property
    def slices(self) -> tuple[slice, slice]:
        return self.core.slices(self.pixels.window)


def inside_m(xy: Points, window: Window) -> Floats:
    """How far points lie from the nearest side of a window. It is negative outside."""
    west, south, east, north = window.bounds_m
    return np.asarray(np.minimum.reduce([xy.real - west, east - xy.real, xy.imag - south, north - xy.imag]))


def read_extent(card: ModelCard, mosaic: Mosaic, square: Window) -> Window | None:
    """The pixels to read for a square of the lattice, if any imagery may lie on it."""
    extent = mosaic.extent(square.expand(card.halo_px))
    return extent.snap(card.stride_px) if extent and extent.intersection(square) else None


def window_input(square: Window, pixels: Pixels) -> WindowInput | None:
    core = square.intersection(pixels.window)
    return (
        WindowInput(square, core, pixels) if core and pixels.valid[core.slices(pixels.window)].any() else None
    )


def predict_windows(
    predictor: Predictor, inputs: Sequence[WindowInput]
) -> Iterator[tuple[WindowInput, Prediction]]:
    """Each input with its prediction. Inputs of one shape go through the network together."""
    by_shape = defaultdict(list)
    for window_in in inputs:
        by_shape[window_in.pixels.window.shape].append(window_in)
    size = predictor.batch_size
    for shape, alike in by_shape.items():
        for first in range(0, len(alike), size):
            batch = alike[first : first + size]
            # A GPU picks its kernels by the size of the batch. Full batches keep the answers the same.
            rgb, valid = np.zeros((size, 3, *shape), np.uint8), np.zeros((size, *shape), np.bool_)
            for index, window_in in enumerate(batch):
                rgb[index], valid[index] = window_in.pixels.rgb, window_in.pixels.valid
            heads = predictor(rgb, valid)
            for index, window_in in enumerate(batch):
                yield window_in, {name: values[index] for name, values in heads.items()}
