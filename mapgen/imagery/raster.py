"""An open file, read in its own pixels or in averages of them."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from affine import Affine
from rasterio.windows import Window

from mapgen.imagery.collar import MAX_WHITE_ROOF_M
from mapgen.imagery.colours import Colours, Mask, Rgb
from mapgen.imagery.georeference import compose
from mapgen.imagery.pyramid import PyramidLevel

# A patch with the colour of blank ground is a shadow or a white roof up to this size.
MAX_SPECK_M = 40.0
# Bounds the file's pixels that are in memory at once.
_PIECE_PX = 2048
_MAX_STEP = 256
# JPEG mixes a collar into the pixels of the same block, which has this size.
RINGING_PX = 16
_NEARLY_WHITE = 225


@dataclass(frozen=True)
class Raster:
    """A dataset seen in pixels that are each the mean of `step` by `step` of its own."""

    level: PyramidLevel
    crs: str
    colours: Colours
    step: int
    pixel_m: float
    # Applied to the dataset's own map coordinates.
    correction: Affine

    @staticmethod
    def step_for(*, native_m: float, wanted_m: float) -> int:
        return min(max(1, round(wanted_m / native_m)), _MAX_STEP)

    @property
    def transform(self) -> Affine:
        a, b, c, d, e, f = compose(self.correction, self.level.transform)[:6]
        return Affine(a * self.step, b * self.step, c, d * self.step, e * self.step, f)

    @property
    def size(self) -> tuple[float, float]:
        """Height and width. The last row and column may be partial."""
        return self.level.shape[0] / self.step, self.level.shape[1] / self.step

    def read(self, rows: range, cols: range) -> tuple[Rgb, Mask]:
        """Colours and validity. The ranges lie within the raster."""
        if self.colours.has_white_collar and self.colours.has_noisy_collar:
            return self._read_without_ringing(rows, cols)
        rgb, valid, fill = self._read(rows, cols)
        if fill.any():
            valid &= ~self._blank(fill, rows, cols)
        return rgb, valid

    def load(self, rows: range, cols: range) -> None:
        """Fetch the blocks that `read` will need."""
        self.level.load(Window(*(self.step * n for n in (cols.start, rows.start, len(cols), len(rows)))))

    def _read_without_ringing(self, rows: range, cols: range) -> tuple[Rgb, Mask]:
        """Compression leaves a band of nearly white pixels along a white collar, which passes for a roof."""
        reach = math.ceil(RINGING_PX / self.step)
        outer_rows, outer_cols = self._grown(rows, cols, reach + 1)
        rgb, valid, fill = self._read(outer_rows, outer_cols)
        if fill.any():
            beside = grown(self._blank(fill, outer_rows, outer_cols), reach)
            valid &= ~grown(beside & (rgb.min(axis=0) >= _NEARLY_WHITE), 1)  # the edge itself is blurred
        top, left = rows.start - outer_rows.start, cols.start - outer_cols.start
        down, across = slice(top, top + len(rows)), slice(left, left + len(cols))
        return rgb[:, down, across], valid[down, across]

    def _grown(self, rows: range, cols: range, margin: int) -> tuple[range, range]:
        height, width = map(math.ceil, self.size)
        return (
            range(max(rows.start - margin, 0), min(rows.stop + margin, height)),
            range(max(cols.start - margin, 0), min(cols.stop + margin, width)),
        )

    def _blank(self, fill: Mask, rows: range, cols: range) -> Mask:
        """The fill patches that are large, or that are nodata or a collar and touch the raster's edge."""
        may_be_roof = self.colours.has_white_collar and self.colours.nodata is None
        reach = math.ceil((MAX_WHITE_ROOF_M if may_be_roof else MAX_SPECK_M) / self.pixel_m)
        if min(fill.shape) > reach and fill.all():
            return fill
        height, width = map(math.ceil, self.size)
        outer_rows, outer_cols = rows, cols
        if fill[[0, -1]].any() or fill[:, [0, -1]].any():
            # With this margin a small patch is seen whole, so every window judges it alike.
            outer_rows, outer_cols = self._grown(rows, cols, reach)
            fill = self._read(outer_rows, outer_cols)[2]
        _, labels, stats, _ = cv2.connectedComponentsWithStats(fill.view(np.uint8), connectivity=4)
        left, top, across, down = stats[:, :4].T
        blank = np.maximum(across, down) > reach
        if self.colours.nodata is not None or may_be_roof:
            left, top = left + outer_cols.start, top + outer_rows.start
            blank |= (left == 0) | (top == 0) | (left + across == width) | (top + down == height)
        blank[0] = False
        inner = labels[rows.start - outer_rows.start :, cols.start - outer_cols.start :]
        return np.asarray(blank[inner[: len(rows), : len(cols)]], dtype=bool)

    def _read(self, rows: range, cols: range) -> tuple[Rgb, Mask, Mask]:
        if self.step == 1:
            return self._read_native(Window(cols.start, rows.start, len(cols), len(rows)))
        planes = np.empty((5, len(rows), len(cols)), dtype=np.uint8)
        piece = _PIECE_PX // self.step
        for top, left in product(range(0, len(rows), piece), range(0, len(cols), piece)):
            part = planes[:, top : top + piece, left : left + piece]
            corner_and_size = (cols.start + left, rows.start + top, part.shape[2], part.shape[1])
            window = Window(*(value * self.step for value in corner_and_size))
            rgb, valid, fill = self._read_native(window)
            masks = (mask.view(np.uint8) * np.uint8(255) for mask in (valid, fill))
            for target, plane in zip(part, (*rgb, *masks), strict=True):
                target[:] = self._average(plane)
        return planes[:3], planes[3] > 127, planes[4] > 127

    def _read_native(self, window: Window) -> tuple[Rgb, Mask, Mask]:
        return self.colours.interpret(self.level.read(window))

    def _average(self, plane: Rgb) -> Rgb:
        if plane[0, 0] in (0, 255) and plane.min() == plane.max():  # as masks mostly are
            return plane[:1, :1]
        short_rows, short_cols = (-size % self.step for size in plane.shape)
        if short_rows or short_cols:
            plane = np.pad(plane, ((0, short_rows), (0, short_cols)), mode="edge")
        size = (plane.shape[1] // self.step, plane.shape[0] // self.step)
        return np.asarray(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), dtype=np.uint8)


def grown(mask: Mask, pixels: int) -> Mask:
    square = np.ones((2 * pixels + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), square), dtype=bool)
