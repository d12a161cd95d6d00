"""XYZ tiles: the Web Mercator squares that map clients ask for, and the pixels within them."""

import math
from dataclasses import dataclass
from typing import cast

import morecantile
import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import Transformer

from mapgen.geo import LONLAT, Bounds
from mapgen.geo.crs import G

TILE_PX = 256
# How far around a tile is drawn, so that strokes run on across its edges.
MARGIN_PX = 8

_TILES = morecantile.tms.get("WebMercatorQuad")
# With force_over, the margin of a tile at the antimeridian does not wrap to the other side of the world.
_TO_MERCATOR = Transformer.from_crs(LONLAT, "EPSG:3857", always_xy=True, force_over=True)


@dataclass(frozen=True)
class Tile:
    z: int
    x: int
    y: int

    @classmethod
    def at(cls, longitude: float, latitude: float, z: int) -> "Tile":
        return cls(**_TILES.tile(longitude, latitude, z)._asdict())

    @property
    def resolution_m(self) -> float:
        """The ground that one pixel covers."""
        _, south, _, north = self.bounds()
        return _TILES.matrix(self.z).cellSize * math.cos(math.radians((south + north) / 2))

    def bounds(self, *, margin_px: float = 0) -> Bounds:
        corners = np.array([[-margin_px, TILE_PX + margin_px], [TILE_PX + margin_px, -margin_px]])
        (west, south), (east, north) = self.to_lonlat(corners).tolist()
        return west, south, east, north

    def ancestor(self, z: int) -> "Tile":
        """The tile at zoom `z` that holds this one, or this one if it is no smaller."""
        return self if self.z <= z else Tile(**_TILES.parent(self._index, zoom=z)[0]._asdict())

    def to_lonlat(self, pixels: NDArray[np.float64]) -> NDArray[np.float64]:
        corner_m, pixel_m = self._georeference(TILE_PX)
        x, y = (corner_m + pixels * pixel_m).T
        return np.column_stack(_TO_MERCATOR.transform(x, y, direction="INVERSE"))

    def to_pixels(self, lonlat: G, *, size: int = TILE_PX) -> G:
        """Move geometry into a picture of the tile, whose origin is the north-west corner."""
        corner_m, pixel_m = self._georeference(size)
        mercator = shapely.transform(lonlat, _TO_MERCATOR.transform, interleaved=False)
        return cast(G, shapely.transform(mercator, lambda xy: (xy - corner_m) / pixel_m))

    @property
    def _index(self) -> morecantile.Tile:
        return morecantile.Tile(self.x, self.y, self.z)

    def _georeference(self, size_px: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The north-west corner and the step from pixel to pixel, in Web Mercator metres."""
        west, south, east, north = _TILES.xy_bounds(self._index)
        return np.array([west, north]), np.array([east - west, south - north]) / size_px
