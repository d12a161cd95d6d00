"""What all imagery services come down to: a grid of tiles, with a URL for each."""

import datetime
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import shapely
from pyproj import CRS, Geod
from pyproj.exceptions import ProjError
from shapely import Geometry, Point

from mapgen.errors import InputError
from mapgen.geo import LONLAT, Bounds, transformer, utm_crs
from mapgen.sources.service_urls import ServiceUrl

WEB_MERCATOR = "EPSG:3857"

_MERCATOR_CODES = ("3857", "900913", "102100", "102113", "3785")
_LAST_NAD83_ZONE = 23
# Pixels may be this much coarser than the model's before the next level is taken, at four times the requests.
_COARSER = 1.1
# Pixels that will be resampled a second time are asked for finer, because each resampling blurs.
_FINER = 0.75
_MIN_REQUEST_PX = 64


@dataclass(frozen=True)
class TileGrid:
    crs: str
    # The corner of tile 0, 0, and the width and height of a pixel, in the units of the CRS.
    west: float
    north: float
    pixel: tuple[float, float]
    # Height and width in pixels.
    tile_shape: tuple[int, int]
    # With {z}, {x}, {y} and {-y} for a stored tile, or {bbox} for one that the server draws.
    template: str = field(repr=False)
    level: str = ""
    # Rows and columns of tiles, where the service states them.
    shape: tuple[int, int] | None = None
    is_northing_first: bool = False

    @property
    def is_drawn(self) -> bool:
        return "{bbox}" in self.template

    def bounds(self, row: int, col: int) -> Bounds:
        width, height = self.pixel[0] * self.tile_shape[1], self.pixel[1] * self.tile_shape[0]
        west, north = self.west + col * width, self.north - row * height
        return west, north - height, west + width, north

    def url(self, row: int, col: int) -> str:
        west, south, east, north = self.bounds(row, col)
        box = (south, west, north, east) if self.is_northing_first else (west, south, east, north)
        fields = {"z": self.level, "x": col, "y": row, "-y": (self.shape or (0, 0))[0] - 1 - row}
        return fill(self.template, fields | {"bbox": ",".join(f"{value:.14g}" for value in box)})

    def pixel_m(self, near: Point) -> float:
        across_m, down_m = metres_per_unit(self.crs, near)
        return math.sqrt(across_m * self.pixel[0] * down_m * self.pixel[1])


@dataclass(frozen=True)
class Flight:
    """The pixels of one day or year, or all that a service shows."""

    # Ends the image's id.
    name: str = ""
    date: datetime.date | None = None
    # In longitude and latitude.
    footprint: Geometry | None = None
    # The ids of an ImageServer's rasters, to which requests are locked, with their footprints.
    rasters: Mapping[int, Geometry] = field(default_factory=dict)


@dataclass(frozen=True)
class DrawnImages:
    """How to ask a server that draws any box."""

    # With {bbox}, {width}, {height}, and {crs} or {wkid}.
    template: str = field(repr=False)
    # The server's name for each CRS that it offers. None if it offers all.
    crs_names: Mapping[str, str] | None
    is_nad83: bool
    max_shape: tuple[int, int]
    follows_axis_order: bool
    # The <Service> element of GDAL's WMS driver, for QGIS.
    gdal_service: Mapping[str, str] = field(repr=False)

    def grid(self, zone: int, resolution_m: float, near: Point) -> TileGrid:
        """In the zone's own CRS if possible, so that the pixels need no second resampling."""
        utm = [utm_crs(zone), *([f"EPSG:{26900 + zone}"] if zone <= _LAST_NAD83_ZONE else [])]
        wanted = [*(reversed(utm) if self.is_nad83 else utm), WEB_MERCATOR]
        crs = wanted[0] if self.crs_names is None else _best_crs(wanted, list(self.crs_names), near)
        pixel = resolution_m, resolution_m
        if crs not in utm:  # rounded, so that nearby areas share their tiles
            across_m, down_m = (metres / _FINER for metres in metres_per_unit(crs, near))
            pixel = float(f"{resolution_m / across_m:.2g}"), float(f"{resolution_m / down_m:.2g}")
            pixel = pixel if CRS(crs).is_geographic else (pixel[0], pixel[0])
        height, width = (max(size, _MIN_REQUEST_PX) for size in self.max_shape)
        name = (self.crs_names or {}).get(crs, crs)
        fields = {"width": width, "height": height, "crs": name, "wkid": crs.partition(":")[2]}
        is_swapped = self.follows_axis_order and name.upper() != "CRS:84" and is_northing_first(crs)
        return TileGrid(
            crs, 0, 0, pixel, (height, width), fill(self.template, fields), is_northing_first=is_swapped
        )


@dataclass(frozen=True)
class Service:
    url: ServiceUrl
    # Begins the ids of its images.
    name: str
    # Stored tiles, the finest first, or how to have them drawn.
    tiles: tuple[TileGrid, ...] | DrawnImages
    # In longitude and latitude, where it is stated.
    extent: Geometry | None = None
    native_m: float | None = None
    flights: tuple[Flight, ...] = (Flight(),)
    max_locked_rasters: int = 20
    # What the service says that may change with its pixels.
    revision: object = None
    credit: str = ""
    # Whether the server has applied the user's choice of bands.
    chooses_bands: bool = False

    def grid(self, zone: int, resolution_m: float, near: Point) -> TileGrid:
        if isinstance(self.tiles, DrawnImages):
            return self.tiles.grid(zone, resolution_m, near)
        fine_enough = [grid for grid in self.tiles if grid.pixel_m(near) <= resolution_m * _COARSER]
        return fine_enough[-1] if fine_enough else self.tiles[0]


def fill(template: str, fields: Mapping[str, object]) -> str:
    return re.sub(r"\{([\w-]+)\}", lambda found: str(fields.get(found[1], found[0])), template)


def metres_per_unit(crs: str, near: Point) -> tuple[float, float]:
    """Along x and y, on the ground."""
    x, y = transformer(LONLAT, crs).transform(near.x, near.y)
    step = 1e-4 if CRS(crs).is_geographic else 10.0
    lon, lat = transformer(crs, LONLAT).transform([x, x, x + step, x], [y, y, y, y + step])
    across_m, down_m = Geod(ellps="WGS84").inv(lon[:2], lat[:2], lon[2:], lat[2:])[2]
    return across_m / step, down_m / step


def is_northing_first(crs: str) -> bool:
    return CRS(crs).axis_info[0].direction == "north"


def crs_named(name: str) -> str | None:
    """From a code or a URN of OGC or Esri. None for one that PROJ lacks."""
    code = re.split("[:/]", name.strip())[-1]
    if code in _MERCATOR_CODES:
        return WEB_MERCATOR
    if code.upper() in ("84", "CRS84"):
        return LONLAT
    for authority in ("EPSG", "ESRI") if code.isdecimal() else ():
        try:
            CRS(f"{authority}:{code}")
        except ProjError:
            continue
        return f"{authority}:{code}"
    return None


def lonlat_extent(crs: str, bounds: Sequence[float]) -> Geometry | None:
    west, south, east, north = bounds
    try:
        box = transformer(crs, LONLAT).transform_bounds(west, south, east, north, densify_pts=50)
    except ProjError:
        return None
    return shapely.box(*box) if all(map(math.isfinite, box)) and box[0] < box[2] and box[1] < box[3] else None


def _best_crs(wanted: list[str], offered: list[str], near: Point) -> str:
    for crs in wanted:
        if crs in offered:
            return crs
    for crs in sorted(offered, key=lambda crs: CRS(crs).is_geographic):
        use = CRS(crs).area_of_use
        if crs == LONLAT or (use and shapely.box(*use.bounds).buffer(1).covers(near)):
            return crs
    raise InputError("The service offers no coordinate system that suits this area. Check the area.")
