"""Counting the building outlines that need no redrawing."""

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.metrics.buildings import Polygons, lie_on, match_polygons
from mapgen.metrics.scores import BuildingTally

_MIN_AREA_M2 = 40.0
_MIN_IOU = 0.7
# A reference is often offset from the imagery as a whole. That is no fault of an outline.
_MAX_SHIFT_M = 2.0
_MIN_PAIRS_FOR_SHIFT = 3
_EDGE_CLEARANCE_M = 1.0
_MAX_ROTATION = np.radians(5)
_WALL_TOLERANCE = np.radians(6)
# The share of its perimeter that must follow two axes for an outline to count as right-angled.
_REFERENCE_SQUARENESS, _FOUND_SQUARENESS = 0.9, 0.8
_MAX_COMPACTNESS_GAP = 0.1


def tally_clean_outlines(
    tally: BuildingTally,
    found: Polygons,
    reference: Polygons,
    *,
    image_of_found: NDArray[np.integer],
    ground: Geometry,
    owned: Geometry,
) -> None:
    """Count the buildings on the owned ground that are large enough, and that the imagery does not cut."""
    interior = ground.buffer(-_EDGE_CLEARANCE_M)
    shapely.prepare(interior)
    found_counts, reference_counts = (
        (shapely.area(side) >= _MIN_AREA_M2) & shapely.contains(interior, side) & lie_on(side, owned)
        for side in (found, reference)
    )
    ours, theirs, _ = match_polygons(found, reference)
    clean = is_clean(found[ours], _aligned(reference[theirs], found[ours], image_of_found[ours]))
    tally.whole_found += int(found_counts.sum())
    tally.whole_reference += int(reference_counts.sum())
    tally.clean_found += int(found_counts[ours[clean]].sum())
    tally.clean_reference += int(reference_counts[theirs[clean]].sum())


def is_clean(found: Polygons, reference: Polygons) -> NDArray[np.bool_]:
    """Whether each outline has its partner's place, its form, and not many more corners."""
    shared_m2 = shapely.area(shapely.intersection(found, reference))
    overlaps = shared_m2 >= _MIN_IOU * (shapely.area(found) + shapely.area(reference) - shared_m2)
    corners, reference_corners = (shapely.get_num_coordinates(side) - 1 for side in (found, reference))
    (axis, squareness), (reference_axis, reference_squareness) = _main_axes(found), _main_axes(reference)
    same_form = np.where(
        reference_squareness >= _REFERENCE_SQUARENESS,
        (squareness >= _FOUND_SQUARENESS) & (_angle_between(axis, reference_axis) <= _MAX_ROTATION),
        np.abs(_compactness(found) - _compactness(reference)) <= _MAX_COMPACTNESS_GAP,
    )
    return np.asarray(overlaps & same_form & (corners <= 2 * reference_corners + 4))


def _aligned(reference: Polygons, found: Polygons, image: NDArray[np.integer]) -> Polygons:
    """The reference, moved in each image by the median offset of its partners."""
    found_xy, reference_xy = (shapely.get_coordinates(shapely.centroid(side)) for side in (found, reference))
    shifts_m = np.zeros_like(found_xy)
    for number in np.flatnonzero(np.bincount(image) >= _MIN_PAIRS_FOR_SHIFT):
        shifts_m[image == number] = np.median((found_xy - reference_xy)[image == number], axis=0)
    of_vertex = np.repeat(shifts_m, shapely.get_num_coordinates(reference), axis=0)
    return np.asarray(
        shapely.transform(reference, lambda xy: xy + of_vertex.clip(-_MAX_SHIFT_M, _MAX_SHIFT_M))
    )


def _main_axes(polygons: Polygons) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The angle of each shell's two main axes, and the share of its perimeter that follows them."""
    xy, owner = shapely.get_coordinates(shapely.get_exterior_ring(polygons), return_index=True)
    dx, dy = np.diff(xy, axis=0).T
    length_m, angle = np.hypot(dx, dy) * (owner[1:] == owner[:-1]), np.arctan2(dy, dx)

    def total(values: NDArray[np.float64] | NDArray[np.bool_] | float) -> NDArray[np.float64]:
        return np.asarray(np.bincount(owner[1:], length_m * values, len(polygons)), np.float64)

    axis = np.arctan2(total(np.sin(4 * angle)), total(np.cos(4 * angle))) / 4
    return axis, total(_angle_between(angle, axis[owner[1:]]) < _WALL_TOLERANCE) / total(1.0)


def _angle_between(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    """In radians, with directions at right angles counted as the same."""
    turn = (one - other) % (np.pi / 2)
    return np.asarray(np.minimum(turn, np.pi / 2 - turn))


def _compactness(polygons: Polygons) -> NDArray[np.float64]:
    """The Polsby-Popper score, which is 1 for a circle."""
    return np.asarray(4 * np.pi * shapely.area(polygons) / shapely.length(polygons) ** 2)
