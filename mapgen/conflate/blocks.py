"""A map and its reference in pieces that fit in memory, each with enough around it to judge it alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.geo import LONLAT, Bounds, Feature, Kind, Value, reproject, utm_crs, zone_of
from mapgen.store.coverage import Coverage, CoveragePolygon
from mapgen.store.features import FeatureFile
from mapgen.store.files import fingerprint

MAPPED, NEW, UNCONFIRMED = "mapped", "new", "unconfirmed"

# On each axis: 3 m for the reference, and the rest for roofs that lean away from their walls.
MAX_SHIFT_M = 4.0

_BLOCK_DEG = 0.01
_CONTEXT_M = 120.0
_SEAM_M = 1.5  # the outlines of neighbouring patches may leave this much between them

Geometries = NDArray[np.object_]


@dataclass(frozen=True)
class Side:
    """The features of the map or of the reference. A block reports only on those that it owns."""

    features: list[Feature]
    metres: Geometries
    owned: NDArray[np.bool_]


@dataclass(frozen=True)
class Block:
    crs: str
    found: Side
    reference: Side
    patches: list[CoveragePolygon]

    @cached_property
    def inland(self) -> Geometry:
        """Mapped ground, in metres, so far from any edge that a shifted feature is still in view."""
        seen = shapely.union_all(shapely.buffer(self._patches_m, _SEAM_M, join_style="mitre"))
        inland = seen.buffer(-_SEAM_M - MAX_SHIFT_M, join_style="mitre")
        shapely.prepare(inland)
        return inland

    @cached_property
    def _patches_m(self) -> Geometries:
        return to_metres(self.patches, self.crs)

    def unconfirmed(self, feature: Feature, metres: Geometry, details: dict[str, Value]) -> Feature:
        """A feature of the reference, with the image in which it is not to be seen."""
        patch = self.patches[int(np.argmin(shapely.distance(self._patches_m, metres.point_on_surface())))]
        osm_id = feature.properties.get("osm_id")
        common: dict[str, Value] = {
            "id": fingerprint(osm_id, feature.geometry.wkb_hex),
            "class": feature.kind,
            "confidence": None,
            "image_id": patch.image_id,
            "image_date": patch.image_date,
            "osm_status": UNCONFIRMED,
            "osm_id": osm_id,
        }
        return Feature(feature.kind, feature.geometry, common | details)


def blocks(kind: Kind, found: FeatureFile, reference: FeatureFile, coverage: Coverage) -> Iterator[Block]:
    extents: dict[tuple[int, int], Bounds] = {}
    for file in (found, reference):
        for feature in file.read(kind):
            box = feature.geometry.bounds
            key = _owner(box)
            west, south, east, north = extents.get(key, box)
            extents[key] = min(west, box[0]), min(south, box[1]), max(east, box[2]), max(north, box[3])
    for key in sorted(extents):
        bounds, crs = widen(extents[key], _CONTEXT_M), utm_crs(zone_of(key[1] * _BLOCK_DEG))
        patches = [patch for patch in coverage.near(bounds) if patch.status == "mapped"]
        ours, theirs = (_side(file.near(bounds, kind), key, crs) for file in (found, reference))
        yield Block(crs, ours, theirs, patches)


def widen(bounds: Bounds, metres: float) -> Bounds:
    west, south, east, north = bounds
    rise = metres / 111_000
    run = rise / math.cos(math.radians(south))
    return west - run, south - rise, east + run, north + rise


def to_metres(shapes: Sequence[Feature] | Sequence[CoveragePolygon], crs: str) -> Geometries:
    return reproject(np.array([shape.geometry for shape in shapes], dtype=object), LONLAT, crs)


def _owner(bounds: Bounds) -> tuple[int, int]:
    return math.floor(-bounds[3] / _BLOCK_DEG), math.floor(bounds[0] / _BLOCK_DEG)


def _side(features: list[Feature], key: tuple[int, int], crs: str) -> Side:
    owned = np.array([_owner(feature.geometry.bounds) == key for feature in features], dtype=bool)
    metres = to_metres(features, crs)
    broken = ~shapely.is_valid(metres)
    metres[broken] = shapely.make_valid(metres[broken], method="structure")
    return Side(features, metres, owned)
