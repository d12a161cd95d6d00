"""Scoring a map one ground cell at a time, on the valid pixels of its imagery."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import shapes
from shapely import Geometry, GeometryType

from mapgen.errors import InputError
from mapgen.geo import Feature, Grid, Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.metrics.buildings import burn, tally_objects, tally_pixels
from mapgen.metrics.clean_outlines import tally_clean_outlines
from mapgen.metrics.roads import ReferenceRoads, largest_component_share, tally_roads
from mapgen.metrics.scores import BuildingTally, RoadTally, Scores
from mapgen.progress import track
from mapgen.store.features import FeatureFile

CELL_M = 1500.0
# A cell sees this far beyond its border: it pairs buildings whole, and its routes may run out there.
HALO_M = 600.0

_FINEST_M = 0.5


def score_map(
    found: FeatureFile,
    reference: FeatureFile,
    mosaic: Mosaic,
    *,
    min_area_m2: float,
    ignore: Geometry | None = None,
    cell_m: float = CELL_M,
) -> Scores:
    """Ground under several images counts once. Buildings under `min_area_m2` are neither hits nor faults.

    The polygons of `ignore`, in lon/lat, count as ground without imagery.
    """
    resolution_m = max(
        _FINEST_M, round(statistics.median_low(image.resolution_m for image in mosaic.images), 2)
    )
    size_px = round(cell_m / resolution_m)
    scorer = _Scorer(found, reference, mosaic, min_area_m2, ignore)
    with track("Scoring", sum(1 for _ in mosaic.cells(resolution_m, size_px))) as update:
        for done, cell in enumerate(mosaic.cells(resolution_m, size_px), 1):
            scorer.add(cell)
            update(done)
    if not scorer.ground_m2 and ignore is not None:
        raise InputError("No valid pixel lies outside the ignored polygons. Check --imagery and --ignore.")
    if not scorer.ground_m2:
        raise InputError("The imagery has no valid pixel to score on. Give the imagery that was mapped.")
    roads = (road for road in found.read("road") if scorer.footprint.intersects(road.geometry))
    return Scores.from_tallies(
        scorer.buildings,
        scorer.roads,
        ground_m2=scorer.ground_m2,
        connected_share=largest_component_share(roads, scorer.footprint),
    )


class _Scorer:
    def __init__(
        self,
        found: FeatureFile,
        reference: FeatureFile,
        mosaic: Mosaic,
        min_area_m2: float,
        ignore: Geometry | None,
    ) -> None:
        self._found, self._reference, self._mosaic, self._min_area_m2 = found, reference, mosaic, min_area_m2
        self.buildings, self.roads, self.ground_m2 = BuildingTally(), RoadTally(), 0.0
        self._ignored = shapely.STRtree(shapely.get_parts(ignore))
        # The growth, of about a metre, closes the cracks between tiles that abut.
        self.footprint = shapely.buffer(mosaic.footprint, 1e-5, join_style="mitre")
        shapely.prepare(self.footprint)

    def add(self, cell: Window) -> None:
        window = self._mosaic.extent(cell.expand(round(HALO_M / cell.grid.resolution_m)))
        core = window and window.intersection(cell)
        if window is None or core is None:
            return
        pixels, owned, grid = self._mosaic.read(window), cell.owned_m(), cell.grid
        ignored = self._ignored.geometries[self._ignored.query(window.outline())]
        valid = pixels.valid & ~burn(grid.to_metres(ignored), window)
        counted = valid[core.slices(window)] & burn(np.array([owned]), core)
        if not counted.any():
            return
        self.ground_m2 += int(counted.sum()) * cell.grid.resolution_m**2
        pieces = list(_pieces(valid, window))
        ground, bounds = shapely.MultiPolygon(pieces), window.outline().bounds

        found, reference = (
            _clip(_in_metres(features.near(bounds, "building"), grid), ground, GeometryType.POLYGON)[0]
            for features in (self._found, self._reference)
        )
        tally_pixels(self.buildings, found, reference, window=core, valid=counted)
        tally_objects(self.buildings, found, reference, owned=owned, min_area_m2=self._min_area_m2)
        x, y = shapely.get_coordinates(shapely.point_on_surface(found)).T / grid.resolution_m
        images = pixels.source[(-y - window.row).astype(int), (x - window.col).astype(int)]
        tally_clean_outlines(
            self.buildings, found, reference, image_of_found=images, ground=ground, owned=owned
        )

        found_roads, given = (
            _in_metres(self._found.near(bounds, "road"), grid),
            self._reference.near(bounds, "road"),
        )
        given_roads = _in_metres(given, grid)
        required = np.array([not road.properties.get("optional") for road in given], bool)
        levels = np.array([road.number("layer", road.number("bridge")) for road in given], int)
        # No route leads from one piece of ground to another, so each is scored, and weighted, by itself.
        for piece in pieces:
            if piece.intersects(owned):
                lines, sources = _clip(given_roads, piece, GeometryType.LINESTRING)
                tally_roads(
                    self.roads,
                    _clip(found_roads, piece, GeometryType.LINESTRING)[0],
                    ReferenceRoads(lines, required[sources], levels[sources]),
                    owned=owned,
                )


def _pieces(valid: NDArray[np.bool_], window: Window) -> Iterator[Geometry]:
    for outline, _ in shapes(valid.astype(np.uint8), mask=valid, transform=window.transform):
        yield shapely.geometry.shape(outline)


def _in_metres(features: Sequence[Feature], grid: Grid) -> NDArray[np.object_]:
    geometries = np.array([feature.geometry for feature in features], object)
    # To a millimetre, so that what was drawn on a pixel's edge is back on it after its trip through degrees.
    return np.asarray(shapely.transform(grid.to_metres(geometries), lambda xy: xy.round(3)))


def _clip(
    geometries: NDArray[np.object_], ground: Geometry, wanted: GeometryType
) -> tuple[NDArray[np.object_], NDArray[np.intp]]:
    """The parts that lie on the ground, and the index of the geometry that each came from."""
    shapely.prepare(ground)
    touching = np.flatnonzero(shapely.intersects(ground, geometries))
    clipped = shapely.make_valid(geometries[touching], method="structure", keep_collapsed=False)
    crossing = ~shapely.covers(ground, clipped)
    clipped[crossing] = shapely.intersection(clipped[crossing], ground)
    parts, sources = shapely.get_parts(clipped, return_index=True)
    kept = (shapely.get_type_id(parts) == wanted) & ~shapely.is_empty(parts)
    return parts[kept], touching[sources[kept]]
