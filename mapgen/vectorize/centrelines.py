"""From road probabilities to a raw skeleton."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Window
from mapgen.vectorize.arrays import Bytes, Flags, Floats, Indices, Points, shrink
from mapgen.vectorize.edge_extension import extend_to_imagery_edge
from mapgen.vectorize.graph import POINT, Graph
from mapgen.vectorize.thresholds import above

# Roads are several metres wide, so thinning loses nothing at this pixel size, and costs an eighth.
_PIXEL_M = 1.2
# Thinning shortens a road by half its width. Padded this far beyond the imagery, it reaches the edge.
_BEYOND_M = 14.0
_MAX_HOLE_M2 = 60.0
# A pixel is on a ridge or in a valley by the probabilities this far to either side of it.
_RIDGE_REACH_M = 6.0
_RIDGE_SHARE = 0.7
_CREST_BLUR_M = 2.4
_VALLEY_SHARE = 0.85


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
    ground = shrink(valid.view(np.uint8) * np.uint8(255), factor) == 255
    if not ground.any():
        return Graph.empty()
    padded = _pad_nearest(shrink(road, factor), ground, margin)
    probability = np.asarray(cv2.GaussianBlur(padded, (3, 3), 0), np.uint8)
    ground = np.pad(ground, margin)

    skeleton = _thin(_road_mask(probability, threshold, faint, pixel_m)) & ground
    pixels, width = np.flatnonzero(skeleton), skeleton.shape[1]
    row, col = np.divmod(pixels, width)
    points = np.zeros(len(pixels), POINT)
    west, _, _, north = window.bounds_m
    blurred = cv2.GaussianBlur(probability.astype(np.float32), (0, 0), _CREST_BLUR_M / pixel_m).ravel()
    x = col + _nudge(blurred, ground.ravel(), pixels, 1) - margin + 0.5
    y = row + _nudge(blurred, ground.ravel(), pixels, width) - margin + 0.5
    points["xy"] = west + x * pixel_m + 1j * (north - y * pixel_m)
    points["probability"] = probability.ravel()[pixels] / 255
    around = np.add.outer(np.arange(-1, 2) * width, np.arange(-1, 2)).ravel()
    points["at_nodata"] = ~ground.ravel()[pixels[:, None] + around].all(axis=1)

    def on_ground(xy: Points) -> Flags:
        rows = ((north - xy.imag) / pixel_m + margin).astype(np.intp).clip(0, len(ground) - 1)
        cols = ((xy.real - west) / pixel_m + margin).astype(np.intp).clip(0, width - 1)
        return np.asarray(ground[rows, cols])

    return extend_to_imagery_edge(Graph(points, _links(skeleton.ravel(), pixels, width)).compact(), on_ground)


def _pad_nearest(probability: Bytes, ground: Flags, margin: int) -> Bytes:
    """Give the blank ground near the imagery, and a margin around the array, the nearest probability."""
    if not ground.all():
        distance, nearest = cv2.distanceTransformWithLabels(
            (~ground).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        probability = probability[ground][np.asarray(nearest, np.int32) - 1] * (distance <= margin)
    return np.pad(probability, margin, mode="edge")


def _road_mask(probability: Bytes, threshold: float, faint: float, pixel_m: float) -> Bytes:
    """Clear road and faint ridges, less the valleys that part one carriageway from the next."""
    reach, (height, width) = round(_RIDGE_REACH_M / pixel_m), probability.shape
    padded = np.pad(probability, reach, mode="edge")
    slant = round(reach / math.sqrt(2))
    lower_sides, higher_sides = np.full_like(probability, 255), np.zeros_like(probability)
    for down, across in ((0, reach), (reach, 0), (slant, slant), (slant, -slant)):
        one, other = (
            padded[reach + sign * down :, reach + sign * across :][:height, :width] for sign in (1, -1)
        )
        np.minimum(lower_sides, np.maximum(one, other), out=lower_sides)
        np.maximum(higher_sides, np.minimum(one, other), out=higher_sides)
    ridge = cv2.convertScaleAbs(probability, alpha=_RIDGE_SHARE) > lower_sides
    valley = cv2.convertScaleAbs(higher_sides, alpha=_VALLEY_SHARE) > probability
    mask: Bytes = above(probability, faint) & ridge | above(probability, threshold) & ~valley
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for index, contour in enumerate(contours):
        if hierarchy[0, index, 3] >= 0 and cv2.contourArea(contour) * pixel_m**2 < _MAX_HOLE_M2:
            cv2.fillPoly(mask, [contour], (1,))
    return mask


def _thin(mask: Bytes) -> Flags:
    return np.asarray(skeletonize(mask.view(np.bool_)))


def _nudge(blurred: NDArray[Any], ground: Flags, pixels: Indices, step: int) -> Floats:
    """Within its pixel and along one axis, move each point to the road's crest, or out to the nodata."""
    before, here, after = blurred[pixels - step], blurred[pixels], blurred[pixels + step]
    to_crest = (after - before) / (2 * np.maximum(2 * here - before - after, 2))
    to_nodata = ground[pixels - step].astype(np.float64) - ground[pixels + step]
    return np.asarray(np.where(to_nodata == 0, to_crest, to_nodata).clip(-0.49, 0.49))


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
