"""Radiometry: how a file's values scale to 8 bits, and whether a band tagged alpha really is one.

Both are decided once for each file, from a fixed sample, so that they are the same in every window.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from rasterio.windows import Window

Values = NDArray[Any]

# Floats, 8 to 16 bits, and reflectance in hundredths of a percent.
_FULL_SCALES = (1.0, 255.0, 1023.0, 2047.0, 4095.0, 10_000.0, 16_383.0, 32_767.0, 65_535.0)
# As shares of white: the median of ordinary aerial imagery, and one that is too dark to be meant for display.
_USUAL_MEDIAN, _RAW_MEDIAN = 0.42, 0.17
_WHITE_FILLS = (32_767, 65_535)
_WHITE_FILL_SHARE = 0.001
_PATCH_PX, _PATCHES, _SCAN_PX, _ENOUGH = 96, 5, 1024, 5000


def find_white(dataset: DatasetReader, numbers: tuple[int, ...], *, overviews: bool) -> float:
    """The value that becomes 255. A data type does not tell: 16 bits often hold 8, 11 or 12."""
    if dataset.dtypes[0] == "uint8":
        return 255.0

    def positive(values: Values) -> Values:
        is_fill = (values <= 0) | (values == dataset.nodata) | np.isin(values, _WHITE_FILLS)
        return np.asarray(values[np.isfinite(values) & ~is_fill])

    values = _sample(dataset, numbers, positive, overviews=overviews)
    if not values.size:
        return 255.0
    is_top = values == values.max()
    if _WHITE_FILL_SHARE < is_top.mean() < 1 and values.max() in _FULL_SCALES:  # a white collar
        below = values[~is_top]
        values = below if below.max() < values.max() / 2 else values
    median, bright, top = map(float, np.percentile(values, [50, 99, 99.9]))
    full = next((scale for scale in _FULL_SCALES if top <= scale), top)
    # Values that use under half of a sensor's range are raw too. In the range of bytes, they may be forest.
    if median >= _RAW_MEDIAN * full and (full <= 255 or top >= full / 2):
        return full
    return min(max(median / _USUAL_MEDIAN, bright), full)


def find_opaque(dataset: DatasetReader, number: int, *, overviews: bool) -> float | None:
    """The value of an opaque pixel, or None if the band holds near-infrared, as it does in some NAIP."""
    values = _sample(dataset, (number,), lambda values: values[values > 0], overviews=overviews)
    if not values.size:
        return 255.0
    opaque = next((scale for scale in (1.0, 255.0, 32_767.0) if values.max() <= scale), 65_535.0)
    return opaque if np.median(values) >= 0.98 * opaque else None


def to_bytes(values: Values, white: float) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    with np.errstate(over="ignore", invalid="ignore"):  # nodata may be the largest float
        scaled = np.nan_to_num(values.astype(np.float32) * np.float32(255 / white), copy=False)
    return np.asarray(np.rint(scaled.clip(0, 255)), dtype=np.uint8)


def sample_windows(
    shape: tuple[int, int], *, size_px: int = _PATCH_PX, per_side: int = _PATCHES
) -> list[Window]:
    """Patches on a regular grid over a raster, from corner to corner."""
    rows, cols = (np.linspace(0, max(size - size_px, 0), per_side, dtype=int) for size in shape)
    return [Window(col, row, size_px, size_px) for row, col in product(rows, cols)]


def _sample(
    dataset: DatasetReader, numbers: tuple[int, ...], keep: Callable[[Values], Values], *, overviews: bool
) -> Values:
    kept, count = [], 0
    for values in _sample_blocks(dataset, list(numbers), overviews=overviews):
        kept.append(keep(values))
        count += kept[-1].size
        if count >= _ENOUGH:
            break
    return np.concatenate(kept)


def _sample_blocks(dataset: DatasetReader, numbers: list[int], *, overviews: bool) -> Iterator[Values]:
    """A sparse sample of the whole file first, and then every block, in case the file is mostly blank."""
    height, width = dataset.shape
    if max(height, width) > _SCAN_PX:
        if (
            overviews
            and (factors := dataset.overviews(1))
            and max(height, width) <= 2 * _SCAN_PX * factors[-1]
        ):
            yield dataset.read(numbers, out_shape=(-(-height // factors[-1]), -(-width // factors[-1])))
        else:
            patches = sample_windows(dataset.shape)
            yield np.concatenate([dataset.read(numbers, window=patch).ravel() for patch in patches])
    for row, col in product(range(0, height, _SCAN_PX), range(0, width, _SCAN_PX)):
        yield dataset.read(numbers, window=Window(col, row, _SCAN_PX, _SCAN_PX))
