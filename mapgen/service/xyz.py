"""XYZ tiles: the Web Mercator squares that map clients ask for."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.geo import Bounds
from mapgen.geo.crs import G

TILE_PX = 256
# How far around a tile is drawn, so that strokes run on across its edges.
MARGIN_PX = 8

_EQUATOR_M = 40_075_016.686


@dataclass(frozen=True)
class Tile:
    z: int
    x: int
    y: int

    @classmethod
    def at(cls, longitude: float, latitude: float, z: int) -> "Tile":
        x, y = _to_world(np.array([[longitude, latitude]]))[0] * 2**z
        return cls(z, math.floor(x), math.floor(y))

    @property
    def resolution_m(self) -> float:
        """The ground that one pixel covers."""
        _, south, _, north = self.bounds()
        return _EQUATOR_M * math.cos(math.radians((south + north) / 2)) / 2.0**self.z / TILE_PX

    def bounds(self, *, margin_px: float = 0) -> Bounds:
        corners = np.array([[-margin_px, TILE_PX + margin_px], [TILE_PX + margin_px, -margin_px]])
        (west, south), (east, north) = self.to_lonlat(corners).tolist()
        return west, south, east, north

    def ancestor(self, z: int) -> "Tile":
        """The tile at zoom `z` that holds this one, or this one if it is no smaller."""
        levels = max(0, self.z - z)
        return Tile(self.z - levels, self.x >> levels, self.y >> levels)

    def to_lonlat(self, pixels: NDArray[np.float64]) -> NDArray[np.float64]:
        x, y = ((pixels / TILE_PX + (self.x, self.y)) / 2**self.z).T
        return np.column_stack([x * 360 - 180, np.degrees(np.arctan(np.sinh(np.pi * (1 - 2 * y))))])

    def to_pixels(self, lonlat: G, *, size: int = TILE_PX) -> G:
        """Move geometry into a picture of the tile, whose origin is the north-west corner."""
        return cast(
            G, shapely.transform(lonlat, lambda xy: (_to_world(xy) * 2**self.z - (self.x, self.y)) * size)
        )


def _to_world(lonlat: NDArray[np.float64]) -> NDArray[np.float64]:
    """Web Mercator, with the world scaled to the unit square."""
    northing = np.arcsinh(np.tan(np.radians(lonlat[:, 1])))
    return np.column_stack([(lonlat[:, 0] + 180) / 360, (1 - northing / np.pi) / 2])
