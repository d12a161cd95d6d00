"""Running the network on the model's own lattice, so that a pixel gets one answer whoever asks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic, Pixels
from mapgen.networks.card import ModelCard
from mapgen.networks.predictor import Predictor
from mapgen.vectorize.arrays import Bytes


@dataclass(frozen=True)
class View:
    """What the network sees for one square of the lattice: it and its halo, cropped to the imagery."""

    square: Window
    core: Window  # the part of the square that is in view
    pixels: Pixels

    @property
    def slices(self) -> tuple[slice, slice]:
        return self.core.slices(self.pixels.window)


def frame(card: ModelCard, mosaic: Mosaic, square: Window) -> Window | None:
    """The pixels to read for a square of the lattice, if any imagery may lie on it."""
    extent = mosaic.extent(square.expand(card.halo_px))
    return extent.snap(card.stride_px) if extent and extent.intersection(square) else None


def view_of(square: Window, pixels: Pixels) -> View | None:
    core = square.intersection(pixels.window)
    return View(square, core, pixels) if core and pixels.valid[core.slices(pixels.window)].any() else None


def predict_views(predictor: Predictor, views: Sequence[View]) -> Iterator[tuple[View, Bytes]]:
    """Each view with its probabilities. Views of one shape go through the network together."""
    by_shape = defaultdict(list)
    for view in views:
        by_shape[view.pixels.window.shape].append(view)
    size = predictor.batch_size
    for shape, alike in by_shape.items():
        for first in range(0, len(alike), size):
            batch = alike[first : first + size]
            # A GPU picks its kernels by the size of the batch. Full batches keep the answers the same.
            rgb, valid = np.zeros((size, 3, *shape), np.uint8), np.zeros((size, *shape), np.bool_)
            for index, view in enumerate(batch):
                rgb[index], valid[index] = view.pixels.rgb, view.pixels.valid
            yield from zip(batch, predictor(rgb, valid), strict=False)
