"""From road probabilities to a raw skeleton."""

import math

import cv2
import numpy as np
from skimage.morphology import skeletonize

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Window
from mapgen.vectorize.arrays import Bytes, Flags, Indices
from mapgen.vectorize.graph import POINT, Graph

# Roads are several metres wide, so thinning loses nothing at this pixel size, and costs an eighth.
_PIXEL_M = 1.2
# Thinning shortens a road by half its width. Drawn on beyond the imagery, it still reaches the rim.
_BEYOND_M = 14.0
_MAX_HOLE_M2 = 60.0
# A faint road is the ground that comes close to the highest probability nearby.
_RIDGE_REACH_M = 3.6
_RIDGE_SHARE = 0.75


def trace_centrelines(
    road: Bytes, valid: Flags, window: Window, threshold: float, settings: VectorSettings
) -> Graph:
    """Points in the window's metres, on valid ground only."""
    faint = threshold * settings.faint_road_share
    if threshold >= 1 or road.max() <= faint * 255:
        return Graph.empty()
    factor = max(1, round(_PIXEL_M / window.grid.resolution_m))
    pixel_m = factor * window.grid.resolution_m
    margin = math.ceil(_BEYOND_M / pixel_m)
    ground = _shrink(valid.view(np.uint8) * np.uint8(255), factor) == 255
    if not ground.any():
        return Graph.empty()
    probability = cv2.GaussianBlur(_draw_on(_shrink(road, factor), ground, margin), (3, 3), 0)
    ground = np.pad(ground, margin)

    skeleton = _thin(_road_mask(probability, threshold, faint, pixel_m)) & ground
    pixels, width = np.flatnonzero(skeleton), skeleton.shape[1]
    row, col = np.divmod(pixels, width)
    points = np.zeros(len(pixels), POINT)
    west, _, _, north = window.bounds_m
    points["xy"] = west + (col - margin + 0.5) * pixel_m + 1j * (north - (row - margin + 0.5) * pixel_m)
    points["probability"] = probability.ravel()[pixels] / 255
    around = np.add.outer(np.arange(-1, 2) * width, np.arange(-1, 2)).ravel()
    points["rim"] = ~ground.ravel()[pixels[:, None] + around].all(axis=1)
    return Graph(points, _links(skeleton.ravel(), pixels, width)).compact()


def _shrink(array: Bytes, factor: int) -> Bytes:
    if factor == 1:
        return array
    height, width = (-(-side // factor) for side in array.shape)
    below, right = height * factor - array.shape[0], width * factor - array.shape[1]
    whole = cv2.copyMakeBorder(array, 0, below, 0, right, cv2.BORDER_REPLICATE)
    return np.asarray(cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def _draw_on(probability: Bytes, ground: Flags, margin: int) -> Bytes:
    """Give the blank ground near the imagery, and a margin around the array, the nearest probability."""
    if not ground.all():
        distance, nearest = cv2.distanceTransformWithLabels(
            (~ground).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        probability = probability[ground][nearest - 1] * (distance <= margin)
    return np.pad(probability, margin, mode="edge")


def _road_mask(probability: Bytes, threshold: float, faint: float, pixel_m: float) -> Bytes:
    reach = 2 * round(_RIDGE_REACH_M / pixel_m) + 1
    highest = cv2.dilate(probability, np.ones((reach, reach), np.uint8))
    needed = np.clip(np.arange(256) * _RIDGE_SHARE, faint * 255, threshold * 255).astype(np.uint8)
    mask = np.asarray(probability > cv2.LUT(highest, needed)).view(np.uint8)
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for index, contour in enumerate(contours):
        if hierarchy[0, index, 3] >= 0 and cv2.contourArea(contour) * pixel_m**2 < _MAX_HOLE_M2:
            cv2.fillPoly(mask, [contour], (1,))
    return mask


def _thin(mask: Bytes) -> Flags:
    return np.asarray(skeletonize(mask.view(np.bool_)))


def _links(on: Flags, pixels: Indices, width: int) -> Indices:
    """Join neighbouring pixels, and diagonal ones only where no corner pixel joins them already."""
    left, right, below = on[pixels - 1], on[pixels + 1], on[pixels + width]
    steps = {
        1: right,
        width: below,
        width - 1: on[pixels + width - 1] & ~left & ~below,
        width + 1: on[pixels + width + 1] & ~right & ~below,
    }
    pairs = [
        np.column_stack([np.flatnonzero(linked), np.searchsorted(pixels, pixels[linked] + step)])
        for step, linked in steps.items()
    ]
    return np.concatenate(pairs)
