"""A contrast stretch for imagery that is plainly underexposed or hazy.

A field, a desert or a forest has little contrast too, and must stay as it is. So the tests are strict: they
lie beyond every one of 2,700 training images of towns, farms, forests, beaches and water.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mapgen.imagery.colours import Rgb

# The levels of a typical NAIP image of a town, to which a stretch leads.
_USUAL_LOW, _USUAL_HIGH = (30.0, 41.0, 50.0), 203.0
_PERCENTILES = (0.5, 99.5)
_MIN_PIXELS = 2000
# A patch with shadows below the first and highlights above the second shows that its file is ordinary.
_SHADOW, _HIGHLIGHT = 90, 110
# Without this much range there is nothing to recover, and a stretch would only amplify noise.
_MIN_DARK_RANGE, _MIN_HAZY_RANGE = 15, 30
# The highlights of a dark image. Forest comes close to the second limit, but is green.
_DARK_HIGH, _DARK_NEUTRAL_HIGH, _NEUTRAL_RED_TO_GREEN = 66, 88, 0.95
# The shadows of a hazy image. Sand and bare fields are as bright, but not blue.
_BLUE_HAZE_LOW, _GREY_HAZE_LOW = 110, 132
_BLUE_OVER_RED, _BLUE_OVER_GREEN = 8, 5
# How far a tile's levels may lie outside those of the scene that it belongs to.
_TOLERANCE = 25

Fault = Literal["dark", "hazy"]


@dataclass(frozen=True)
class Levels:
    """The darkest and the brightest values of red, green and blue, without outliers."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def fault(self) -> Fault | None:
        (red, green, blue), brightest = self.low, max(self.high)
        spread = min(np.subtract(self.high, self.low))
        is_neutral = self.high[0] >= _NEUTRAL_RED_TO_GREEN * self.high[1]
        if brightest <= (_DARK_NEUTRAL_HIGH if is_neutral else _DARK_HIGH):
            return "dark" if spread >= max(_MIN_DARK_RANGE, brightest / 2) else None
        is_blue = blue >= max(red + _BLUE_OVER_RED, green + _BLUE_OVER_GREEN)
        veiled = min(self.low) >= (_BLUE_HAZE_LOW if is_blue else _GREY_HAZE_LOW) and blue >= max(red, green)
        return "hazy" if veiled and spread >= _MIN_HAZY_RANGE else None


@dataclass(frozen=True)
class Stretch:
    fault: Fault
    levels: Levels

    def suits(self, levels: Levels) -> bool:
        """Whether a file could be a tile of the scene that this was made for, such as a plain field in it."""
        below, above = np.subtract(self.levels.low, levels.low), np.subtract(levels.high, self.levels.high)
        return bool(max(*below, *above) <= _TOLERANCE)

    def apply(self, rgb: Rgb) -> Rgb:
        low, high = np.reshape(self.levels.low, (3, 1)), np.reshape(self.levels.high, (3, 1))
        values = np.arange(256.0)
        if self.fault == "dark":  # one gain, which keeps the colours
            tables = np.tile(values * _USUAL_HIGH / high.max(), (3, 1))
        else:
            usual_low = np.reshape(_USUAL_LOW, (3, 1))
            tables = usual_low + (values - low) * (_USUAL_HIGH - usual_low) / (high - low)
        tables = np.rint(tables.clip(0, 255)).astype(np.uint8)
        return np.stack([table[band] for table, band in zip(tables, rgb, strict=True)])


def measure(patches: Iterable[NDArray[np.uint8]]) -> Levels | None:
    """The levels of (3, N) samples. None if they are too few, or as soon as one shows ordinary contrast."""
    seen = [np.empty((3, 0), np.uint8)]
    for patch in patches:
        seen.append(patch)
        levels = _levels(patch)
        if levels and min(levels.low) < _SHADOW and max(levels.high) > _HIGHLIGHT:
            return None
    return _levels(np.concatenate(seen, axis=1))


def stretch_for(files: Sequence[Levels | None]) -> Stretch | None:
    """One stretch for the tiles of a scene, so that no seam shows, if a third of them have the same fault."""
    faults: tuple[Fault, ...] = ("dark", "hazy")
    for fault in faults:
        faulty = [levels for levels in files if levels and levels.fault == fault]
        if faulty and 3 * len(faulty) >= len(files):
            low = np.min([levels.low for levels in faulty], axis=0)
            high = np.max([levels.high for levels in faulty], axis=0)
            return Stretch(fault, Levels(tuple(low.tolist()), tuple(high.tolist())))
    return None


def _levels(pixels: NDArray[np.uint8]) -> Levels | None:
    if pixels.shape[1] < _MIN_PIXELS:
        return None
    low, high = np.percentile(pixels, _PERCENTILES, axis=1).tolist()
    return Levels(tuple(low), tuple(high))
