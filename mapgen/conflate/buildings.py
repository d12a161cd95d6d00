"""Matching buildings by overlap, after removing the local offset between the two sets.

A roof is a building of the map, and an outline is one of the reference, which may lie metres off.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree
from shapely import Geometry

from mapgen.conflate.blocks import MAX_SHIFT_M, Block, Geometries
from mapgen.conflate.lines import Floats
from mapgen.conflate.matches import InBoth, Match, NotCompared, OnlyInMap

_NEIGHBOURS = 9
_NEIGHBOUR_RANGE_M = 80.0
_MIN_SHARE = 0.3  # of a roof under outlines, or of an outline under roofs

Indices = NDArray[np.intp]


def match_block_buildings(block: Block, *, min_missing_m2: float) -> Iterator[Match]:
    """Match the buildings that the block owns: first the map's, then those that only the reference has."""
    partner, confirmed = _pair(block)
    for index in np.flatnonzero(block.found.owned):
        feature, roof = block.found.features[index], block.found.metres[index]
        if partner[index] >= 0:
            yield InBoth(feature, block.reference.features[partner[index]])
        elif block.reference_ground is None or _is_mostly_on(roof, block.reference_ground):
            yield OnlyInMap(feature)
        else:
            yield NotCompared(feature)
    for index in np.flatnonzero(block.reference.owned & ~confirmed):
        feature, outline = block.reference.features[index], block.reference.metres[index]
        if (outline & block.interior).area >= max(outline.area / 2, min_missing_m2):
            measured = replace(feature, properties=feature.properties | {"area_m2": round(outline.area, 1)})
            yield block.only_in_reference(measured, outline)


def _is_mostly_on(polygon: Geometry, ground: Geometry) -> bool:
    return bool(ground.intersects(polygon) and (polygon & ground).area >= polygon.area / 2)


def _pair(block: Block) -> tuple[Indices, NDArray[np.bool_]]:
    """For each roof its outline or -1, and for each outline whether roofs confirm it."""
    roofs, outlines = block.found.metres, block.reference.metres
    partner, confirmed = np.full(len(roofs), -1, dtype=np.intp), np.zeros(len(outlines), dtype=bool)
    roof, outline = shapely.STRtree(outlines).query(roofs, "dwithin", distance=MAX_SHIFT_M * 1.5)
    if not len(roof):
        return partner, confirmed
    roof_m2, outline_m2 = shapely.area(roofs), shapely.area(outlines)
    # The edge of the imagery may have cut these, so their size and centre say little.
    cut_roof, cut_outline = (~shapely.contains(block.interior, shapes) for shapes in (roofs, outlines))
    offset = _centres(roofs)[roof] - _centres(outlines)[outline]
    ratio = np.minimum(roof_m2[roof], outline_m2[outline]) / np.maximum(roof_m2[roof], outline_m2[outline])

    # Remove the neighbourhood's median offset, or a house could be matched with its neighbour's outline.
    similar = (ratio > 0.6) & (np.abs(offset).max(axis=1) < MAX_SHIFT_M * 1.5) & ~cut_roof[roof]
    shifts = _local_shifts(_centres(outlines), outline[similar], offset[similar])
    shared_m2 = shapely.area(shapely.intersection(roofs[roof], _moved(outlines, shifts)[outline]))
    shared_m2[shared_m2 < 0.25 * np.minimum(roof_m2[roof], outline_m2[outline])] = 0
    covered = np.bincount(roof, shared_m2, len(roofs)) >= _MIN_SHARE * roof_m2
    confirmed |= np.bincount(outline, shared_m2, len(outlines)) >= _MIN_SHARE * outline_m2
    for pair in np.argsort(shared_m2, kind="stable"):  # the largest overlap is assigned last
        if covered[roof[pair]] and shared_m2[pair] > 0:
            partner[roof[pair]] = outline[pair]
            confirmed[outline[pair]] |= bool(cut_outline[outline[pair]])

    # Try each unmatched pair with its own offset, because a shed can be further off than it is wide.
    left = np.flatnonzero((partner[roof] < 0) & ~confirmed[outline])
    pulled = _moved(outlines[outline[left]], offset[left].clip(-MAX_SHIFT_M, MAX_SHIFT_M))
    shared_m2 = shapely.area(shapely.intersection(roofs[roof[left]], pulled))
    for place in np.argsort(-shared_m2, kind="stable"):
        ours, theirs = roof[left[place]], outline[left[place]]
        at_edge = cut_roof[ours] and cut_outline[theirs]
        whole_m2 = roof_m2[ours] if at_edge else max(roof_m2[ours], outline_m2[theirs])
        if partner[ours] < 0 and not confirmed[theirs] and shared_m2[place] >= _MIN_SHARE * whole_m2:
            partner[ours], confirmed[theirs] = theirs, True
    return partner, confirmed


def _local_shifts(centres: Floats, paired: Indices, offsets: Floats) -> Floats:
    """For each centre, the median offset of the nearest pairs of roof and outline that look alike."""
    if not len(paired):
        return np.zeros_like(centres)
    _, nearest = KDTree(centres[paired]).query(
        centres, k=_NEIGHBOURS, distance_upper_bound=_NEIGHBOUR_RANGE_M
    )
    nearby = np.vstack([offsets, [np.nan, np.nan]])[nearest]  # a missing neighbour has the next index
    nearby[nearest[:, 0] == len(paired)] = 0
    return np.asarray(np.nanmedian(nearby, axis=1).clip(-MAX_SHIFT_M, MAX_SHIFT_M))


def _centres(shapes: Geometries) -> Floats:
    return np.asarray(shapely.get_coordinates(shapely.centroid(shapes)))


def _moved(shapes: Geometries, shifts: Floats) -> Geometries:
    by_vertex = np.repeat(shifts, shapely.get_num_coordinates(shapes), axis=0)
    return np.asarray(shapely.transform(shapes, lambda xy: xy + by_vertex))
