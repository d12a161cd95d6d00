"""What comparing a piece of ground gives, and its form on disk and on the wire."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgpack
import shapely

from mapgen.geo import Feature
from mapgen.store.coverage import CoveragePolygon

# Raise it when a stored cell would come out differently, so that cells of another release are not reused.
CELL_VERSION = 1


@dataclass(frozen=True)
class Compared:
    # In longitude and latitude. Two more fields serve `join_changes`: `on_border` and `is_cut`.
    changes: list[Feature] = field(default_factory=list)
    coverage: list[CoveragePolygon] = field(default_factory=list)
    # In the later flight, changed or not.
    buildings: int = 0
    # If set, some of the ground is marked as failed in the coverage.
    error: str | None = None

    @classmethod
    def joined(cls, parts: Iterable["Compared"]) -> "Compared":
        parts = list(parts)
        return cls(
            [change for part in parts for change in part.changes],
            [polygon for part in parts for polygon in part.coverage],
            sum(part.buildings for part in parts),
            next((part.error for part in parts if part.error), None),
        )

    def encode(self) -> bytes:
        changes = [(f.kind, f.geometry.wkb, f.properties) for f in self.changes]
        coverage = [(p.geometry.wkb, p.status, p.image_id, p.image_date) for p in self.coverage]
        content = [changes, coverage, self.buildings, self.error]
        return zlib.compress(msgpack.packb(content, unicode_errors="replace"), 1)

    @classmethod
    def decode(cls, data: bytes) -> "Compared":
        changes, coverage, buildings, error = msgpack.unpackb(zlib.decompress(data))
        return cls(
            [Feature(kind, shapely.from_wkb(wkb), properties) for kind, wkb, properties in changes],
            [CoveragePolygon(shapely.from_wkb(wkb), *rest) for wkb, *rest in coverage],
            buildings,
            error,
        )
