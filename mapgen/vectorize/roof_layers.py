"""All that outlining needs to know of a pixel, in one stack of bytes that can be cut and pasted.

A direction is the complex number exp(4it) for an angle t from the columns towards the rows, so that walls at
right angles add up. Its length is its weight.
"""

import math
from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.vectorize.arrays import Bytes, Flags, Points, shrink
from mapgen.vectorize.thresholds import above

# The contrast is the length of the imagery's gradient, in grey levels a pixel, on and beside roofs.
BUILDING, EDGE, NEAR_NODATA, CONTRAST = range(4)
# Directions, as signed bytes: of the walls at the pixel, and of the roofs and streets around it.
WALLS, SURROUNDINGS = slice(4, 6), slice(6, 8)
LAYER_COUNT = 8

Field = NDArray[np.float32]  # (H, W, 2): the two parts of a direction

_WALL_BLUR_M = 1.5
_SURROUNDINGS_BLUR_M = 20.0
# Directions vary slowly, so they are averaged on blocks of this many pixels.
_WALL_BLOCK_PX, _SURROUNDINGS_BLOCK_PX = 2, 8
_STREET_PIXEL_PX = 4
_FAINT_ROAD = 0.1
# Grey levels a pixel. A stronger edge, such as that of a shadow, counts no more than this.
_FULL_CONTRAST = 10.0
# Beside the imagery's edges, which have a weight of 1.
_HEAD_WEIGHT = 0.5
_SURROUNDINGS_WEIGHT = 1.5
# The longest vector that the weights allow still fits a signed byte.
_BYTE_SCALE = 56
# Scharr's derivative, slightly blurred. It has far less bias towards the pixel axes than Sobel's.
_ALONG, _ACROSS = (np.convolve(taps, [1, 4, 1]) / 6 for taps in ([-0.5, 0, 0.5], [3 / 16, 10 / 16, 3 / 16]))
_NEAR = np.ones((5, 5), np.uint8)


def roof_layers(
    prediction: Mapping[str, Bytes], rgb: Bytes | None, valid: Flags, *, resolution_m: float, threshold: float
) -> Bytes:
    """(LAYER_COUNT, H, W). Directions come from the imagery's edges, and from the model's head if it has one.

    Without imagery, the edges of the building probability stand in.
    """
    layers = np.zeros((LAYER_COUNT, *valid.shape), np.uint8)
    layers[BUILDING], layers[EDGE] = prediction["building"], prediction["edge"]
    roof = above(layers[BUILDING], threshold)
    if not roof.any():
        return layers
    inland = np.asarray(cv2.erode(valid.view(np.uint8), _NEAR, borderValue=(0,)), np.uint8)
    layers[NEAR_NODATA] = 1 - inland

    grey = layers[BUILDING] if rgb is None else cv2.cvtColor(cv2.merge(list(rgb)), cv2.COLOR_RGB2GRAY)
    near_roof = np.asarray(cv2.dilate(roof, _NEAR), np.uint8) & inland
    walls = _edge_directions(grey, near_roof, _WALL_BLOCK_PX, contrast=layers[CONTRAST])
    if "direction" in prediction:
        head = shrink(cv2.merge(list(prediction["direction"])), _WALL_BLOCK_PX).astype(np.float32)
        near = shrink(near_roof * np.uint8(255), _WALL_BLOCK_PX) == 255
        walls += cv2.copyTo((head - 127.5) * (_HEAD_WEIGHT / 127.5), near.view(np.uint8))
    _store(_blur(walls, _WALL_BLUR_M / resolution_m / _WALL_BLOCK_PX), _WALL_BLOCK_PX, layers[WALLS])

    road, road_inland = (shrink(array, _STREET_PIXEL_PX) for array in (prediction["road"], inland * 255))
    on_street = above(road, _FAINT_ROAD) & (road_inland == 255).view(np.uint8)
    streets = _edge_directions(road, on_street, _SURROUNDINGS_BLOCK_PX // _STREET_PIXEL_PX)
    neighbours = shrink(walls, _SURROUNDINGS_BLOCK_PX // _WALL_BLOCK_PX)
    around = _blur(neighbours + streets, _SURROUNDINGS_BLUR_M / resolution_m / _SURROUNDINGS_BLOCK_PX)
    _store(_SURROUNDINGS_WEIGHT * around, _SURROUNDINGS_BLOCK_PX, layers[SURROUNDINGS])
    return layers


def read_directions(values: Bytes) -> Points:
    """Directions from the (2, N) bytes of WALLS or SURROUNDINGS, with y pointing north instead of down."""
    cos, sin = values.view(np.int8) / _BYTE_SCALE
    return np.asarray(cos - 1j * sin)


def _edge_directions(grey: Bytes, where: Bytes, block_px: int, *, contrast: Bytes | None = None) -> Field:
    """The mean direction of the gradient in each block, from the chosen pixels. It fills in `contrast`."""
    chosen = np.flatnonzero(where.view(np.bool_))
    dx, dy = (
        cv2.sepFilter2D(grey, cv2.CV_32F, *kernels).ravel()[chosen]
        for kernels in ((_ALONG, _ACROSS), (_ACROSS, _ALONG))
    )
    squared = dx * dx + dy * dy + 1e-6
    cos, sin = (dx * dx - dy * dy) / squared, 2 * dx * dy / squared  # of twice the angle
    length = np.sqrt(squared)
    if contrast is not None:
        contrast.ravel()[chosen] = length
    weight = np.minimum(length / _FULL_CONTRAST, 1) / block_px**2
    height, width = (-(-side // block_px) for side in grey.shape)
    row = chosen // grey.shape[1]
    block = row // block_px * width + (chosen - row * grey.shape[1]) // block_px
    field = np.empty((height * width, 2), np.float32)
    field[:, 0] = np.bincount(block, weight * (cos * cos - sin * sin), len(field))
    field[:, 1] = np.bincount(block, weight * 2 * cos * sin, len(field))
    return field.reshape(height, width, 2)


def _blur(field: Field, sigma: float) -> Field:
    size = 2 * math.ceil(2 * sigma) + 1
    return np.asarray(
        cv2.GaussianBlur(field, (size, size), sigma, borderType=cv2.BORDER_CONSTANT), np.float32
    )


def _store(field: Field, block_px: int, layers: Bytes) -> None:
    for part, layer in zip(cv2.split(field), layers, strict=True):
        signed = cv2.multiply(part, np.full((1, 1), _BYTE_SCALE, float), dtype=cv2.CV_8S).view(np.uint8)
        rows = cv2.merge([signed] * block_px).reshape(len(signed), -1)[:, : layer.shape[1]]
        for first in range(block_px):
            layer[first::block_px] = rows[: len(layer[first::block_px])]
