"""A building or a road, as every stage passes it on."""

from dataclasses import dataclass, field
from typing import Literal

from shapely import Geometry

Kind = Literal["building", "road"]
KINDS: tuple[Kind, Kind] = ("building", "road")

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
