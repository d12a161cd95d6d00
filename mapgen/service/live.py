"""A map that is made as it is looked at, by the same cells and the same stitch as `mapgen predict`."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import shapely
from cachetools import LRUCache, cached
from shapely import Geometry

from mapgen.batch.threads import map_on_threads
from mapgen.geo import Feature, Grid, Window, zone_of
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.mapper import Mapper
from mapgen.inference.results import CellResult
from mapgen.service.source import MapInfo, largest
from mapgen.service.xyz import MARGIN_PX, Tile
from mapgen.stitch.sweep import stitch_results
from mapgen.store.coverage import CoveragePolygon

# Smaller tiles are cut from the features of the one at this zoom, so that they share one stitch.
_BLOCK_ZOOM = 16
# The stitch mends a road by what lies within this distance of it.
_CONTEXT_M = 160.0
_CONTEXT_DEGREES = 0.02  # more than that at any latitude
# How far a feature is followed beyond a block: about 3 km.
_REACH_DEGREES = 0.03
_FEATURE_BYTES = 1500


@dataclass(frozen=True)
class _Block:
    features: list[Feature]
    index: shapely.STRtree

    def weight(self) -> int:
        return _FEATURE_BYTES * (len(self.features) + 1)


class LiveMap:
    """Its cells are single windows, so that a tile waits for no more ground than it needs."""

    def __init__(self, mosaic: Mosaic, mapper: Mapper, *, min_zoom: int, cache_bytes: int) -> None:
        self._mosaic, self._mapper, self._card = mosaic, mapper, mapper.predictor.card
        centre = shapely.point_on_surface(mosaic.footprint)
        self.info = MapInfo(
            "live",
            "Buildings and roads, mapped from the imagery as you look.",
            min_zoom,
            mosaic.footprint.bounds,
            (centre.x, centre.y),
        )
        self._blocks = LRUCache[Tile, _Block](cache_bytes // 2, _Block.weight)
        self._block = cached(self._blocks, lambda block: block, threading.Lock())(self._map_block)
        self._cells, self._cells_lock = LRUCache[Window, bytes](cache_bytes // 2, len), threading.Lock()

    def coverage(self) -> Iterator[CoveragePolygon]:
        area = self._mosaic.area
        for image in self._mosaic.images:
            yield CoveragePolygon(
                image.footprint if area is None else image.footprint & area, image_id=image.id
            )

    def needs_inference(self, tile: Tile) -> bool:
        return self._has_imagery_near(tile) and tile.ancestor(_BLOCK_ZOOM) not in self._blocks

    def features(self, tile: Tile, *, limit: int, unconfirmed: bool = False) -> tuple[list[Feature], bool]:
        if not self._has_imagery_near(tile):
            return [], False
        block = self._block(tile.ancestor(_BLOCK_ZOOM))
        near = [block.features[index] for index in sorted(block.index.query(_surroundings(tile)))]
        kept = largest(near, limit=limit)
        return kept, len(kept) < len(near)

    def _has_imagery_near(self, tile: Tile) -> bool:
        return bool(_surroundings(tile).intersects(shapely.box(*self.info.bounds)))

    def _map_block(self, block: Tile) -> _Block:
        """Take in cells until every feature of the block ends well inside them.

        A feature is then the one that the whole map has, so every tile that it crosses agrees on it.
        """
        ground = _surroundings(block)
        reach = ground.buffer(_REACH_DEGREES).bounds
        results: dict[Window, CellResult] = {}
        features: list[Feature] = []
        wanted = self._cells_near([ground])
        while missing := wanted - results.keys():
            results |= self._results_of(missing)
            order = sorted(results, key=lambda cell: (cell.grid.zone, cell.row, cell.col))
            stitched = stitch_results(self._mapper, self._mosaic, (results[cell] for cell in order))
            features = [feature for feature in stitched if ground.intersects(feature.geometry)]
            crossing = [feature.geometry for feature in features if not ground.contains(feature.geometry)]
            wanted = self._cells_near([ground, *shapely.clip_by_rect(crossing, *reach)])
        return _Block(features, shapely.STRtree([feature.geometry for feature in features]))

    def _results_of(self, cells: set[Window]) -> dict[Window, CellResult]:
        with self._cells_lock:
            encoded = {cell: self._cells[cell] for cell in cells if cell in self._cells}
        for result in map_on_threads(self._mapper, self._mosaic, cells - encoded.keys(), raise_errors=True):
            encoded[result.cell] = result.encode()
            with self._cells_lock, suppress(ValueError):  # it is larger than the whole cache
                self._cells[result.cell] = encoded[result.cell]
        return {cell: CellResult.decode(data) for cell, data in encoded.items()}

    def _cells_near(self, shapes: Sequence[Geometry]) -> set[Window]:
        lonlat = shapely.GeometryCollection(shapes)
        west, _, east, _ = lonlat.bounds
        cells: set[Window] = set()
        zones = range(max(zone_of(west - _CONTEXT_DEGREES), 1), zone_of(east + _CONTEXT_DEGREES) + 1)
        for zone in zones:
            grid = Grid(zone, self._card.resolution_m)
            metres = grid.to_metres(lonlat)
            around = grid.window(metres.bounds).expand(math.ceil(_CONTEXT_M / grid.resolution_m))
            for cell in around.cells(self._card.window_px):
                owned = cell.owned_m() if len(zones) > 1 else shapely.box(*cell.bounds_m)
                if shapely.dwithin(owned, metres, _CONTEXT_M) and self._mosaic.images_in(cell):
                    cells.add(cell)
        return cells


def _surroundings(tile: Tile) -> Geometry:
    return shapely.box(*tile.bounds(margin_px=MARGIN_PX))
