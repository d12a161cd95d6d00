"""From a graph's chains to smooth lines that meet squarely."""

import numpy as np
import shapely

from mapgen.vectorize.arrays import Flags, Geometries, coordinates, sums, unit
from mapgen.vectorize.graph import Graph

# Thinning bends every road towards the middle of a junction. Beyond this distance it runs true.
_JUNCTION_M = 7.0
_ARM_M = 22.0
_MAX_SHIFT_M = 5.0
# Keeps a node in place along any direction that its arms say nothing about.
_STAY = 0.05
_SMOOTHING_ROUNDS = 16
_TOLERANCE_M = 0.7


def centre_junctions(graph: Graph, chosen: Flags) -> Graph:
    """Move the junctions of the chosen chains to where their arms, drawn on straight, would meet."""
    chains, count = graph.chains, len(graph.points)
    xy = graph.xy[chains.path]
    inner, outer = xy[chains.inward(_JUNCTION_M)], xy[chains.inward(_ARM_M)]
    wanted = np.zeros(count, np.bool_)
    wanted[chains.nodes[chosen]] = True
    arms = (wanted & (graph.degree > 2) & ~graph.points["pinned"])[chains.nodes]
    nodes, node = np.unique(chains.nodes[arms], return_inverse=True)
    span = (outer - inner)[arms]
    normal, weight = 1j * unit(span), (np.abs(span) / (_ARM_M - _JUNCTION_M)) ** 2
    miss = ((inner[arms] - graph.xy[nodes][node]) * normal.conj()).real
    # Least squares in two unknowns: level * shift + skew * conj(shift) = pull.
    level = sums(node, weight, len(nodes)) / 2 + _STAY
    skew = sums(node, weight * normal**2, len(nodes)) / 2
    pull = sums(node, weight * miss * normal, len(nodes))
    shift = (level * pull - skew * pull.conj()) / (level**2 - np.abs(skew) ** 2)
    shortest_m = np.full(len(nodes), np.inf)
    np.minimum.at(shortest_m, node, np.broadcast_to(chains.length_m[:, None], arms.shape)[arms])
    points = graph.points.copy()
    points["xy"][nodes] += unit(shift) * np.minimum(np.abs(shift), np.minimum(_MAX_SHIFT_M, shortest_m / 3))
    return Graph(points, graph.links)


def draw_lines(graph: Graph, chosen: Flags) -> Geometries:
    """A LineString for each chosen chain. Its ends are exactly the positions of its nodes."""
    chains = graph.chains
    xy = graph.xy[chains.path]
    is_junction = ((graph.degree > 2) | graph.points["pinned"])[chains.nodes]
    # A loop that lost all its points would be no line.
    is_junction &= ((chains.nodes[:, 0] != chains.nodes[:, 1]) | (chains.length_m > 6 * _JUNCTION_M))[:, None]
    clear = np.where(is_junction, chains.inward(_JUNCTION_M), chains.ends)[chains.chain]
    place = np.arange(len(xy))
    is_end = np.zeros(len(xy), np.bool_)
    is_end[chains.ends] = True
    keep = chosen[chains.chain] & (is_end | ((place >= clear[:, 0]) & (place <= clear[:, 1])))
    xy, is_end, line = xy[keep], is_end[keep], (np.cumsum(chosen) - 1)[chains.chain[keep]]
    if not len(xy):
        return np.empty(0, np.object_)
    moves = ~is_end[1:-1] / 3
    for _ in range(_SMOOTHING_ROUNDS):
        xy[1:-1] += moves * (xy[:-2] + xy[2:] - 2 * xy[1:-1])
    lines = shapely.linestrings(coordinates(xy), indices=line)
    simple: Geometries = shapely.simplify(lines, _TOLERANCE_M, preserve_topology=False)
    # Simplifying may start a closed line at another point, away from its node.
    for index in np.flatnonzero(shapely.is_closed(lines)):
        points = shapely.get_coordinates(lines[index])
        half = len(points) // 2
        halves = [
            shapely.LineString(part).simplify(_TOLERANCE_M) for part in (points[: half + 1], points[half:])
        ]
        simple[index] = shapely.LineString([*halves[0].coords, *halves[1].coords[1:]])
    return simple
