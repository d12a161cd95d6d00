"""Joining cells into one map in a sweep from north to south, without holding the map in memory.

Windows are taken in bands of a fixed height and in a fixed order, whatever cells they came in.
So every step here gets the same input for any size of cell, and gives the same features.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Feature, Grid
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.fragments import Fragment
from mapgen.inference.mapper import Mapper
from mapgen.inference.results import CellResult, WindowResult
from mapgen.model.card import ModelCard
from mapgen.stitch.buildings import join_fragments
from mapgen.stitch.roads import RoadNetwork
from mapgen.stitch.zones import ZoneEdgeBuildings

_BAND_WINDOWS = 2


def map_mosaic(mapper: Mapper, mosaic: Mosaic) -> Iterator[Feature]:
    """The whole map, as `mapgen predict` writes it, made in the calling thread."""
    return stitch_results(mapper, mosaic, (mapper.map_cell(mosaic, cell) for cell in mapper.cells(mosaic)))


def stitch_results(mapper: Mapper, mosaic: Mosaic, results: Iterable[CellResult]) -> Iterator[Feature]:
    """Join a mapper's cells, which come in the order of `Mapper.cells`. Any of them may be left out."""
    return stitch_cells(results, mosaic.images, mapper.predictor.card, mapper.settings.vectors)


def stitch_cells(
    results: Iterable[CellResult], images: Sequence[Image], card: ModelCard, settings: VectorSettings
) -> Iterator[Feature]:
    """`results` come sorted by zone and row."""
    stitch = _Stitch(images, card, settings)
    previous: Grid | None = None
    for grid, cells in groupby(results, key=lambda result: result.cell.grid):
        if previous and grid.zone == previous.zone + 1:
            stitch.roads.cross(previous, grid)
        elif previous:
            yield from stitch.roads.advance(previous, [], -math.inf, more_to_the_east=False)
        yield from stitch.sweep(grid, cells)
        previous = grid
    if previous:
        yield from stitch.roads.advance(previous, [], -math.inf, more_to_the_east=False)
    yield from stitch.zone_edges.finish()


class _Stitch:
    def __init__(self, images: Sequence[Image], card: ModelCard, settings: VectorSettings) -> None:
        self.roads = RoadNetwork(images, card.thresholds.road, settings)
        self.zone_edges = ZoneEdgeBuildings()
        self._fragments: list[Fragment] = []
        self._thresholds, self._settings = card.thresholds, settings
        self._band_px = _BAND_WINDOWS * card.window_px

    def sweep(self, grid: Grid, results: Iterable[CellResult]) -> Iterator[Feature]:
        bands: dict[int, list[WindowResult]] = defaultdict(list)  # by the row at which each ends
        for result in results:
            for front_row in sorted(row for row in bands if row <= result.cell.row):
                yield from self._advance(grid, bands.pop(front_row), front_row)
            for window in result.windows:
                yield from self.zone_edges.filter(grid, window.buildings)
                front_row = (window.square.row // self._band_px + 1) * self._band_px
                bands[front_row].append(replace(window, coverage=[]))
        for front_row in sorted(bands):
            yield from self._advance(grid, bands.pop(front_row), front_row)
        yield from self._advance(grid, [], math.inf)

    def _advance(self, grid: Grid, windows: list[WindowResult], front_row: float) -> Iterator[Feature]:
        windows.sort(key=lambda window: window.square)
        fragments = self._fragments + [fragment for window in windows for fragment in window.fragments]
        buildings, self._fragments = join_fragments(fragments, front_row, self._thresholds, self._settings)
        yield from self.zone_edges.filter(grid, buildings)
        buildings += [building for window in windows for building in window.buildings]
        yield from self.roads.advance(grid, windows, -front_row * grid.resolution_m, buildings=buildings)
