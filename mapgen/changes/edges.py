"""The edges of an image as vector fields, which can be compared between flights in different light."""

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.imagery.mosaic import Pixels
from mapgen.vectorize.arrays import Flags

# (H, W, C). A vector is about 1 long on a clear edge, and near 0 on flat or blank ground.
EdgeField = NDArray[np.float32]

# Blurred this much, imagery of 1 m has the same edges as imagery of 0.6 m. Colour is stored less sharply.
_BLUR_M, _COLOUR_BLUR_M = 0.6, 1.0
# Edges are weighed against those within this distance, so that shade and haze do not weaken them.
_CONTRAST_REACH_M = 6.0
# Gradients of the logarithm, for each metre. Fainter ones are noise.
_NOISE, _COLOUR_NOISE = 0.02, 0.004
_DARK_LEVEL = 16
_LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + _DARK_LEVEL)


def brightness_edges(pixels: Pixels) -> EdgeField:
    grey = cv2.cvtColor(cv2.merge(list(pixels.rgb)), cv2.COLOR_RGB2GRAY)
    return _gradients([_LOGARITHMS[grey]], pixels, _BLUR_M, _NOISE)


def colour_edges(pixels: Pixels) -> EdgeField:
    """Of ratios between the bands, which a shadow hardly changes."""
    red, green, blue = _LOGARITHMS[pixels.rgb]
    return _gradients([green - (red + blue) / 2, (red - blue) / 2], pixels, _COLOUR_BLUR_M, _COLOUR_NOISE)


def unsigned(edges: EdgeField) -> EdgeField:
    """Brightness edges with their angles doubled, so that it does not matter which side is the brighter."""
    dx, dy = cv2.split(edges)
    return np.asarray(cv2.merge([dx * dx - dy * dy, 2 * dx * dy]), np.float32)


def correlation(edges: EdgeField, other: EdgeField, where: Flags, *, reach_px: int) -> float:
    """How alike two fields are within a mask, from -1 to 1, at the best shift within reach."""
    chosen = edges * where[..., None]
    wide = np.pad(other, ((reach_px, reach_px), (reach_px, reach_px), (0, 0)))
    products = cv2.matchTemplate(wide, chosen, cv2.TM_CCORR)
    energy = cv2.matchTemplate(np.einsum("hwc,hwc->hw", wide, wide), where.astype(np.float32), cv2.TM_CCORR)
    return float((products / np.sqrt(np.maximum(energy, 1) * max(np.vdot(chosen, chosen), 1))).max())


def _gradients(planes: list[NDArray[np.float32]], pixels: Pixels, blur_m: float, noise: float) -> EdgeField:
    size_m = pixels.window.grid.resolution_m
    parts = [
        cv2.Scharr(smooth, cv2.CV_32F, *order, scale=1 / (32 * size_m))
        for smooth in (cv2.GaussianBlur(plane, (0, 0), blur_m / size_m) for plane in planes)
        for order in ((1, 0), (0, 1))
    ]
    inland = cv2.erode(pixels.valid.view(np.uint8), np.ones((7, 7), np.uint8))
    squared = np.sum([part * part for part in parts], axis=0) * inland
    side = 2 * round(_CONTRAST_REACH_M / size_m) + 1
    weight = inland / np.sqrt(squared + 0.5 * np.abs(cv2.blur(squared, (side, side))) + noise**2)
    return np.asarray(cv2.merge([part * weight for part in parts]), np.float32)
