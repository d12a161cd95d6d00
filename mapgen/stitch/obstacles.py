"""Keeping roads out of the buildings near the front of the sweep."""

from collections.abc import Sequence

import numpy as np
import shapely

from mapgen.geo import Feature, Grid
from mapgen.vectorize.arrays import Flags, Geometries, Indices, Points, coordinates
from mapgen.vectorize.detours import go_round, moved_outside
from mapgen.vectorize.graph import Graph

# About two metres, in degrees. A detour also goes round the neighbours that stand this near.
_TOUCHING_DEG = 2e-5
# No repair moves a road further than this.
_REACH_M = 60.0


class Obstacles:
    """Buildings stay in longitude and latitude, because very few of them are ever in a road's way."""

    def __init__(self, grid: Grid, earlier: Geometries, buildings: Sequence[Feature]) -> None:
        self._grid, self._earlier_count = grid, len(earlier)
        self._tree = shapely.STRtree([*earlier, *(building.geometry for building in buildings)])

    def block(self, lines_m: Geometries) -> Flags:
        return np.bincount(self._hits(lines_m)[0], minlength=len(lines_m)) > 0

    def move_nodes(self, graph: Graph, chosen: Flags) -> None:
        """Take the ends of the chosen chains out of any building."""
        nodes = np.unique(graph.chains.nodes[chosen])
        nodes = nodes[~graph.points["pinned"][nodes]]
        points = shapely.points(coordinates(graph.xy[nodes]))
        near, building = self._tree.query(self._grid.to_lonlat(points), "dwithin", _TOUCHING_DEG)
        for index in np.unique(near):
            graph.xy[nodes[index]] = moved_outside(points[index], self._cluster_m(building[near == index]))

    def avoid(self, lines_m: Geometries) -> Geometries:
        line, building = self._hits(lines_m)
        lines_m = lines_m.copy()
        for index in np.unique(line):
            lines_m[index] = go_round(lines_m[index], self._cluster_m(building[line == index]))
        return lines_m

    def still_needed(self, held_xy: Points) -> Geometries:
        """The newest buildings, which the next band's roads may touch, and those near a road that is held."""
        x, y = coordinates(np.unique((held_xy / _REACH_M).round()) * _REACH_M).T
        reach_m = 1.5 * _REACH_M
        boxes = self._grid.to_lonlat(shapely.box(x - reach_m, y - reach_m, x + reach_m, y + reach_m))
        needed = np.arange(len(self._tree.geometries)) >= self._earlier_count
        needed[self._tree.query(boxes)[1]] = True
        return np.asarray(self._tree.geometries[needed])

    def _hits(self, lines_m: Geometries) -> Indices:
        return np.asarray(self._tree.query(self._grid.to_lonlat(lines_m), "intersects"))

    def _cluster_m(self, buildings: Indices) -> Geometries:
        """The buildings and all that touch them, directly or not, in metres."""
        count = 0
        while count < (count := len(buildings)):
            near = self._tree.query(self._tree.geometries[buildings], "dwithin", _TOUCHING_DEG)
            buildings = np.unique(near[1])
        return np.asarray(self._grid.to_metres(self._tree.geometries[buildings]))
