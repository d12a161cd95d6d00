"""Average path length similarity (APLS): whether trips take as long on one road network as on another."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from shapely import Geometry

Lines = NDArray[np.object_]
Indices = NDArray[np.intp]

SLACK_M = 4.0  # how far a road may lie from its twin
SHORTEST_TRIP_M = 20.0

_STEP_M = 1.0
_JOIN_M = 1.2
_SAME_ARM_M = 2.5
_STARTS, _ENDS = 48, 400


class Network:
    """Lines in metres as a graph with a node at every metre. Lines connect where they share a vertex.

    A reference is often not noded. With `levels`, one for each line, lines also connect where they pass
    within 1.2 m on one level, or where one ends that near another.
    """

    def __init__(self, lines: Lines, *, levels: NDArray[np.int_] | None = None) -> None:
        xy, line = shapely.get_coordinates(shapely.segmentize(lines, _STEP_M), return_index=True)
        millimetres = np.round(xy * 1000)
        _, first, node = np.unique(millimetres @ (1, 1j), return_index=True, return_inverse=True)
        self._xy = xy[first]
        self._tree = KDTree(self._xy)
        steps = np.flatnonzero(line[1:] == line[:-1])
        links = np.column_stack([steps, steps + 1])
        # Stops are spread by length, however densely a line was drawn.
        self._along_m = np.cumsum(np.hypot(*(xy[steps + 1] - xy[steps]).T))
        self._along_nodes = node[steps]
        if levels is not None:
            is_end = (np.diff(line, prepend=-1) != 0) | (np.diff(line, append=-1) != 0)
            close = KDTree(xy).query_pairs(_JOIN_M, output_type="ndarray")
            on_one_level = levels[line[close[:, 0]]] == levels[line[close[:, 1]]]
            links = np.vstack([links, close[on_one_level | is_end[close].any(axis=1)]])
        size = len(first)
        self._graph = csr_array((np.ones(len(links)), node[links].T), shape=(size, size))
        # The lengths go in afterwards, because building the matrix adds up links that occur twice.
        rows = np.repeat(np.arange(size), np.diff(self._graph.indptr))
        self._graph.data = np.hypot(*(self._xy[rows] - self._xy[self._graph.indices]).T)

    def similarity(self, other: "Network", *, starting_on: Geometry) -> float | None:
        """How well `other` keeps the length of our trips, from 0 to 1. None if no trip starts there."""
        ends = self._spread(_ENDS)
        starts = ends[shapely.intersects_xy(starting_on, *self._xy[ends].T)]
        starts = starts[:: max(1, len(starts) // _STARTS)]
        if not len(starts):
            return None
        ours_m = self._trips_m(starts, ends)
        trips = np.isfinite(ours_m) & (ours_m > SHORTEST_TRIP_M)
        if not trips.any():
            return None
        theirs_m = np.full_like(ours_m, np.inf)
        (start_found, start_twins), (end_found, end_twins) = (
            other._snap(self._xy[at]) for at in (starts, ends)
        )
        if start_found.any():
            theirs_m[np.ix_(start_found, end_found)] = other._trips_m(start_twins, end_twins)
        errors = np.abs(theirs_m[trips] / ours_m[trips] - 1)
        return float(1 - errors.clip(max=1).mean())

    def count_arms(self, xy: NDArray[np.float64], *, radius_m: float) -> int:
        """At how many separate places the roads that pass through a point leave the circle around it."""
        nodes = np.array(self._tree.query_ball_point(xy, radius_m + _STEP_M))
        distance_m = np.hypot(*(self._xy[nodes] - xy).T)
        part = connected_components(self._graph[nodes][:, nodes], directed=False)[1]
        exits = self._xy[nodes[(part == part[distance_m.argmin()]) & (distance_m >= radius_m)]]
        together = np.linalg.norm(exits[:, None] - exits, axis=2) < _SAME_ARM_M
        return int(connected_components(together, directed=False)[0])

    def _spread(self, count: int) -> Indices:
        if not len(self._along_m):
            return np.empty(0, np.intp)
        marks_m = (np.arange(count) + 0.5) * self._along_m[-1] / count
        return np.asarray(self._along_nodes[np.searchsorted(self._along_m, marks_m)])

    def _snap(self, xy: NDArray[np.float64]) -> tuple[NDArray[np.bool_], Indices]:
        """Which points have a node within the slack, and those nodes."""
        distance_m, nodes = self._tree.query(xy, distance_upper_bound=SLACK_M)
        return np.isfinite(distance_m), nodes[np.isfinite(distance_m)]

    def _trips_m(self, starts: Indices, ends: Indices) -> NDArray[np.float64]:
        return np.asarray(dijkstra(self._graph, directed=False, indices=starts)[:, ends])
