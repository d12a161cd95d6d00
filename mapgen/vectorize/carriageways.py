"""Untangling the skeleton of wide roads: one line for an undivided road, and two for a divided one."""

import math

import numpy as np

from mapgen.vectorize.arrays import Flags, Indices, unit
from mapgen.vectorize.graph import Graph

# Two chains between the same nodes are one road if they are this short and, on average, this close.
_MAX_BRAID_M = 120.0
_MAX_BRAID_GAP_M = 8.0
# The longest chain that is taken for a rung across the median, and for a stretch where two sides merge.
_MAX_RUNG_M = 18.0
_MAX_PINCH_M = 45.0
# The direction of an arm is taken between these distances from its node.
_ARM_FROM_M, _ARM_TO_M = 9.0, 26.0
_MIN_ARM_M = 16.0
# This far from their node, carriageways are still close. Roads that cross at a sharp angle are not.
_FAR_M, _MAX_SPREAD_M = 60.0, 22.0
_PARALLEL = math.cos(math.radians(20))


def merge_braids(graph: Graph, held: Flags) -> Graph:
    """Where a road parts and soon meets itself again, draw it down the middle."""
    chains = graph.chains
    shorter, longer = chains.twins()
    free = chains.mean(held) == 0
    chosen = free[shorter] & free[longer] & (chains.length_m[longer] < _MAX_BRAID_M)
    points, doomed = graph.points.copy(), np.zeros(len(chains), np.bool_)
    for kept, twin in zip(shorter[chosen].tolist(), longer[chosen].tolist(), strict=True):
        own, other = (
            chains.path[chains.ends[chain, 0] : chains.ends[chain, 1] + 1] for chain in (kept, twin)
        )
        across = graph.xy[other] - graph.xy[own, None]
        gap = across[np.arange(len(own)), np.abs(across).argmin(axis=1)]
        is_close = (
            np.abs(gap).mean() < _MAX_BRAID_GAP_M and chains.length_m[twin] < 1.3 * chains.length_m[kept]
        )
        if is_close and not doomed[kept]:
            points["xy"][own] += gap / 2
            doomed[twin] = True
    return Graph(points, graph.links).without(doomed) if doomed.any() else graph


def part_carriageways(graph: Graph, held: Flags) -> Graph:
    """Remove the short chains that tie two parallel roads together and lead nowhere else.

    A street that crosses has an arm at an angle, so it stays.
    """
    chains = graph.chains
    forks = ((graph.degree[chains.nodes] == 3) & ~held[chains.nodes]).all(axis=1)
    ties = np.flatnonzero(forks & (chains.length_m < _MAX_PINCH_M) & (np.diff(chains.nodes)[:, 0] != 0))
    if not len(ties):
        return graph
    arms = _other_arms(graph, ties)
    near, far = (chains.inward(distance_m).ravel()[arms] for distance_m in (_ARM_FROM_M, _ARM_TO_M))
    xy = graph.xy[chains.path]
    heading = unit(xy[far] - xy[near])
    axis = np.sqrt(unit((heading**2).sum(axis=1)))[:, None]
    forward = (heading * axis.conj()).real
    fits = ((np.abs(forward) > _PARALLEL) & (chains.length_m[arms // 2] > _MIN_ARM_M)).all(axis=1)
    fits &= np.sign(forward).sum(axis=1) == 0
    is_pinch = forward[:, 0] * forward[:, 1] > 0
    across_m = (xy[chains.inward(_FAR_M).ravel()[arms]] * axis.conj()).imag
    stay_close = (np.abs(across_m[:, ::2] - across_m[:, 1::2]) < _MAX_SPREAD_M).all(axis=1)
    fits &= np.where(is_pinch, stay_close, chains.length_m[ties] < _MAX_RUNG_M)
    # Each carriageway goes on along the arm on its own side.
    side = (xy[near] * axis.conj()).imag.reshape(-1, 2, 2)
    by_side = np.take_along_axis(near.reshape(-1, 2, 2), side.argsort(axis=2), axis=2)

    keep, bridges = np.ones(len(graph.links), np.bool_), []
    changed = np.zeros(len(chains), np.bool_)
    for index in np.flatnonzero(fits).tolist():
        if changed[ties[index]] or changed[arms[index] // 2].any():
            continue
        changed[ties[index]] = changed[arms[index] // 2] = True
        keep[chains.of_link == ties[index]] = False
        if is_pinch[index]:
            for end, place in zip(chains.ends.ravel()[arms[index]], near[index], strict=True):
                keep[chains.link[min(end, place) + 1 : max(end, place) + 1]] = False
            bridges.append(chains.path[by_side[index].T])
    return Graph(graph.points, np.concatenate([graph.links[keep], *bridges])) if changed.any() else graph


def _other_arms(graph: Graph, ties: Indices) -> Indices:
    """(N, 4): the other chain ends at a tie's first node, then at its last. End e of chain c is 2c + e."""
    nodes = graph.chains.nodes.ravel()
    order = np.argsort(nodes, kind="stable")
    own = 2 * ties[:, None] + np.arange(2)
    at_node = order[np.searchsorted(nodes[order], nodes[own])[..., None] + np.arange(3)]
    return np.asarray(at_node[at_node != own[..., None]].reshape(-1, 4))
