"""Keeping roads out of the buildings of a region."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely import Geometry

from mapgen.geo import Grid, Window
from mapgen.stitch.zones import inside_zone_deg
from mapgen.vectorize.arrays import Flags, Geometries, Indices, Points, coordinates
from mapgen.vectorize.detours import go_round, moved_outside
from mapgen.vectorize.graph import Graph

# About two metres, in degrees. A detour also goes round the neighbours that stand this near.
_TOUCHING_DEG = 2e-5
# No repair moves a road further than this.
_REACH_M = 60.0
# At least as far, up to 70° north.
_REACH_DEG = 0.0016


class Obstacles:
    """Buildings stay in longitude and latitude, because very few of them are ever in a road's way."""

    def __init__(self, grid: Grid, outlines: Sequence[Geometry]) -> None:
        self._grid, self._tree = grid, shapely.STRtree(outlines)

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

    def still_needed(self, held_xy: Points, region: Window | None) -> Geometries:
        """The buildings near a road that is held, and those that roads from over the border may touch."""
        if region:
            border = shapely.segmentize(shapely.box(*region.bounds_m), _REACH_M)
            held_xy = np.concatenate([held_xy, shapely.get_coordinates(border) @ (1, 1j)])
        x, y = coordinates(np.unique((held_xy / _REACH_M).round()) * _REACH_M).T
        reach_m = 1.5 * _REACH_M
        boxes = self._grid.to_lonlat(shapely.box(x - reach_m, y - reach_m, x + reach_m, y + reach_m))
        needed = inside_zone_deg(self._grid, self._tree.geometries)[0] < _REACH_DEG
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
