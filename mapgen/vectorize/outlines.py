"""From probabilities to one outline per roof, placed to a fraction of a pixel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.config.mapping import VectorSettings
from mapgen.vectorize.arrays import Bytes, Flags, Floats, Indices, Points, ring_neighbours, unit
from mapgen.vectorize.parting import CROSS, part_roofs
from mapgen.vectorize.roof_layers import (
    BUILDING,
    CONTRAST,
    EDGE,
    NEAR_NODATA,
    SURROUNDINGS,
    WALLS,
    read_directions,
)
from mapgen.vectorize.thresholds import ThresholdsLike, above

# Roofs that touch are parted by one pixel. Each takes back a little of it, and leaves room for squaring.
_SHARED_WALL_PX = 0.6
# Tolerances grow with the side of a roof, from this size on.
_HOUSE_M = 20.0
_MAX_SCALE = 2.0
# A hole whose mean probability is above this share of the threshold is a doubtful patch of roof.
_COURTYARD_SHARE = 0.4
# A wall stands where the probability falls to this share of its roof's mean. The model's threshold is set to
# find doubtful roofs, and would add a rim of shadow and paving to every sure one.
_WALL_SHARE = 0.65


@dataclass(frozen=True)
class Outlines:
    """Rings in metres east and north of the array's corner. Each building's shell precedes its courtyards."""

    points_m: Points
    ring: Indices  # of each point
    walls: Points  # of each point, as in `roof_layers`
    surroundings: Points
    near_nodata: Flags
    building: Indices  # of each ring
    scale: Floats  # of each ring: 1 for a house, and more for a large roof, whose outline is rougher
    confidence: Floats  # of each building
    pixel: Indices  # (row, column) of one pixel of each building
    contrast: Bytes  # of each pixel of the array
    resolution_m: float

    @cached_property
    def heading(self) -> Points:
        """The way that the outline runs at each point, with the steps of the pixels averaged out."""
        before, after = ring_neighbours(self.ring)
        return unit(self.points_m[after[after]] - self.points_m[before[before]])


@dataclass(frozen=True)
class _Roofs:
    """The connected parts of a mask. Label 0 is the ground."""

    mask: Bytes
    labels: NDArray[Any]
    covered: Indices  # the pixels of all roofs, in the flattened mask
    owner: Indices  # the label of each of those
    area_px: Indices  # by label

    @classmethod
    def of(cls, mask: Bytes) -> "_Roofs":
        count, labels = cv2.connectedComponents(mask, connectivity=8)
        covered = np.flatnonzero(mask.view(np.bool_))
        owner = labels.ravel()[covered].astype(np.intp)
        return cls(mask, labels, covered, owner, np.bincount(owner, minlength=count))

    def mean(self, values: Bytes) -> Floats:
        total = np.bincount(self.owner, values.ravel()[self.covered], len(self.area_px))
        return np.asarray(total / np.maximum(self.area_px, 1))


def trace_outlines(
    layers: Bytes, resolution_m: float, thresholds: ThresholdsLike, settings: VectorSettings
) -> Outlines | None:
    building, edge = np.pad(layers[BUILDING], 1), np.pad(layers[EDGE], 1)
    mask = above(building, thresholds.building)
    if not mask.any():
        return None
    rough = _Roofs.of(part_roofs(mask, building, edge, thresholds.edge, resolution_m))
    level = np.maximum(_WALL_SHARE * rough.mean(building), thresholds.building * 255).astype(np.uint8)
    levels = np.zeros_like(building)
    levels.ravel()[rough.covered] = level[rough.owner]
    roofs = _Roofs.of(rough.mask & (building > levels))
    area_px, confidence = roofs.area_px, roofs.mean(building) / 255
    wanted = area_px >= max(4, settings.min_building_m2 / resolution_m**2)
    margin = settings.min_building_margin * (thresholds.usual_building - thresholds.building)
    wanted &= confidence >= thresholds.building + margin
    if not wanted.any():
        return None

    contours, hierarchy = cv2.findContours(roofs.mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    starts = np.array([contour[0, 0] for contour in contours])
    label, is_hole = roofs.labels[starts[:, 1], starts[:, 0]], hierarchy[0, :, 3] >= 0
    keep = wanted[label]
    for hole in np.flatnonzero(is_hole & keep).tolist():
        # The contour runs through the pixels around the hole, half a pixel outside it.
        hole_px = cv2.contourArea(contours[hole]) - len(contours[hole]) / 2 + 1
        keep[hole] = hole_px * resolution_m**2 >= settings.min_courtyard_m2
        keep[hole] = keep[hole] and _is_open(building, contours[hole], thresholds.building)
    order = np.lexsort((is_hole, label))
    order = order[keep[order]]
    pixels = np.concatenate([contours[index] for index in order])[:, 0].astype(np.intp)
    ring = np.repeat(np.arange(len(order)), [len(contours[index]) for index in order])
    shells = order[~is_hole[order]]
    points = _on_the_level(pixels, ring, building, levels) - (0.5 + 0.5j)
    along = layers[:, pixels[:, 1] - 1, pixels[:, 0] - 1]
    return Outlines(
        points_m=points.conj() * resolution_m,
        ring=ring,
        walls=read_directions(along[WALLS]),
        surroundings=read_directions(along[SURROUNDINGS]),
        near_nodata=along[NEAR_NODATA] > 0,
        scale=(np.sqrt(area_px[label[order]]) * resolution_m / _HOUSE_M).clip(1, _MAX_SCALE),
        building=np.cumsum(~is_hole[order]) - 1,
        confidence=confidence[label[shells]],
        pixel=starts[shells, ::-1].astype(np.intp) - 1,
        contrast=layers[CONTRAST],
        resolution_m=resolution_m,
    )


def _is_open(building: Bytes, hole: NDArray[Any], threshold: float) -> bool:
    """Whether the network is sure that a hole is no roof. A building that stands in it counts as open too."""
    left, top, width, height = cv2.boundingRect(hole)
    inside = cv2.fillPoly(np.zeros((height, width), np.uint8), [hole], (1,), offset=(-left, -top))
    values = building[top : top + height, left : left + width][cv2.erode(inside, CROSS, borderValue=(0,)) > 0]
    is_roof = values > int(threshold * 255)
    return bool(is_roof.any() or values.sum() < _COURTYARD_SHARE * threshold * 255 * len(values))


def _on_the_level(pixels: Indices, ring: Indices, building: Bytes, levels: Bytes) -> Points:
    """Move each boundary pixel outward, to where the probability crosses the level of its roof."""
    points = pixels[:, 0] + 1j * pixels[:, 1]
    before, after = ring_neighbours(ring)
    outward = (points[after] - points[before]) * 1j
    sideways = np.abs(outward.real) > np.abs(outward.imag)
    step = np.where(sideways, np.sign(outward.real), 1j * np.sign(outward.imag))
    width, flat = building.shape[1], building.ravel()
    here = pixels[:, 1] * width + pixels[:, 0]
    inner = flat[here].astype(np.float64)
    outer = flat[here + (step.imag * width + step.real).astype(np.intp)]
    level = levels.ravel()[here] + 0.5
    reach = np.where(outer < level, (inner - level) / np.maximum(inner - outer, 1), _SHARED_WALL_PX)
    reach[outer == 0] = 0.5  # the imagery ends
    return np.asarray(points + step * reach)
