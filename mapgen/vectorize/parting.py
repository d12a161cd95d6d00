"""Parting roofs that touch, without cutting a porch or a wing off its house."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.vectorize.arrays import Bytes, Flags, Floats, Indices, components, lowest
from mapgen.vectorize.thresholds import above

# An inside smaller than this is a flaw in the edge channel, not a roof of its own.
_MIN_INSIDE_M2 = 6.0
_EDGE_REACH_M = 2.4
# A part of this size belongs to its neighbour if their seam is more probably roof than edge. A part e times
# as large needs this much more probability, and a smaller one less. Fitted to labelled roofs.
_WING_M2, _WING_SLOPE = 50.0, 0.15
# Larger parts that are nearly of one size are row houses, however faint their seam.
_ROW_HOUSE_SHARE = 0.75
CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_SQUARE = np.ones((3, 3), np.uint8)


def part_roofs(
    mask: Bytes, building: Bytes, edge: Bytes, edge_threshold: float, resolution_m: float
) -> Bytes:
    """Grow the inside of each roof back over its edge, and leave a pixel free where two buildings meet."""
    inside = mask & ~above(edge, edge_threshold)
    count, seeds = cv2.connectedComponents(inside, connectivity=4)
    covered = np.flatnonzero(inside.view(np.bool_))
    owner = seeds.ravel()[covered].astype(np.intp)
    large = np.bincount(owner, minlength=count) >= _MIN_INSIDE_M2 / resolution_m**2
    # OpenCV dilates no 32-bit integers, and float32 counts exactly to 16 million.
    labels: NDArray[np.uint16 | np.float32] = np.zeros(mask.shape, np.uint16 if count < 2**16 else np.float32)
    labels.ravel()[covered] = np.where(large, np.arange(count), 0)[owner]
    for step in range(max(2, round(_EDGE_REACH_M / resolution_m))):
        free = mask & (labels == 0).view(np.uint8)
        cv2.copyTo(cv2.dilate(labels, _SQUARE if step % 2 else CROSS), free, labels)
    highest = cv2.dilate(labels, _SQUARE)
    seam = np.flatnonzero((highest > labels) & (labels > 0))
    # What no inside reached stays as it is: a shed that is all edge, or a narrow wing.
    parted = mask.copy()
    if len(seam):
        sides = np.column_stack([labels.ravel()[seam], highest.ravel()[seam]]).astype(np.intp)
        area_m2 = np.bincount(labels[mask.view(np.bool_)].astype(np.intp), minlength=count) * resolution_m**2
        roof_lead = building.ravel()[seam] / 255 - edge.ravel()[seam] / 255
        parted.ravel()[seam[_between_buildings(sides, roof_lead, area_m2)]] = 0
    return parted


def _between_buildings(sides: Indices, roof_lead: Floats, area_m2: NDArray[Any]) -> Flags:
    """Which seam pixels, each with the labels on its two `sides`, have a different building on each."""
    count = len(area_m2)
    keys, seam = np.unique(sides[:, 0] * count + sides[:, 1], return_inverse=True)
    pairs = np.column_stack(np.divmod(keys, count))
    smaller = pairs[np.arange(len(pairs)), area_m2[pairs].argmin(axis=1)]
    lead = np.bincount(seam, roof_lead) / np.bincount(seam)
    lead -= _WING_SLOPE * np.log(area_m2[smaller] / _WING_M2)
    lead[area_m2[smaller] > np.maximum(_WING_M2, _ROW_HOUSE_SHARE * area_m2[pairs].max(axis=1))] = 0
    # A part joins one neighbour only, so that a shed between two houses does not make them one.
    best = lowest(smaller, -lead)
    building = components(count, pairs[best[lead[best] > 0]])
    return np.asarray(building[sides[:, 0]] != building[sides[:, 1]])
