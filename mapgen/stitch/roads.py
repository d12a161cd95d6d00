"""Joining the roads of windows into one network, in a sweep from north to south."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Feature, Grid, transformer
from mapgen.imagery.image import Image
from mapgen.inference.features import Origin, road_features
from mapgen.inference.results import WindowResult
from mapgen.inference.windows import ROAD_OVERLAP_M, inside_m
from mapgen.inference.zones import inside_zone_m, to_east_edge_m
from mapgen.stitch.obstacles import Obstacles
from mapgen.vectorize.arrays import Flags, Geometries, Indices, Points, coordinates, lowest
from mapgen.vectorize.graph import Graph
from mapgen.vectorize.lines import centre_junctions, draw_lines
from mapgen.vectorize.repair import repair_roads

# Two windows' skeletons of one road lie closer than this.
_SAME_ROAD_M = 3.3
# The front is the southern limit of the windows seen so far. Roads this near it may go on in the next band,
# so they are not repaired yet, and a road is written only once no later repair can reach it.
_UNFINISHED_M = 55.0
_SETTLED_M = 160.0


class RoadNetwork:
    """Holds only the roads near the front of the sweep, and near the next zone."""

    def __init__(self, images: Sequence[Image], threshold: float, settings: VectorSettings) -> None:
        self._images = images
        self._index = {image.id: index for index, image in enumerate(images)}
        self._threshold, self._settings = threshold, settings
        self._held = Graph.empty()
        self._buildings: Geometries = np.empty(0, np.object_)

    def advance(
        self,
        grid: Grid,
        windows: Sequence[WindowResult],
        front_m: float,
        *,
        buildings: Sequence[Feature] = (),
        more_to_the_east: bool = True,
    ) -> list[Feature]:
        """Add windows, and give out the roads that are settled. Nothing more will come north of the front."""
        graph = self._joined(windows)
        obstacles = Obstacles(grid, self._buildings, buildings)
        if not len(graph.links):
            self._buildings = obstacles.still_needed(graph.xy)
            return []
        room_m = graph.xy.imag - front_m
        if more_to_the_east:
            room_m = np.minimum(room_m, to_east_edge_m(graph.xy))
        graph = repair_roads(
            graph, room_m < _UNFINISHED_M, self._threshold, self._settings, blocked=obstacles.block
        )
        chains = graph.chains
        settled = chains.mean(room_m < _SETTLED_M) == 0
        graph = centre_junctions(graph, settled)
        obstacles.move_nodes(graph, settled)
        lines = obstacles.avoid(draw_lines(graph, settled))
        graph.points["pinned"][chains.nodes[settled]] = True
        self._held = graph.keep(~settled[chains.of_link]).compact()
        self._buildings = obstacles.still_needed(self._held.xy)

        middle = graph.points["image"][chains.path[chains.ends[settled].sum(axis=1) // 2]]
        origins = [Origin.of(self._images[index]) for index in middle.tolist()]
        confidence = chains.mean(graph.points["probability"])[settled]
        width_m = chains.median_above_zero(graph.points["width_m"])[settled]
        return road_features(grid, lines, confidence, origins, width_m=width_m)

    def cross(self, grid: Grid, next_grid: Grid) -> None:
        """Take the roads that are held into the metres of the next zone."""
        x, y = transformer(grid.crs, next_grid.crs).transform(*coordinates(self._held.xy).T)
        self._held.points["xy"] = x + 1j * y

    def _joined(self, windows: Sequence[WindowResult]) -> Graph:
        windows = [window for window in windows if len(window.roads.links)]
        if not windows:
            return self._held
        graph = Graph.together([self._held, *(window.roads for window in windows)])
        sizes = [len(self._held.points), *(len(window.roads.points) for window in windows)]
        at_seam = ~graph.points["pinned"]
        for window, stop, size in zip(windows, np.cumsum(sizes)[1:], sizes[1:], strict=True):
            own = slice(stop - size, stop)
            indices = np.array([self._index[image_id] for image_id in window.image_ids])
            graph.points["image"][own] = indices[window.roads.points["image"]]
            room_m = np.minimum(inside_m(window.roads.xy, window.square), inside_zone_m(window.roads.xy))
            at_seam[own] = room_m < ROAD_OVERLAP_M + _SAME_ROAD_M
        return graph.merge(_first_versions(graph.xy, np.repeat(np.arange(len(sizes)), sizes), at_seam))


def _first_versions(xy: Points, window: Indices, at_seam: Flags) -> Indices:
    """For each point, the nearest one by which an earlier window traced the same road, or else itself."""
    seam = np.flatnonzero(at_seam)
    pairs = seam[KDTree(coordinates(xy[seam])).query_pairs(_SAME_ROAD_M, output_type="ndarray")]
    pairs = pairs[window[pairs[:, 0]] != window[pairs[:, 1]]]
    earlier, later = pairs[np.lexsort(pairs.T)].T
    nearest = lowest(later, np.abs(xy[earlier] - xy[later]))
    becomes = np.arange(len(xy))
    becomes[later[nearest]] = earlier[nearest]
    for _ in range(2):  # four windows meet at a corner
        becomes = becomes[becomes]
    return becomes
