"""Random changes of view and light, so that a model carries over to other flights."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mapgen.training.arrays import Bytes

# Crops may hang over the side of a patch, so that the model learns what the end of the imagery looks like.
_OVERHANG_PX = 10


def random_affine(
    shape: tuple[int, int],
    crop_px: int,
    strength: float,
    random: Generator,
    *,
    around: NDArray[np.intp] | None = None,
) -> NDArray[np.float64]:
    """The affine map from a crop's pixels to a patch's: a turn, a mirror, a scale and a place.

    With `around`, a row and a column of the patch, the place is near that pixel.
    """
    angle, scale = random.integers(4) * math.pi / 2, 1.0
    # The other crops keep their pixels as sharp as those that the model will be given.
    resampled = random.random() < 0.75 * strength
    if resampled:
        angle += random.uniform(-math.pi / 4, math.pi / 4)
        scale = math.exp(random.uniform(-0.3, 0.3) * strength)
    cos, sin = math.cos(angle) * scale, math.sin(angle) * scale
    linear = np.array([[cos, -sin], [sin, cos]]) * (random.choice((-1, 1)), 1)
    size = np.array(shape[::-1])
    slack = np.maximum((size - crop_px * scale) / 2 + _OVERHANG_PX, 0)
    if around is None:
        from_middle = random.uniform(-slack, slack)
    else:
        jitter = random.uniform(-1, 1, 2) * crop_px * scale / 3
        from_middle = np.clip(around[::-1] + jitter - (size - 1) / 2, -slack, slack)
    centre = (size - 1) / 2 + from_middle
    offset = centre - linear @ np.full(2, (crop_px - 1) / 2)
    return np.column_stack([linear, offset if resampled else offset.round()])


def aligned_affine(
    shape: tuple[int, int], crop_px: int, stride_px: int, random: Generator, *, around: NDArray[np.intp]
) -> NDArray[np.float64]:
    """A crop near a row and a column that only moves, by whole strides, so that a U-Net's answer stays."""
    corner = around - crop_px / 2 + random.uniform(-1, 1, 2) * crop_px / 6
    corner = np.clip(corner, 0, np.maximum(np.array(shape) - crop_px, 0))
    return np.column_stack([np.eye(2), (corner[::-1] / stride_px).round() * stride_px])


def warp(array: Bytes, affine: NDArray[np.float64], crop_px: int) -> Bytes:
    """A square crop of an (H, W, C) array. What lies outside the array is zero."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    # OpenCV warps at most four channels at a time.
    groups = [np.ascontiguousarray(array[..., first : first + 4]) for first in range(0, array.shape[2], 4)]
    return np.dstack([cv2.warpAffine(group, affine, (crop_px, crop_px), flags=flags) for group in groups])


def relight(rgb: Bytes, strength: float, random: Generator) -> Bytes:
    """Another exposure, colour cast, haze, sharpness, resolution and shade."""

    def factor(spread: float, size: int | None = None) -> NDArray[np.float32]:
        return np.exp(random.normal(0, spread * strength, size), dtype=np.float32)

    def sometimes(chance: float) -> bool:
        return random.random() < chance * strength

    image = np.asarray(rgb, np.float32) / np.float32(255)
    if sometimes(0.2):
        shade = np.ones(rgb.shape[:2], np.float32)
        corners = random.integers(0, len(rgb), 2) + random.integers(-40, 40, (4, 2))
        cv2.fillConvexPoly(shade, cv2.convexHull(corners.astype(np.int32)), (random.uniform(0.45, 0.8),))
        image *= cv2.blur(shade, (3, 3))[..., None]
    if sometimes(0.4):
        blurred = cv2.GaussianBlur(image, (0, 0), random.uniform(0.5, 1.1))
        image += (blurred - image) * (1 if random.random() < 0.7 else -0.7)
    if sometimes(0.25):
        image = _coarser(image, random.uniform(1.4, 1.9))
    saturation = factor(0.3)
    exposure = factor(0.15) * (random.uniform(0.5, 0.8) if sometimes(0.1) else 1)
    mix = (saturation * np.eye(3) + (1 - saturation) / 3) * (factor(0.06, 3) * exposure)[:, None]
    contrast = factor(0.25)
    haze = random.uniform(0, 0.35) if sometimes(0.25) else 0.0
    offset = (1 - haze) * (1 - contrast) * image.mean() + haze * 0.75 * factor(0.06, 3)
    mixed = cv2.transform(image, np.column_stack([mix * contrast * (1 - haze), offset]))
    if sometimes(0.2):
        mixed = mixed + random.standard_normal(mixed.shape, np.float32) * random.uniform(0, 0.03)
    return np.asarray(np.clip(mixed, 0, 1) ** factor(0.15) * 255 + 0.5, np.uint8)


def _coarser(image: NDArray[np.float32], factor: float) -> NDArray[np.float32]:
    """As imagery with larger pixels looks on the model's grid, such as NAIP at 1 m on 0.6 m."""
    height, width, _ = image.shape
    small = cv2.resize(image, (round(width / factor), round(height / factor)), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(small, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)
