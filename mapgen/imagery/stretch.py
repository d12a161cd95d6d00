"""A contrast stretch for imagery that is plainly underexposed or hazy.

A field, a desert or a forest has little contrast too, and must stay as it is. So the tests are strict: they
lie beyond the training images of towns, farms, forests, beaches and water.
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
_MIN_DARK_RANGE, _MIN_HAZY_RANGE = 15, 20
# The highlights of a dark image. Forest comes close to the second limit, but is green.
_DARK_HIGH, _DARK_NEUTRAL_HIGH, _NEUTRAL_RED_TO_GREEN = 66, 88, 0.95
# The shadows of a hazy image. Sand and bare fields are as bright, but yellow.
_BLUE_HAZE_LOW, _GREY_HAZE_LOW = 110, 128
_BLUE_OVER_RED, _BLUE_OVER_GREEN, _MAX_YELLOW = 8, 5, 8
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
        is_yellow = blue < max(red, green) - _MAX_YELLOW
        veiled = min(self.low) >= (_BLUE_HAZE_LOW if is_blue else _GREY_HAZE_LOW) and not is_yellow
        return "hazy" if veiled and spread >= _MIN_HAZY_RANGE else None

    @property
    def has_low_contrast(self) -> bool:
        """Whether it lacks shadows or highlights, and is not one flat colour."""
        spread = min(np.subtract(self.high, self.low))
        return bool((min(self.low) >= _SHADOW or max(self.high) <= _HIGHLIGHT) and spread >= _MIN_DARK_RANGE)


# Stands for a file whose sample was ended early, because it has both shadows and highlights.
_ORDINARY = Levels((0.0, 0.0, 0.0), (255.0, 255.0, 255.0))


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
            tables = usual_low + (values - low) * (_USUAL_HIGH - usual_low) / (high - low).clip(
                _MIN_DARK_RANGE
            )
        tables = np.rint(tables.clip(0, 255)).astype(np.uint8)
        return np.stack([table[band] for table, band in zip(tables, rgb, strict=True)])


def measure(patches: Iterable[NDArray[np.uint8]], *, stops_early: bool) -> Levels | None:
    """The levels of (3, N) samples, or None if they are too few."""
    seen = [np.empty((3, 0), np.uint8)]
    for patch in patches:
        seen.append(patch)
        levels = _levels(patch) if stops_early else None
        if levels and min(levels.low) < _SHADOW and max(levels.high) > _HIGHLIGHT:
            return _ORDINARY
    return _levels(np.concatenate(seen, axis=1))


def stretch_for(files: Sequence[Levels]) -> Stretch | None:
    """One stretch for the tiles of a scene, if a third have the same fault and it suits most."""
    faults: tuple[Fault, ...] = ("dark", "hazy")
    for fault in faults:
        faulty = [levels for levels in files if levels.fault == fault]
        if faulty and 3 * len(faulty) >= len(files):
            stretch = Stretch(fault, _widest(faulty))
            if 2 * sum(map(stretch.suits, files)) > len(files):
                return stretch
    return None


def forced_stretch(files: Sequence[Levels]) -> Stretch | None:
    """Of each band by itself, as for haze, which also removes a colour cast."""
    return Stretch("hazy", _widest(files)) if files else None


def _widest(files: Sequence[Levels]) -> Levels:
    low = np.min([levels.low for levels in files], axis=0)
    high = np.max([levels.high for levels in files], axis=0)
    return Levels(tuple(low.tolist()), tuple(high.tolist()))


def _levels(pixels: NDArray[np.uint8]) -> Levels | None:
    if pixels.shape[1] < _MIN_PIXELS:
        return None
    low, high = np.percentile(pixels, _PERCENTILES, axis=1).tolist()
    return Levels(tuple(low), tuple(high))
