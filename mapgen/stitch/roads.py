"""Joining pieces of road network, and giving out the roads that nothing beyond a region can change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Feature, Grid, transformer
from mapgen.inference.features import Origin, road_features
from mapgen.inference.results import WindowResult
from mapgen.inference.windows import ROAD_OVERLAP_M, inside_m
from mapgen.inference.zones import inside_zone_m
from mapgen.stitch.obstacles import Obstacles
from mapgen.vectorize.arrays import Flags, Floats, Indices, Points, components, coordinates, lowest, sums
from mapgen.vectorize.graph import Graph
from mapgen.vectorize.lines import centre_junctions, draw_lines
from mapgen.vectorize.repair import repair_roads

# Two windows' skeletons of one road lie closer than this.
_SAME_ROAD_M = 3.3
_SEAM_M = ROAD_OVERLAP_M + _SAME_ROAD_M
# The longest chain of a knot, and its largest radius.
_KNOT_M = 5.0
# Roads this near a region's border may go on beyond it, so they are not repaired yet.
UNFINISHED_M = 55.0
# A road is written only once no later repair can reach it.
_SETTLED_M = 160.0


@dataclass(frozen=True)
class RoadPiece:
    graph: Graph
    origins: list[Origin]  # what the graph's points index
    at_seam: Flags  # the points that another piece may have traced too

    @classmethod
    def of(cls, window: WindowResult, origins: Mapping[str, Origin]) -> "RoadPiece":
        xy = window.roads.xy
        room_m = np.minimum(inside_m(xy, window.square), inside_zone_m(xy))
        return cls(window.roads, [origins[image_id] for image_id in window.image_ids], room_m < _SEAM_M)

    def moved(self, grid: Grid, next_grid: Grid) -> "RoadPiece":
        """In the metres of the next zone."""
        points = self.graph.points.copy()
        x, y = transformer(grid.crs, next_grid.crs).transform(*coordinates(self.graph.xy).T)
        points["xy"] = x + 1j * y
        return RoadPiece(Graph(points, self.graph.links), self.origins, self.at_seam)


def join_pieces(pieces: Sequence[RoadPiece]) -> tuple[Graph, list[Origin]]:
    """One graph, in which an earlier piece's version of a road stands for the later ones."""
    pieces = [piece for piece in pieces if len(piece.graph.links)]
    if not pieces:
        return Graph.empty(), []
    graph, numbers = Graph.together([piece.graph for piece in pieces]), dict[Origin, int]()
    images = []
    for piece in pieces:
        own = np.array([numbers.setdefault(origin, len(numbers)) for origin in piece.origins])
        images.append(own[piece.graph.points["image"]])
    graph.points["image"] = np.concatenate(images)
    piece_of = np.repeat(np.arange(len(pieces)), [len(piece.at_seam) for piece in pieces])
    at_seam = np.concatenate([piece.at_seam for piece in pieces])
    return _untangled(graph.merge(_first_versions(graph.xy, piece_of, at_seam)), at_seam), list(numbers)


def settle_roads(
    grid: Grid,
    graph: Graph,
    origins: Sequence[Origin],
    *,
    room_m: Floats,
    obstacles: Obstacles,
    threshold: float,
    settings: VectorSettings,
) -> tuple[list[Feature], RoadPiece]:
    """The finished roads, and the rest. `room_m` is how far each point lies from ground that is to come."""
    if len(graph.links):
        graph = repair_roads(graph, room_m < UNFINISHED_M, threshold, settings, blocked=obstacles.block)
    if not len(graph.links):
        return [], RoadPiece(Graph.empty(), [], np.empty(0, np.bool_))
    chains = graph.chains
    settled = chains.mean(room_m < _SETTLED_M) == 0
    graph = centre_junctions(graph, settled)
    obstacles.move_nodes(graph, settled)
    lines = obstacles.avoid(draw_lines(graph, settled))
    graph.points["pinned"][chains.nodes[settled]] = True

    middle = graph.points["image"][chains.path[chains.ends[settled].sum(axis=1) // 2]]
    roads = road_features(
        grid,
        lines,
        chains.mean(graph.points["probability"])[settled],
        [origins[index] for index in middle.tolist()],
        width_m=chains.median_above_zero(graph.points["width_m"])[settled],
    )
    rest = graph.keep(~settled[chains.of_link])
    at_seam, rest = (room_m < _SEAM_M)[rest.degree > 0], rest.compact()
    used, rest.points["image"] = np.unique(rest.points["image"], return_inverse=True)
    return roads, RoadPiece(
        rest, [origins[index] for index in used.tolist()], at_seam & ~rest.points["pinned"]
    )


def _untangled(graph: Graph, at_seam: Flags) -> Graph:
    """Draw each knot that merging left into one point.

    The repair would take a knot for a junction, and the road beyond it for a spur.
    """
    if not len(graph.links):
        return graph
    chains = graph.chains
    tiny = (graph.degree[chains.nodes] > 2).all(axis=1) & (chains.length_m < _KNOT_M)
    tiny &= (chains.mean(at_seam) > 0) & ~graph.points["pinned"][chains.nodes].any(axis=1)
    if not tiny.any():
        return graph
    members, links = np.unique(graph.links[tiny[chains.of_link]], return_inverse=True)
    knot = components(len(members), links.reshape(-1, 2))
    xy = graph.xy[members]
    off_m = np.abs(xy - (sums(knot, xy, 0) / np.bincount(knot))[knot])
    is_small = (sums(knot, off_m > _KNOT_M, 0) == 0)[knot]
    becomes = np.arange(len(graph.points))
    becomes[members[is_small]] = members[lowest(knot, off_m)][knot[is_small]]
    return graph.merge(becomes)


def _first_versions(xy: Points, piece: Indices, at_seam: Flags) -> Indices:
    """For each point, the nearest one by which an earlier piece traced the same road, or else itself."""
    seam = np.flatnonzero(at_seam)
    pairs = seam[KDTree(coordinates(xy[seam])).query_pairs(_SAME_ROAD_M, output_type="ndarray")]
    pairs = pairs[piece[pairs[:, 0]] != piece[pairs[:, 1]]]
    earlier, later = pairs[np.lexsort(pairs.T)].T
    nearest = lowest(later, np.abs(xy[earlier] - xy[later]))
    becomes = np.arange(len(xy))
    becomes[later[nearest]] = earlier[nearest]
    for _ in range(2):  # four pieces meet at a corner
        becomes = becomes[becomes]
    return becomes
