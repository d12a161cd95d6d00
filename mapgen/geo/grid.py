"""The pixel lattice on the ground: one grid per UTM zone, with its origin at zero."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import shapely
from affine import Affine
from shapely import Geometry

from mapgen.geo.crs import LONLAT, Bounds, G, reproject, utm_crs, zone_of, zone_strip

# A straight line in UTM is curved in degrees. Pieces this long stray by under a millimetre.
_STRAIGHT_M = 100.0


@dataclass(frozen=True, order=True)
class Grid:
    """Columns count east from x = 0 and rows south from y = 0, so rows are negative in the US."""

    zone: int
    resolution_m: float

    @classmethod
    def at(cls, longitude: float, resolution_m: float) -> "Grid":
        return cls(zone_of(longitude), resolution_m)

    @property
    def crs(self) -> str:
        return utm_crs(self.zone)

    def to_metres(self, lonlat: G) -> G:
        return reproject(lonlat, LONLAT, self.crs)

    def to_lonlat(self, metres: G) -> G:
        return reproject(metres, self.crs, LONLAT)

    def window(self, bounds_m: Bounds) -> "Window":
        """The smallest window that holds the bounds. A hundredth of a pixel is rounding noise."""
        west, south, east, north = (value / self.resolution_m for value in bounds_m)
        col, row = math.floor(west + 0.01), math.floor(-north + 0.01)
        width, height = math.ceil(east - 0.01) - col, math.ceil(-south - 0.01) - row
        return Window(self, col, row, max(width, 1), max(height, 1))


@dataclass(frozen=True, order=True)
class Window:
    """A rectangle of pixels. A ground cell is a square window whose corner is a multiple of its size."""

    grid: Grid
    col: int
    row: int
    width: int
    height: int

    @property
    def key(self) -> str:
        """A name that is safe in a path."""
        return f"z{self.grid.zone}_{self.col}_{self.row}_{self.width}x{self.height}"

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def transform(self) -> Affine:
        size = self.grid.resolution_m
        return Affine(size, 0, self.col * size, 0, -size, -self.row * size)

    @property
    def bounds_m(self) -> Bounds:
        size, right, bottom = self.grid.resolution_m, self.col + self.width, self.row + self.height
        return self.col * size, -bottom * size, right * size, -self.row * size

    def outline(self) -> Geometry:
        """The window in longitude and latitude."""
        return self.grid.to_lonlat(shapely.segmentize(shapely.box(*self.bounds_m), _STRAIGHT_M))

    def owned_m(self) -> Geometry:
        """The part of the window, in metres, that lies in its own zone. The next zone maps the rest."""
        square = shapely.box(*self.bounds_m)
        west, _, east, _ = self.grid.to_lonlat(square).bounds
        if zone_of(west) == zone_of(east) == self.grid.zone:
            return square
        return shapely.intersection(square, _zone_ground_m(self.grid.zone))

    def expand(self, pixels: int) -> "Window":
        return Window(
            self.grid, self.col - pixels, self.row - pixels, self.width + 2 * pixels, self.height + 2 * pixels
        )

    def snap(self, multiple: int) -> "Window":
        """Round outward until every side lies on a multiple."""
        col, row = self.col - self.col % multiple, self.row - self.row % multiple
        right, bottom = self.col + self.width, self.row + self.height
        return Window(self.grid, col, row, right + -right % multiple - col, bottom + -bottom % multiple - row)

    def intersection(self, other: "Window") -> "Window | None":
        col, row = max(self.col, other.col), max(self.row, other.row)
        width = min(self.col + self.width, other.col + other.width) - col
        height = min(self.row + self.height, other.row + other.height) - row
        return Window(self.grid, col, row, width, height) if width > 0 and height > 0 else None

    def slices(self, within: "Window") -> tuple[slice, slice]:
        """Where this window lies in an array that covers a larger one."""
        top, left = self.row - within.row, self.col - within.col
        return slice(top, top + self.height), slice(left, left + self.width)

    def cells(self, size_px: int) -> Iterator["Window"]:
        """The lattice squares that this window touches, row by row from the north."""
        outer = self.snap(size_px)
        for row in range(outer.row, outer.row + outer.height, size_px):
            for col in range(outer.col, outer.col + outer.width, size_px):
                yield Window(self.grid, col, row, size_px, size_px)


@lru_cache
def _zone_ground_m(zone: int) -> Geometry:
    return reproject(shapely.segmentize(zone_strip(zone), 0.02), LONLAT, utm_crs(zone))
