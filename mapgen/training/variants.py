"""Fixed variants of a patch. A frozen encoder is too slow to see a newly augmented crop at each step."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapgen.training.arrays import Bytes, pad_to_stride
from mapgen.training.augment import relight

_STRIDE_PX = 16
_STRENGTH = 1.0


def orient(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """An (H, W, C) array, padded, in one of the eight orientations of a square. The first is its own."""
    turned = np.rot90(pad_to_stride(array, _STRIDE_PX), orientation % 4)
    return turned[:, ::-1] if orientation >= 4 else turned


def make_variant(pixels: Bytes, number: int) -> tuple[Bytes, int]:
    """The (H, W, 4) pixels of a variant, and its orientation. Variant 0 is the patch as it is."""
    if not number:
        return orient(pixels, 0), 0
    random = np.random.default_rng([int(content_key(pixels), 16), number])
    orientation = int(random.integers(1, 8))
    relit = np.dstack([relight(pixels[..., :3], _STRENGTH, random), pixels[..., 3]])
    return np.ascontiguousarray(orient(relit, orientation)), orientation


def content_key(pixels: Bytes) -> str:
    """The same pixels have the same features, whichever job they come from."""
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:24]
