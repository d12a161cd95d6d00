"""A building or a road, as every stage passes it on."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal, cast

import shapely
from shapely import Geometry

from mapgen.geo.crs import G

Kind = Literal["building", "road"]
KINDS: tuple[Kind, Kind] = ("building", "road")

GeometryType = Literal["Polygon", "LineString"]
GEOMETRY_TYPES: dict[Kind, GeometryType] = {"building": "Polygon", "road": "LineString"}

DECIMALS = 7  # of a published coordinate: about a centimetre

Value = str | int | float | bool | None


@dataclass(frozen=True, slots=True)
class Feature:
    """A Polygon or a LineString in longitude and latitude."""

    kind: Kind
    geometry: Geometry
    properties: dict[str, Value] = field(default_factory=dict)

    def number(self, name: str, default: float = 0.0) -> float:
        value = self.properties.get(name)
        return float(value) if isinstance(value, int | float) else default


def rounded(lonlat: G) -> G:
    """With coordinates as they are published."""
    return cast(G, shapely.transform(lonlat, lambda xy: xy.round(DECIMALS)))


def geometry_id(kind: Kind, wkb: bytes) -> str:
    return kind[0] + hashlib.blake2b(wkb, digest_size=8).hexdigest()
