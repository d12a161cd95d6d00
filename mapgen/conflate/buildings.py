"""Which buildings a reference has, although its outlines may lie metres from the roofs."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from mapgen.conflate.blocks import MAPPED, MAX_SHIFT_M, NEW, Block, Geometries
from mapgen.geo import Feature, Value

_VOTERS = 9
_VOTER_RANGE_M = 80.0
_MIN_SHARE = 0.3  # of a roof under outlines, or of an outline under roofs
_MIN_UNCONFIRMED_M2 = 10.0  # anything smaller is too small to be found

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]


def compare_buildings(block: Block) -> list[Feature]:
    """The block's own buildings with their status, then the reference's unconfirmed ones."""
    partner, confirmed = _match(block)
    results = []
    for index in np.flatnonzero(block.found.owned):
        feature = block.found.features[index]
        status: dict[str, Value] = {"osm_status": NEW, "osm_id": None}
        if partner[index] >= 0:
            osm_id = block.reference.features[partner[index]].properties.get("osm_id")
            status = {"osm_status": MAPPED, "osm_id": osm_id}
        results.append(Feature("building", feature.geometry, feature.properties | status))
    for index in np.flatnonzero(block.reference.owned & ~confirmed):
        outline = block.reference.metres[index]
        if (outline & block.inland).area >= max(outline.area / 2, _MIN_UNCONFIRMED_M2):
            details: dict[str, Value] = {"area_m2": round(outline.area, 1)}
            results.append(block.unconfirmed(block.reference.features[index], outline, details))
    return results


def _match(block: Block) -> tuple[Indices, NDArray[np.bool_]]:
    """For each roof its outline or -1, and for each outline whether roofs confirm it."""
    roofs, outlines = block.found.metres, block.reference.metres
    partner, confirmed = np.full(len(roofs), -1, dtype=np.intp), np.zeros(len(outlines), dtype=bool)
    roof, outline = shapely.STRtree(outlines).query(roofs, "dwithin", distance=MAX_SHIFT_M * 1.5)
    if not len(roof):
        return partner, confirmed
    roof_m2, outline_m2 = shapely.area(roofs), shapely.area(outlines)
    # The edge of the imagery may have cut these, so their size and centre say little.
    cut_roof, cut_outline = (~shapely.contains(block.inland, shapes) for shapes in (roofs, outlines))
    offset = _centres(roofs)[roof] - _centres(outlines)[outline]
    ratio = np.minimum(roof_m2[roof], outline_m2[outline]) / np.maximum(roof_m2[roof], outline_m2[outline])

    # Take out the shift that the neighbourhood agrees on, so that a house does not borrow the next outline.
    votes = (ratio > 0.6) & (np.abs(offset).max(axis=1) < MAX_SHIFT_M * 1.5) & ~cut_roof[roof]
    shifts = _local_shifts(_centres(outlines), outline[votes], offset[votes])
    shared_m2 = shapely.area(shapely.intersection(roofs[roof], _moved(outlines, shifts)[outline]))
    shared_m2[shared_m2 < 0.25 * np.minimum(roof_m2[roof], outline_m2[outline])] = 0
    covered = np.bincount(roof, shared_m2, len(roofs)) >= _MIN_SHARE * roof_m2
    confirmed |= np.bincount(outline, shared_m2, len(outlines)) >= _MIN_SHARE * outline_m2
    for pair in np.argsort(shared_m2, kind="stable"):  # the largest overlap comes last, and stays
        if covered[roof[pair]] and shared_m2[pair] > 0:
            partner[roof[pair]] = outline[pair]
            confirmed[outline[pair]] |= bool(cut_outline[outline[pair]])

    # What is left on both sides may move on its own: a shed can be further off than it is wide.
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


def _local_shifts(centres: Floats, voters: Indices, offsets: Floats) -> Floats:
    """For each centre, the median offset of the nearest pairs of roof and outline that look alike."""
    if not len(voters):
        return np.zeros_like(centres)
    _, nearest = KDTree(centres[voters]).query(centres, k=_VOTERS, distance_upper_bound=_VOTER_RANGE_M)
    ballots = np.vstack([offsets, [np.nan, np.nan]])[nearest]  # a missing neighbour has the next index
    ballots[nearest[:, 0] == len(voters)] = 0
    return np.asarray(np.nanmedian(ballots, axis=1).clip(-MAX_SHIFT_M, MAX_SHIFT_M))


def _centres(shapes: Geometries) -> Floats:
    return np.asarray(shapely.get_coordinates(shapely.centroid(shapes)))


def _moved(shapes: Geometries, shifts: Floats) -> Geometries:
    by_vertex = np.repeat(shifts, shapely.get_num_coordinates(shapes), axis=0)
    return np.asarray(shapely.transform(shapes, lambda xy: xy + by_vertex))
