"""Stitching one region on its own: a block of windows, the seams within a larger square, or the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Feature, Grid, Window
from mapgen.inference.features import Origin
from mapgen.inference.fragments import Fragment
from mapgen.inference.results import CellResult, WindowResult
from mapgen.inference.windows import inside_m
from mapgen.inference.zones import inside_zone_m, to_east_edge_m
from mapgen.model.card import Thresholds
from mapgen.stitch.blocks import reading_order
from mapgen.stitch.buildings import join_fragments
from mapgen.stitch.leftovers import Leftover
from mapgen.stitch.obstacles import Obstacles
from mapgen.stitch.roads import UNFINISHED_M, RoadPiece, join_pieces, settle_roads
from mapgen.stitch.zones import choose_versions, split_at_zone_edges
from mapgen.vectorize.arrays import Floats, Points


def windows_of(block: Window, cells: Iterable[CellResult]) -> list[WindowResult]:
    """In reading order. A failed cell has one square of its whole size, which goes with its corner."""
    own = [
        window
        for cell in cells
        for window in cell.windows
        if block.intersection(replace(window.square, width=1, height=1))
    ]
    return sorted(own, key=lambda window: reading_order(window.square))


@dataclass(frozen=True)
class Stitcher:
    """Each method gives the features that it finished, and what it has left over."""

    thresholds: Thresholds
    settings: VectorSettings

    def block(
        self, block: Window, windows: Sequence[WindowResult], origins: Mapping[str, Origin]
    ) -> tuple[list[Feature], Leftover]:
        """`origins` is by the id of an image."""
        nothing = np.empty(0, np.object_)
        parts = [Leftover(block.grid, RoadPiece.of(w, origins), w.fragments, nothing, []) for w in windows]
        return self._join(block.grid, block, parts, [found for w in windows for found in w.buildings])

    def seams(
        self, region: Window | None, parts: Sequence[Leftover]
    ) -> tuple[list[Feature], Leftover | None]:
        """Join what smaller regions left, in reading order. Without a region, they are the whole map."""
        if region is None:
            return self._finish(parts), None
        return self._join(region.grid, region, parts)

    def _finish(self, parts: Sequence[Leftover]) -> list[Feature]:
        """Go through the zones from west to east, and hand each what lies along its western edge."""
        zones = {part.grid.zone for part in parts}
        features, on_edges, handed_on = [], [], list[Leftover]()
        for grid, own in groupby(parts, key=lambda part: part.grid):
            found, left = self._join(grid, None, [*handed_on, *own], open_east=grid.zone + 1 in zones)
            features += found
            on_edges += [(grid, building) for building in left.on_zone_edge]
            handed_on = []
            if grid.zone + 1 in zones:
                east = replace(grid, zone=grid.zone + 1)
                handed_on = [Leftover(east, left.roads.moved(grid, east), [], left.obstacles, [])]
        return [*features, *choose_versions(on_edges)]

    def _join(
        self,
        grid: Grid,
        region: Window | None,
        parts: Sequence[Leftover],
        whole_buildings: Sequence[Feature] = (),
        *,
        open_east: bool = False,
    ) -> tuple[list[Feature], Leftover]:
        fragments = [fragment for part in parts for fragment in part.fragments]
        joined, fragments = join_fragments(fragments, region, self.thresholds, self.settings)
        buildings = [*whole_buildings, *joined]
        obstacles = Obstacles(
            grid,
            [
                *(shape for part in parts for shape in part.obstacles),
                *(found.geometry for found in buildings),
            ],
        )
        graph, origins = join_pieces([part.roads for part in parts])
        if region:
            room_m = _room_m(graph.xy, region, fragments)
        else:
            room_m = to_east_edge_m(graph.xy) if open_east else np.full(len(graph.xy), np.inf)
        roads, rest = settle_roads(
            grid,
            graph,
            origins,
            room_m=room_m,
            obstacles=obstacles,
            threshold=self.thresholds.road,
            settings=self.settings,
        )
        buildings, on_edge = split_at_zone_edges(grid, buildings)
        on_edge += [building for part in parts for building in part.on_zone_edge]
        return buildings + roads, Leftover(
            grid, rest, fragments, obstacles.still_needed(rest.graph.xy, region), on_edge
        )


def _room_m(xy: Points, region: Window, waiting: Sequence[Fragment]) -> Floats:
    """How far points lie from the border, the zone's edges, and large roofs that have no outline yet."""
    room_m = np.minimum(inside_m(xy, region), inside_zone_m(xy))
    interior = region.expand(-round(UNFINISHED_M / region.grid.resolution_m))
    for fragment in waiting:
        if fragment.window.intersection(interior):
            room_m = np.minimum(room_m, np.maximum(-inside_m(xy, fragment.window), UNFINISHED_M / 2))
    return room_m
