"""A map and its reference in pieces that fit in memory, each with a margin so that it is matched alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.conflate.matches import OnlyInReference
from mapgen.geo import LONLAT, Bounds, Feature, Kind, reproject, utm_crs, zone_of
from mapgen.store.coverage import Coverage, CoveragePolygon
from mapgen.store.features import FeatureFile

# On each axis: 3 m for the reference, and the rest for roofs that lean away from their walls.
MAX_SHIFT_M = 4.0

_BLOCK_DEG = 0.01
_CONTEXT_M = 120.0
_SEAM_M = 1.5  # the outlines of neighbouring images or cells may leave this much between them

Geometries = NDArray[np.object_]


@dataclass(frozen=True)
class BlockFeatures:
    """The features of the map or of the reference. Those that the block does not own are its margin."""

    features: list[Feature]
    metres: Geometries
    owned: NDArray[np.bool_]


@dataclass(frozen=True)
class Block:
    crs: str
    found: BlockFeatures
    reference: BlockFeatures
    coverage: list[CoveragePolygon]
    # The ground that the reference covers, in metres, or None if that is unknown.
    reference_ground: Geometry | None

    @cached_property
    def interior(self) -> Geometry:
        """The mapped ground in metres, shrunk so that a feature on it is in the imagery even if misplaced."""
        seen = shapely.union_all(shapely.buffer(self._coverage_m, _SEAM_M, join_style="mitre"))
        interior = seen.buffer(-_SEAM_M - MAX_SHIFT_M, join_style="mitre")
        shapely.prepare(interior)
        return interior

    @cached_property
    def _coverage_m(self) -> Geometries:
        return to_metres(self.coverage, self.crs)

    def only_in_reference(self, reference: Feature, metres: Geometry) -> OnlyInReference:
        nearest = int(np.argmin(shapely.distance(self._coverage_m, metres.point_on_surface())))
        return OnlyInReference(reference, self.coverage[nearest])


def blocks(
    kind: Kind,
    found: FeatureFile,
    reference: FeatureFile,
    coverage: Coverage,
    reference_coverage: Coverage | None,
) -> Iterator[Block]:
    """From north to south. A feature is owned by the block that holds the north-west corner of its box."""
    extents: dict[tuple[int, int], Bounds] = {}
    for file in (found, reference):
        for feature in file.read(kind):
            box = feature.geometry.bounds
            key = _owner(box)
            west, south, east, north = extents.get(key, box)
            extents[key] = min(west, box[0]), min(south, box[1]), max(east, box[2]), max(north, box[3])
    for key in sorted(extents):
        bounds, crs = widen(extents[key], _CONTEXT_M), utm_crs(zone_of(key[1] * _BLOCK_DEG))
        mapped = [polygon for polygon in coverage.near(bounds) if polygon.status == "mapped"]
        ours, theirs = (_block_features(file.near(bounds, kind), key, crs) for file in (found, reference))
        yield Block(
            crs,
            ours,
            theirs,
            mapped,
            _ground_m(reference_coverage, bounds, crs) if reference_coverage else None,
        )


def widen(bounds: Bounds, metres: float) -> Bounds:
    west, south, east, north = bounds
    rise = metres / 111_000
    run = rise / math.cos(math.radians(south))
    return west - run, south - rise, east + run, north + rise


def to_metres(shapes: Sequence[Feature] | Sequence[CoveragePolygon], crs: str) -> Geometries:
    return reproject(np.array([shape.geometry for shape in shapes], dtype=object), LONLAT, crs)


def _ground_m(coverage: Coverage, bounds: Bounds, crs: str) -> Geometry:
    polygons = [polygon.geometry for polygon in coverage.near(bounds) if polygon.status == "mapped"]
    # Clipped first, because the box of a whole extract can reach far outside the UTM zone.
    clipped = shapely.intersection(shapely.make_valid(np.array(polygons, dtype=object)), shapely.box(*bounds))
    metres = reproject(shapely.segmentize(clipped, _BLOCK_DEG / 2), LONLAT, crs)
    ground = shapely.union_all(shapely.buffer(metres, _SEAM_M, join_style="mitre"))
    shapely.prepare(ground)
    return ground


def _owner(bounds: Bounds) -> tuple[int, int]:
    return math.floor(-bounds[3] / _BLOCK_DEG), math.floor(bounds[0] / _BLOCK_DEG)


def _block_features(features: list[Feature], key: tuple[int, int], crs: str) -> BlockFeatures:
    owned = np.array([_owner(feature.geometry.bounds) == key for feature in features], dtype=bool)
    metres = to_metres(features, crs)
    broken = ~shapely.is_valid(metres)
    metres[broken] = shapely.make_valid(metres[broken], method="structure")
    return BlockFeatures(features, metres, owned)
