"""What the tile routes need of a map, whether it is finished or made on demand."""

from dataclasses import dataclass
from typing import Literal, Protocol

from mapgen.geo import Bounds, Feature
from mapgen.service.xyz import Tile


@dataclass(frozen=True)
class About:
    source: Literal["live", "finished", "none"]
    description: str
    min_zoom: int = 0
    bounds: Bounds = (-180, -85, 180, 85)
    # A place with something to see. The middle of scattered imagery has nothing.
    centre: tuple[float, float] = (0, 0)
    compared: bool = False
    attribution: str | None = None


class MapSource(Protocol):
    about: About

    def version(self) -> object:
        """Changes when tiles made earlier are out of date."""

    def needs_inference(self, tile: Tile) -> bool: ...

    def features(self, tile: Tile, *, limit: int) -> tuple[list[Feature], bool]:
        """The largest `limit` of each class in and around the tile, whole, and whether there are more."""
