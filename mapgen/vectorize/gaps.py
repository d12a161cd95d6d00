"""Carrying a road on where trees or shadows hide it altogether."""

import math
from collections.abc import Callable

import numpy as np
import shapely
from scipy.spatial import KDTree

from mapgen.config.mapping import VectorSettings
from mapgen.vectorize.arrays import (
    Flags,
    Floats,
    Geometries,
    Indices,
    Points,
    coordinates,
    lowest,
    sums,
    unit,
)
from mapgen.vectorize.graph import Graph

# A road's direction is taken a little way in from its end, where thinning has not bent it.
_HEADING_FROM_M, _HEADING_TO_M = 2.5, 18.0
_MAX_TURN = math.cos(math.radians(30))
# A dead end that faces the side of another road is often a real cul-de-sac, so it gets a shorter reach.
_SIDE_SHARE = 0.5
# Unless nothing else leads to it: every street is joined to the others somewhere.
_ISLAND_SHARE = 1.0
# A road that ends this near another one may turn further to reach it.
_CLOSE_M = 14.0
_MAX_CLOSE_TURN = math.cos(math.radians(60))
_REACH_PER_CLEAR_M = 1.0
# Ends this close are joined whichever way they point.
_TOUCHING_M = 4.0
# A bridge is no use between points that the network already joins by a way this short.
_MIN_DETOUR_M = 60.0

# Which of some lines, in metres, pass through a building.
Blocked = Callable[[Geometries], Flags]


def close_gaps(
    graph: Graph, held: Flags, clear: Flags, settings: VectorSettings, blocked: Blocked | None
) -> Graph:
    """Join dead ends that face each other, then those that stop just short of another road."""
    chains = graph.chains
    loose = (graph.degree[chains.nodes] == 1) & ~held[chains.nodes]
    if not loose.any() or not settings.max_gap_m:
        return graph
    xy = graph.xy[chains.path]
    near = chains.inward(np.minimum(_HEADING_FROM_M, chains.length_m[:, None] / 4))
    heading = unit(xy[near] - xy[chains.inward(_HEADING_TO_M)])[loose]
    ends = chains.ends[loose]
    # A short or faint piece, such as a driveway, says little about where a road leads.
    clear_m = (chains.length_m * chains.mean(clear))[chains.chain[ends]]
    reach_m = np.minimum(settings.max_gap_m, _REACH_PER_CLEAR_M * clear_m + _TOUCHING_M)

    facing = _facing_ends(graph, ends, heading, reach_m)
    left = ~np.isin(ends, facing) & ~graph.points["at_nodata"][chains.path[ends]]
    leads_out = sums(graph.component, chains.mean(held | graph.points["at_nodata"]), 0) > 0
    share = np.where(leads_out[graph.component[chains.chain[ends]]], _SIDE_SHARE, _ISLAND_SHARE)
    far_m = np.minimum(reach_m, settings.max_gap_m * share)
    sides = _facing_sides(graph, ends[left], heading[left], reach_m[left] * _SIDE_SHARE, far_m[left])
    bridges = np.unique(np.sort(chains.path[np.concatenate([facing, sides])], axis=1), axis=0)
    if blocked and len(bridges):
        bridges = bridges[~blocked(shapely.linestrings(graph.xy[bridges].real, graph.xy[bridges].imag))]
    return Graph(graph.points, np.concatenate([graph.links, bridges])) if len(bridges) else graph


def _facing_ends(graph: Graph, ends: Indices, heading: Points, reach_m: Floats) -> Indices:
    chains = graph.chains
    xy = graph.xy[chains.path[ends]]
    pairs = KDTree(coordinates(xy)).query_pairs(reach_m.max(), output_type="ndarray")
    pairs = pairs[np.lexsort(pairs.T)]
    one, other = pairs.T
    gap = xy[other] - xy[one]
    distance_m, way = np.abs(gap), unit(gap).conj()
    ahead = np.array([(heading[one] * way).real, -(heading[other] * way).real])
    fits = (ahead.min(axis=0) > _MAX_TURN) & (distance_m <= np.maximum(reach_m[one], reach_m[other]))
    fits &= ~graph.points["at_nodata"][chains.path[ends[pairs]]].any(axis=1)
    fits = (fits | (distance_m < _TOUCHING_M)) & _worth_joining(graph, ends[one], ends[other])
    pairs, cost = pairs[fits], (distance_m * (3 - ahead.sum(axis=0)))[fits]
    favourite = lowest(pairs.ravel(), np.repeat(cost, 2)) // 2
    return np.asarray(ends[pairs[np.bincount(favourite, minlength=len(pairs)) == 2]])


def _facing_sides(graph: Graph, ends: Indices, heading: Points, reach_m: Floats, far_m: Floats) -> Indices:
    """`far_m` is the reach towards another network, and `reach_m` that within an end's own."""
    if not len(ends):
        return np.empty((0, 2), np.intp)
    xy = graph.xy[graph.chains.path]
    tree = KDTree(coordinates(xy), balanced_tree=False, compact_nodes=False, leafsize=64)
    found = tree.query_ball_point(coordinates(xy[ends]), np.maximum(far_m, _TOUCHING_M), return_sorted=True)
    end, place = np.repeat(np.arange(len(ends)), [len(places) for places in found]), np.concatenate(found)
    gap = xy[place] - xy[ends[end]]
    ahead = (unit(gap) * heading[end].conj()).real
    network = graph.component[graph.chains.chain]
    fits = ahead > np.where(np.abs(gap) < _CLOSE_M, _MAX_CLOSE_TURN, _MAX_TURN)
    fits &= (np.abs(gap) <= reach_m[end]) | (network[ends[end]] != network[place])
    fits = (fits | (np.abs(gap) < _TOUCHING_M)) & _worth_joining(graph, ends[end], place)
    end, place, cost = end[fits], place[fits], (np.abs(gap) * (3 - 2 * ahead))[fits]
    best = lowest(end, cost)
    return np.column_stack([ends[end[best]], place[best]])


def _worth_joining(graph: Graph, one: Indices, other: Indices) -> Flags:
    """Whether two places are far apart along their own chain, and by way of a node that they share."""
    chains = graph.chains
    own, theirs = chains.chain[one], chains.chain[other]
    way_m = np.where(own == theirs, np.abs(chains.along_m[one] - chains.along_m[other]), np.inf)
    own_m = np.abs(chains.along_m[chains.ends[own]] - chains.along_m[one, None])
    theirs_m = np.abs(chains.along_m[chains.ends[theirs]] - chains.along_m[other, None])
    shared = chains.nodes[own][:, :, None] == chains.nodes[theirs][:, None, :]
    by_node_m = np.where(shared, own_m[:, :, None] + theirs_m[:, None, :], np.inf).min(axis=(1, 2))
    return np.asarray(np.minimum(way_m, by_node_m) > _MIN_DETOUR_M)
