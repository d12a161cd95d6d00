"""An open file, read in its own pixels or in averages of them."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from affine import Affine
from rasterio.io import DatasetReader
from rasterio.windows import Window

from mapgen.imagery.colours import Colours, Mask, Rgb

# A patch with the colour of blank ground is a shadow or a white roof up to this size.
MAX_SPECK_M = 40.0
# Bounds the file's pixels that are in memory at once.
_PIECE_PX = 2048
_MAX_STEP = 256


@dataclass(frozen=True)
class Raster:
    """A dataset seen in pixels that are each the mean of `step` by `step` of its own."""

    dataset: DatasetReader
    crs: str
    colours: Colours
    step: int
    pixel_m: float

    @classmethod
    def reduced(
        cls, dataset: DatasetReader, crs: str, colours: Colours, *, native_m: float, wanted_m: float
    ) -> "Raster":
        step = min(max(1, round(wanted_m / native_m)), _MAX_STEP)
        return cls(dataset, crs, colours, step, native_m * step)

    @property
    def transform(self) -> Affine:
        a, b, c, d, e, f = self.dataset.transform[:6]
        return Affine(a * self.step, b * self.step, c, d * self.step, e * self.step, f)

    @property
    def size(self) -> tuple[float, float]:
        """Height and width. The last row and column may be partial."""
        return self.dataset.height / self.step, self.dataset.width / self.step

    def read(self, rows: range, cols: range) -> tuple[Rgb, Mask]:
        """Colours and validity. The ranges lie within the raster."""
        rgb, valid, fill = self._read(rows, cols)
        if fill.any():
            valid &= ~self._blank(fill, rows, cols)
        return rgb, valid

    def _blank(self, fill: Mask, rows: range, cols: range) -> Mask:
        """The fill patches that are large, or that are declared nodata and touch the raster's edge."""
        reach = math.ceil(MAX_SPECK_M / self.pixel_m)
        if min(fill.shape) > reach and fill.all():
            return fill
        height, width = map(math.ceil, self.size)
        outer_rows, outer_cols = rows, cols
        if fill[[0, -1]].any() or fill[:, [0, -1]].any():
            # With this margin a small patch is seen whole, so every window judges it alike.
            outer_rows = range(max(rows.start - reach, 0), min(rows.stop + reach, height))
            outer_cols = range(max(cols.start - reach, 0), min(cols.stop + reach, width))
            fill = self._read(outer_rows, outer_cols)[2]
        _, labels, stats, _ = cv2.connectedComponentsWithStats(fill.view(np.uint8), connectivity=4)
        left, top, across, down = stats[:, :4].T
        blank = np.maximum(across, down) > reach
        if self.colours.nodata is not None:
            left, top = left + outer_cols.start, top + outer_rows.start
            blank |= (left == 0) | (top == 0) | (left + across == width) | (top + down == height)
        blank[0] = False
        inner = labels[rows.start - outer_rows.start :, cols.start - outer_cols.start :]
        return np.asarray(blank[inner[: len(rows), : len(cols)]], dtype=bool)

    def _read(self, rows: range, cols: range) -> tuple[Rgb, Mask, Mask]:
        if self.step == 1:
            return self.colours.read(self.dataset, Window(cols.start, rows.start, len(cols), len(rows)))
        planes = np.empty((5, len(rows), len(cols)), dtype=np.uint8)
        piece = _PIECE_PX // self.step
        for top, left in product(range(0, len(rows), piece), range(0, len(cols), piece)):
            part = planes[:, top : top + piece, left : left + piece]
            corner_and_size = (cols.start + left, rows.start + top, part.shape[2], part.shape[1])
            window = Window(*(value * self.step for value in corner_and_size))
            rgb, valid, fill = self.colours.read(self.dataset, window)
            masks = (mask.view(np.uint8) * np.uint8(255) for mask in (valid, fill))
            for target, plane in zip(part, (*rgb, *masks), strict=True):
                target[:] = self._average(plane)
        return planes[:3], planes[3] > 127, planes[4] > 127

    def _average(self, plane: Rgb) -> Rgb:
        if plane[0, 0] in (0, 255) and plane.min() == plane.max():  # as masks mostly are
            return plane[:1, :1]
        short_rows, short_cols = (-size % self.step for size in plane.shape)
        if short_rows or short_cols:
            plane = np.pad(plane, ((0, short_rows), (0, short_cols)), mode="edge")
        size = (plane.shape[1] // self.step, plane.shape[0] // self.step)
        return np.asarray(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), dtype=np.uint8)
