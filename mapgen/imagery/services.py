"""The ImageSource for an ArcGIS service, a WMS, a WMTS or an XYZ template. Each flight is an image."""

import hashlib
import logging
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
import shapely
from shapely import Geometry, Point

from mapgen.config.network import unsigned
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, LimitError, SourceError
from mapgen.geo import LONLAT, Grid, Window, reproject, zone_of, zone_strip
from mapgen.geo.area import area_km2
from mapgen.imagery.bands import USUAL_BANDS, Bands
from mapgen.imagery.blocks import BlockCache
from mapgen.imagery.colours import Rgb
from mapgen.imagery.image import Image
from mapgen.imagery.limits import COARSEST_M
from mapgen.imagery.resample import load, resample
from mapgen.imagery.service_raster import ServiceRaster, count_tiles, in_tiles, needed_tiles, service_raster
from mapgen.imagery.service_tiles import BLANK_TOLERANCE, TileCache
from mapgen.imagery.source import ImagePixels
from mapgen.sources.arcgis import lock_rule
from mapgen.sources.service_client import OversizeError, ServiceClient
from mapgen.sources.services import describe_service
from mapgen.sources.tile_grid import DrawnImages, Flight, Service, TileGrid
from mapgen.store.files import fingerprint

# How long the tile that stands for a service's version is believed.
PROBE_AGE_S = 24 * 3600

# About 10 m around the area, so that the area's own edge clips the map.
_MARGIN_DEGREES = 1e-4
# Windows reach this far into the next zone.
_ZONE_MARGIN_DEGREES = 0.02
_WARNED_SHARE = 0.01
_MIN_HALVED_PX = 256

log = logging.getLogger(__name__)


class ServiceSource:
    def __init__(
        self,
        address: str,
        area: Geometry,
        settings: SourceSettings,
        *,
        resolution_m: float,
        bands: Bands | None = None,
        year: int | None = None,
        plans_only: bool = False,
    ) -> None:
        """With `plans_only`, no pixel is asked for, and no number of requests is refused."""
        self.bands, self.unreadable = bands, list[tuple[str, str]]()
        self._area, self._resolution_m, self._blocks = area, resolution_m, BlockCache()
        self._rasters: dict[tuple[str, Grid], ServiceRaster | None] = {}
        self._has_warned, self._probed_url = False, ""
        describe = partial(
            describe_service, address, area, settings, bands=bands.numbers if bands else None, year=year
        )
        # An area that is far too large is refused before its rasters are listed.
        fewest = area_km2(area) * 1e6 / (resolution_m * settings.request_px) ** 2
        self._adopt(describe(lists_flights=fewest <= 10 * settings.max_requests))
        self.tiles = TileCache(ServiceClient(self.service.url, settings))
        if year is not None and not any(flight.rasters for flight in self.service.flights):
            log.warning("%s does not list its flights, so --year is ignored.", self.service.url.public)
        if bands and max(bands.numbers) > 3 and not self.service.chooses_bands:
            raise InputError(f"{self.service.url.public} serves three bands. Correct --bands.")
        if not plans_only:
            self._start(settings.max_requests)
            self._announce()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_rasters": {}}

    def read(self, image: Image, window: Window) -> ImagePixels:
        if raster := self._raster(image, window.grid):
            return ImagePixels(*resample(raster, window))
        return ImagePixels(np.zeros((3, *window.shape), np.uint8), np.zeros(window.shape, bool))

    def prefetch(self, image: Image, window: Window) -> None:
        with suppress(SourceError):
            if raster := self._raster(image, window.grid):
                load(raster, window)

    def identity(self, image: Image) -> str:
        return image.version

    def local_files(self) -> set[Path]:
        return set()

    def qgis_raster(self, image: Image) -> None:
        """QGIS shows the service itself."""

    def close(self) -> None:
        self._blocks.clear()

    def flight_of(self, image: Image) -> Flight:
        return self._flights[image.id]

    def tile_grid(self, zone: int | None = None, *, wanted_m: float = 0.0) -> TileGrid:
        """The model's resolution, or for a coarser view a power of two of it, which views can share."""
        levels = math.floor(math.log2(max(wanted_m / self._resolution_m, 1)) + 0.01)
        return self.service.grid(
            zone or zone_of(self._centre.x), self._resolution_m * 2**levels, self._centre
        )

    def count_requests(self) -> int:
        """For mapping the whole area with an empty cache."""
        count, left = 0, self._area
        west, _, east, _ = self._area.bounds
        zones = (
            range(zone_of(west), zone_of(east) + 1) if isinstance(self.service.tiles, DrawnImages) else [None]
        )
        for image in self.images:
            for zone in zones:
                ground = left & image.footprint
                ground = ground & zone_strip(zone) if zone else ground
                count += count_tiles(needed_tiles(ground, self.tile_grid(zone))) if ground.area else 0
            left -= image.footprint
        return count

    def _adopt(self, service: Service, *, probe: str = "") -> None:
        self.service, ground = service, self._area.envelope.buffer(_MARGIN_DEGREES, join_style="mitre")
        ground = ground if service.extent is None else ground & service.extent
        self._centre = ground.centroid
        grid = self.tile_grid()
        resolution_m = float(f"{max(grid.pixel_m(self._centre), service.native_m or 0):.3g}")
        if not resolution_m <= COARSEST_M:
            raise LimitError(
                f"{service.url.public} has pixels of {resolution_m:g} m, and only up to {COARSEST_M:g} m "
                "can be mapped. Give sharper imagery."
            )
        self.images, self._flights = list[Image](), dict[str, Flight]()
        for flight in service.flights:
            footprint = ground if flight.footprint is None else ground & flight.footprint
            name = re.sub(r"[^\w.:,-]+", "_", "_".join(filter(None, (service.name, flight.name))))
            version = fingerprint(
                unsigned(grid.template), grid, service.revision, sorted(flight.rasters), probe
            )
            if (footprint & self._area).area:
                self.images.append(
                    Image(name, service.url.public, flight.date, footprint, resolution_m, version)
                )
                self._flights[name] = flight
        if not self.images:
            raise InputError(f"{service.url.public} has no imagery of this area. Check the area.")
        self._probe_digest = probe

    def _start(self, max_requests: int) -> None:
        self._refuse_too_many(max_requests)
        try:
            self._probe()
        except OversizeError:  # WMS 1.1.1 has no way to state its limit
            tiles = self.service.tiles
            if not isinstance(tiles, DrawnImages) or (side := min(tiles.max_shape) // 2) < _MIN_HALVED_PX:
                raise
            self._adopt(replace(self.service, tiles=replace(tiles, max_shape=(side, side))))
            self._start(max_requests)

    def _refuse_too_many(self, limit: int) -> None:
        if (count := self.count_requests()) > limit:
            raise LimitError(
                f"This area takes {count:,} requests to {self.service.url.public}, and the limit is "
                f"{limit:,}. Give a smaller area or, if the provider's terms allow it, "
                "raise sources.max_requests in a recipe."
            )

    def _probe(self) -> None:
        """Fail early, find the finest level that has tiles, and see whether the pixels have changed."""
        service, first, failure = self.service, self.tile_grid(), None
        levels = (
            [first] if isinstance(service.tiles, DrawnImages) else service.tiles[service.tiles.index(first) :]
        )
        flight, points = self.flight_of(self.images[0]), list(_spread(self._area & self.images[0].footprint))
        for number, grid in enumerate(levels):
            if failure or (number and grid.pixel_m(self._centre) > COARSEST_M):
                break
            tiles: dict[tuple[int, int], Rgb | None] = {}
            for point in points:
                x, y = in_tiles(point, grid).coords[0]
                row, col = math.floor(y), math.floor(x)
                if (row, col) not in tiles:
                    try:
                        tiles[row, col] = self._tile(flight, grid, row, col, max_age_s=PROBE_AGE_S)
                    except SourceError as error:  # one bad tile fails only its own cells
                        if failure or isinstance(error, OversizeError):
                            raise
                        failure, tiles[row, col] = error, None
                tile = tiles[row, col]
                down, across = int((y - row) * grid.tile_shape[0]), int((x - col) * grid.tile_shape[1])
                # A coarser tile may show other ground, and none here.
                if tile is not None and (not number or tile[:3, down, across].max() > BLANK_TOLERANCE):
                    if number:
                        service = replace(service, tiles=tuple(levels[number:]))
                    self._probed_url = grid.url(row, col)
                    self._adopt(
                        service, probe="" if flight.rasters else hashlib.sha256(tile.tobytes()).hexdigest()
                    )
                    return
        if failure:
            raise failure

    def _announce(self) -> None:
        service, resolution_m = self.service, self.images[0].resolution_m
        credit = " ".join(service.url.scrub(service.credit).split())[:200]
        log.info(
            "Reading %s%s. Its provider's terms apply.", service.url.public, f" ({credit})" if credit else ""
        )
        if resolution_m > 2 * self._resolution_m:
            log.warning(
                "%s has pixels of %g m here, so small buildings will be missed.",
                service.url.public,
                resolution_m,
            )
        share = (
            self._area - shapely.union_all([image.footprint for image in self.images])
        ).area / self._area.area
        if share > _WARNED_SHARE:
            log.warning("%s has no imagery of %.0f%% of the area.", service.url.public, 100 * share)

    def _raster(self, image: Image, wanted: Grid) -> ServiceRaster | None:
        if (image.id, wanted) not in self._rasters:
            grid, ground = (
                self.tile_grid(wanted.zone, wanted_m=wanted.resolution_m),
                self._area & image.footprint,
            )
            if grid.is_drawn:
                ground &= zone_strip(wanted.zone).buffer(_ZONE_MARGIN_DEGREES * max(1, wanted.resolution_m))
            needed, bands = needed_tiles(ground, grid), self.bands or USUAL_BANDS
            self._rasters[image.id, wanted] = (
                None
                if needed.is_empty
                else service_raster(
                    grid,
                    needed,
                    partial(self._mapped_tile, self.flight_of(image), grid),
                    key=fingerprint(image.id, grid, wanted.zone if grid.is_drawn else None, needed.bounds),
                    blocks=self._blocks,
                    bands=replace(bands, numbers=USUAL_BANDS.numbers)
                    if self.service.chooses_bands
                    else bands,
                    pixel_m=grid.pixel_m(self._centre),
                    wanted_m=wanted.resolution_m,
                )
            )
        return self._rasters[image.id, wanted]

    def _mapped_tile(self, flight: Flight, grid: TileGrid, row: int, col: int) -> Rgb | None:
        tile = self._tile(flight, grid, row, col)
        if tile is None and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s answers with blank images on some of the area, which is not mapped.",
                self.service.url.public,
            )
        return tile

    def _tile(
        self, flight: Flight, grid: TileGrid, row: int, col: int, *, max_age_s: float = math.inf
    ) -> Rgb | None:
        urls = [grid.url(row, col)]
        if flight.rasters:
            outline = reproject(shapely.box(*grid.bounds(row, col)), grid.crs, LONLAT)
            met = shapely.intersects(list(flight.rasters.values()), outline)
            ids, most = sorted(np.array(list(flight.rasters))[met].tolist()), self.service.max_locked_rasters
            # A server leaves out the rasters beyond its limit, without an error.
            rules = (lock_rule(ids[first : first + most]) for first in range(0, len(ids), most))
            urls = [f"{urls[0]}&mosaicRule={quote(rule, safe='')}" for rule in rules]
        whole = None
        for url in urls:
            version = fingerprint(
                self.service.revision, "" if url == self._probed_url else self._probe_digest
            )
            part = self.tiles.tile(url, grid, version=version, max_age_s=max_age_s)
            if part is not None:
                whole = (
                    part if whole is None else np.where(whole[:3].max(axis=0) > BLANK_TOLERANCE, whole, part)
                )
        return whole


def _spread(ground: Geometry) -> Iterator[Point]:
    """A point in the middle, and one in each quarter."""
    yield shapely.point_on_surface(ground)
    (west, south, east, north), middle = ground.bounds, ground.envelope.centroid
    for x, y in ((west, north), (east, north), (west, south), (east, south)):
        if (quarter := ground & shapely.box(x, y, middle.x, middle.y)).area:
            yield shapely.point_on_surface(quarter)
