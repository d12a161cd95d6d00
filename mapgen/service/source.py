"""What the tile routes need of a map, whether it is finished or made on demand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from mapgen.geo import KINDS, Bounds, Feature
from mapgen.service.xyz import Tile
from mapgen.store.coverage import CoveragePolygon


@dataclass(frozen=True)
class MapInfo:
    source: Literal["live", "finished", "none"]
    description: str
    min_zoom: int = 0
    bounds: Bounds = (-180, -85, 180, 85)
    # A point on the map's data. The middle of the bounds may be empty when the imagery is scattered.
    centre: tuple[float, float] = (0, 0)
    compared: bool = False
    attribution: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    # Changes with every decision.
    review_version: str | None = None


class MapSource(Protocol):
    info: MapInfo

    def coverage(self) -> Iterable[CoveragePolygon]: ...

    def needs_inference(self, tile: Tile) -> bool: ...

    def features(self, tile: Tile, *, limit: int, unconfirmed: bool = False) -> tuple[list[Feature], bool]:
        """The largest `limit` of each class in and around the tile, whole, and whether there are more."""


def largest(features: Sequence[Feature], *, limit: int) -> list[Feature]:
    """Up to `limit` of each class."""
    ordered = sorted(features, key=lambda feature: -feature.geometry.length)
    return [feature for kind in KINDS for feature in [f for f in ordered if f.kind == kind][:limit]]
