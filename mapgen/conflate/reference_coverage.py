"""The ground that a reference covers: read from its files where they state it, and estimated otherwise."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from pathlib import Path

import osmium
import shapely
from shapely import Geometry

from mapgen.geo import Feature
from mapgen.geo.unpacking import unpacked
from mapgen.geo.vectors import open_layers, split_spec
from mapgen.labels.osm import osm_format
from mapgen.store.coverage import Coverage, CoveragePolygon
from mapgen.store.features import FeatureFile
from mapgen.store.schema import COVERAGE_FIELDS, PLURAL, ROADS_AS_FOUND

_MAP_LAYERS = (*PLURAL.values(), ROADS_AS_FOUND)
# An editor can add to an OSM file beyond the bounds in its header. With more strays, the bounds are ignored.
_MAX_STRAY_SHARE = 0.05
_HULL_MARGIN_DEG = 0.0005  # about 50 m
_TILE_DEG = 0.01  # about 1 km
_BATCH = 5000


def coverage_of_maps(specs: Sequence[str], path: Path) -> Coverage | None:
    """The mapped ground, indexed at `path`, if every `FILE[:LAYER]` is part of a map that mapgen made."""
    polygons: list[Geometry] = []
    for file, layer in map(split_spec, specs):
        mapped = _mapped_ground(file, layer)
        if mapped is None:
            return None
        polygons += mapped
    return Coverage.write(path, map(CoveragePolygon, polygons))


def coverage_of_extracts(specs: Sequence[str], features: FeatureFile, path: Path) -> Coverage | None:
    """The bounds in the headers, indexed at `path`, if every file is OSM and has bounds that fit `features`.

    They are an upper limit: the extract of a state covers only part of its box.
    """
    boxes = [_header_bounds(split_spec(spec)[0]) for spec in specs]
    if None in boxes:
        return None
    stated = shapely.union_all(boxes)
    shapely.prepare(stated)
    strays = sum(not stated.intersects(feature.geometry) for feature in features.read())
    if strays > _MAX_STRAY_SHARE * features.count():
        return None
    return Coverage.write(path, map(CoveragePolygon, boxes))


class EstimatedCoverage:
    """The ground within the convex hull of some features, and within 1 to 2 km of one of them."""

    def __init__(self, features: Iterable[Feature]) -> None:
        hull, stream = shapely.Polygon(), iter(features)
        self._tiles: set[tuple[int, int]] = set()
        while batch := [feature.geometry for feature in islice(stream, _BATCH)]:
            hull = shapely.geometrycollections([hull, *batch]).convex_hull
            vertices = shapely.get_coordinates(shapely.segmentize(batch, _TILE_DEG))
            self._tiles.update(map(tuple, (vertices // _TILE_DEG).astype(int).tolist()))
        self._hull = hull.buffer(_HULL_MARGIN_DEG)
        shapely.prepare(self._hull)

    def includes(self, geometry: Geometry) -> bool:
        return bool(self._hull.intersects(geometry)) and not self._tiles.isdisjoint(_tiles_around(geometry))


def _tiles_around(geometry: Geometry) -> Iterator[tuple[int, int]]:
    west, south, east, north = (math.floor(value / _TILE_DEG) for value in geometry.bounds)
    return product(range(west - 1, east + 2), range(south - 1, north + 2))


def _mapped_ground(file: Path, layer: str | None) -> list[Geometry] | None:
    """From the coverage layer in the same GeoPackage, or from `coverage.geojson` in the same folder."""
    if layer is not None and layer.lower() not in _MAP_LAYERS:
        return None
    if file.is_dir():
        file = file / "coverage.geojson"
    elif file.stem in PLURAL.values() and file.suffix in (".geojson", ".parquet", ".fgb"):
        file = file.with_name("coverage.geojson")
    elif file.suffix.lower() != ".gpkg":
        return None
    if not file.is_file():
        return None
    with open_layers(file, name=str(file)) as layers:
        for found in layers:
            if found.name == "coverage" and found.fields.keys() >= COVERAGE_FIELDS.keys():
                rows = found.records(fields=["status"])
                return [row.geometry for row in rows if row.attributes.get("status") == "mapped"]
    return None


def _header_bounds(file: Path) -> Geometry | None:
    with unpacked(file) as plain:
        form = osm_format(plain)
        if form is None or form == "json":
            return None
        with osmium.io.Reader(osmium.io.File(str(plain.absolute()), form), osmium.osm.NOTHING) as reader:
            box = reader.header().box()
    if not box.valid() or not box.size():
        return None
    return shapely.box(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)
