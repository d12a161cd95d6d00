"""From a raw skeleton to a network: no spurs, no gaps, and one node for each crossing."""

import numpy as np

from mapgen.config.mapping import VectorSettings
from mapgen.vectorize.arrays import Flags, Indices, components, lowest, sums
from mapgen.vectorize.carriageways import merge_braids, part_carriageways
from mapgen.vectorize.gaps import Blocked, close_gaps
from mapgen.vectorize.graph import Graph

# Nobody drives round a loop this short: it is a car, a tree or a planter in the road.
_MIN_LOOP_M = 50.0
# Where a road leaves the imagery, a short piece may be all that is seen of it.
_NODATA_SPUR_SHARE = 0.15
_NODATA_ISLAND_SHARE = 0.3
_NODATA_FAINT_SPUR_SHARE = 0.45
# The network is sure of a road from this multiple of its threshold on.
_SURE_FACTOR = 1.8
_MAX_ROUNDS = 4


def repair_roads(
    graph: Graph,
    unfinished: Flags,
    threshold: float,
    settings: VectorSettings,
    *,
    blocked: Blocked | None = None,
) -> Graph:
    """Mend a graph. More roads may yet arrive at the `unfinished` points, so those are no dead ends.

    Points keep their numbers, and no points are added.
    """
    held = unfinished | graph.points["pinned"]
    clear = graph.points["probability"] > threshold
    graph = _drop_faint_stretches(_prune(graph, held, settings), clear, settings)
    graph = close_gaps(graph, held, clear, settings, blocked)
    graph = _prune(_trim_faint_ends(graph, held, clear), held, settings)
    # Pruning lays bare new dead ends, and joins short chains into ones that reach further.
    graph = close_gaps(graph, held, clear, settings, blocked)
    for _ in range(_MAX_ROUNDS):
        tangled, graph = graph, part_carriageways(merge_braids(graph, held), held)
        if graph is tangled:
            break
    graph = _merge_junctions(graph, held, settings)
    graph = _drop_faint_spurs(graph, held, threshold, settings)
    return _drop_islands(_prune(graph, held, settings), held, clear, settings)


def _dead_ends(graph: Graph, held: Flags) -> Flags:
    nodes = graph.chains.nodes
    return np.asarray((graph.degree[nodes] == 1) & ~held[nodes])


def _prune(graph: Graph, held: Flags, settings: VectorSettings) -> Graph:
    for _ in range(_MAX_ROUNDS):
        doomed = _spurs(graph, held, settings) | _small_loops(graph, held)
        if not doomed.any():
            break
        graph = graph.without(doomed)
    return graph


def _spurs(graph: Graph, held: Flags, settings: VectorSettings) -> Flags:
    chains, dead = graph.chains, _dead_ends(graph, held)
    at_nodata = (dead & graph.points["at_nodata"][chains.nodes]).any(axis=1)
    slack = chains.length_m / np.where(at_nodata, _NODATA_SPUR_SHARE, 1)
    root = np.where(dead[:, 0], chains.nodes[:, 1], chains.nodes[:, 0])
    arms = graph.degree[root] + graph.points["pinned"][root]
    spurs = np.flatnonzero(dead.any(axis=1) & (arms > 2) & (slack < settings.min_spur_m))
    # One at a time from each junction: of a fork at the end of a road, one prong is the road.
    doomed = np.zeros(len(chains), np.bool_)
    doomed[spurs[lowest(root[spurs], slack[spurs])]] = True
    return doomed


def _drop_faint_spurs(graph: Graph, held: Flags, threshold: float, settings: VectorSettings) -> Graph:
    """A dead end that the network doubts, such as a driveway, must be longer than one that it is sure of."""
    chains, dead = graph.chains, _dead_ends(graph, held)
    at_nodata = (dead & graph.points["at_nodata"][chains.nodes]).any(axis=1)
    certainty = np.minimum(chains.mean(graph.points["probability"]) / min(_SURE_FACTOR * threshold, 0.9), 1)
    needed_m = settings.min_spur_m * np.where(at_nodata, _NODATA_FAINT_SPUR_SHARE, 1)
    is_spur = dead.any(axis=1) & (graph.degree[chains.nodes] > 2).any(axis=1)
    return graph.without(is_spur & (certainty < 1) & (chains.length_m * certainty**2 < needed_m))


def _small_loops(graph: Graph, held: Flags) -> Flags:
    """Short chains back to their own node, and the longer of two short chains between the same nodes."""
    chains = graph.chains
    doomed = (np.diff(chains.nodes)[:, 0] == 0) & (chains.length_m < _MIN_LOOP_M)
    shorter, longer = chains.twins()
    doomed[longer[chains.length_m[shorter] + chains.length_m[longer] < _MIN_LOOP_M]] = True
    return np.asarray(doomed & (chains.mean(held & ~graph.points["pinned"]) == 0))


def _drop_faint_stretches(graph: Graph, clear: Flags, settings: VectorSettings) -> Graph:
    """Cut faint road that goes on for longer than a clump of trees would hide it."""
    dim = ~(clear[graph.links[:, 0]] | clear[graph.links[:, 1]])
    links = graph.links[dim]
    if not len(links):
        return graph
    stretch = components(len(clear), links)[links[:, 0]]
    length_m = sums(stretch, np.abs(graph.xy[links[:, 0]] - graph.xy[links[:, 1]]), 0)
    dim[dim] = length_m[stretch] > settings.max_faint_m
    return graph.keep(~dim)


def _trim_faint_ends(graph: Graph, held: Flags, clear: Flags) -> Graph:
    """Faint road that leads nowhere goes. Where it leads out of the imagery, it stays."""
    for _ in range(_MAX_ROUNDS):
        chains = graph.chains
        dead = _dead_ends(graph, held) & ~graph.points["at_nodata"][chains.nodes]
        firm = (clear | held)[chains.path]
        seen: Indices = np.cumsum(firm)
        seen_before: Indices = seen - firm
        first, last = chains.ends.T
        none_before = seen_before == seen_before[first][chains.chain]
        none_after = seen_before == seen[last][chains.chain]
        doomed = (none_before & dead[chains.chain, 0]) | (none_after & dead[chains.chain, 1])
        doomed &= chains.link >= 0
        if not doomed.any():
            break
        keep = np.ones(len(graph.links), np.bool_)
        keep[chains.link[doomed]] = False
        graph = graph.keep(keep)
    return graph


def _merge_junctions(graph: Graph, held: Flags, settings: VectorSettings) -> Graph:
    """Thinning makes two forks of a crossing. Draw such pairs together, the closest first."""
    for _ in range(_MAX_ROUNDS):
        chains = graph.chains
        short = ((graph.degree[chains.nodes] > 2) & ~held[chains.nodes]).all(axis=1)
        short &= (chains.length_m < settings.min_junction_spacing_m) & (np.diff(chains.nodes)[:, 0] != 0)
        candidates = np.flatnonzero(short)
        if not len(candidates):
            break
        twice = np.repeat(candidates, 2)
        favourite = twice[lowest(chains.nodes[candidates].ravel(), chains.length_m[twice])]
        chosen = np.bincount(favourite, minlength=len(chains)) == 2
        middle = chains.path[chains.ends.sum(axis=1) // 2]
        places = chosen[chains.chain]
        becomes = np.arange(len(graph.points))
        becomes[chains.path[places]] = middle[chains.chain[places]]
        graph = graph.merge(becomes)
    return graph


def _drop_islands(graph: Graph, held: Flags, clear: Flags, settings: VectorSettings) -> Graph:
    if not len(graph.links):
        return graph
    chains = graph.chains
    island = graph.component
    at_nodata = sums(island, chains.mean(graph.points["at_nodata"]), 0) > 0
    clear_m = sums(island, chains.length_m * chains.mean(clear), 0)
    short = clear_m < settings.min_island_m * np.where(at_nodata, _NODATA_ISLAND_SHARE, 1)
    return graph.without((short & (sums(island, chains.mean(held), 0) == 0))[island])
