"""From a graph's chains to smooth lines that meet squarely."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from mapgen.vectorize.arrays import Flags, Geometries, Indices, Points, coordinates, group_starts, sums, unit
from mapgen.vectorize.graph import Graph

# Thinning bends every road towards the middle of a junction. Beyond this distance it runs true.
_JUNCTION_M = 7.0
_ARM_M = 22.0
_MAX_SHIFT_M = 5.0
# Keeps a node in place along any direction that its arms say nothing about.
_STAY = 0.05
_STEP_M = 2.0
_STIFFNESS = 300.0
# Radians a metre. A line that bends faster is turning a corner, and is made less stiff there.
_GENTLE_BEND = 0.01
_SMOOTHING_ROUNDS = 4
_TOLERANCE_M = 0.5
# A line that stays this near the straight one between its ends is drawn straight.
_STRAIGHT_M = 1.3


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
    xy, line = xy[keep], (np.cumsum(chosen) - 1)[chains.chain[keep]]
    if not len(xy):
        return np.empty(0, np.object_)
    probability = graph.points["probability"][chains.path[keep]]
    lines = _smooth_lines(xy, probability, line)
    simple: Geometries = shapely.simplify(lines, _TOLERANCE_M, preserve_topology=False)
    straight = shapely.simplify(simple, _STRAIGHT_M, preserve_topology=False)
    simple = np.where(shapely.get_num_coordinates(straight) == 2, straight, simple)
    # Simplifying may start a closed line at another point, away from its node.
    for index in np.flatnonzero(shapely.is_closed(lines)):
        points = shapely.get_coordinates(lines[index])
        half = len(points) // 2
        halves = [
            shapely.LineString(part).simplify(_TOLERANCE_M) for part in (points[: half + 1], points[half:])
        ]
        simple[index] = shapely.LineString([*halves[0].coords, *halves[1].coords[1:]])
    return simple


def _smooth_lines(xy: Points, probability: NDArray[np.float32], line: Indices) -> Geometries:
    """A Whittaker smoother on evenly spaced points, which trusts faint road less and keeps the ends.

    Its penalty on bending is reweighted towards the L1 norm, which straightens streets and keeps corners.
    """
    along_m = np.cumsum(np.abs(np.diff(xy, prepend=xy[0])))
    first = group_starts(line)
    last = np.append(first[1:], len(line)) - 1
    length_m = along_m[last] - along_m[first]
    steps = np.maximum(np.rint(length_m / _STEP_M).astype(np.intp), 4)
    owner = np.repeat(np.arange(len(steps)), steps + 1)
    stops = np.cumsum(steps + 1) - 1
    stations_m = along_m[last][owner] - (stops[owner] - np.arange(len(owner))) * (length_m / steps)[owner]
    even = np.interp(stations_m, along_m, xy)
    weight = np.interp(stations_m, along_m, probability) ** 2 + 0.02
    ends = np.concatenate([stops - steps, stops])
    weight[ends] = 1e6

    # Solved as shifts, since the coordinates are too large for the precision that is left.
    within = owner[:-2] == owner[2:]
    bend = np.diff(even, 2)
    smooth = even
    stiffness = within * _STIFFNESS / 10
    for _ in range(_SMOOTHING_ROUNDS):
        bands = np.zeros((3, len(even)))
        bands[0] = weight + np.convolve(stiffness, [1, 4, 1])
        bands[1, :-1], bands[2, :-2] = np.convolve(stiffness, [-2, -2]), stiffness
        pull = coordinates(np.convolve(stiffness * bend, [-1, 2, -1]))
        smooth = even + solveh_banded(bands, pull, lower=True) @ (1, 1j)
        stiffness = (
            within * _STIFFNESS / (1 + (np.abs(np.diff(smooth, 2)) / _STEP_M**2 / _GENTLE_BEND) ** 1.5)
        )
    smooth[ends] = xy[np.concatenate([first, last])]
    return np.asarray(shapely.linestrings(coordinates(smooth), indices=owner))
