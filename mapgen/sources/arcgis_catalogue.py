"""The rasters that an ImageServer's mosaic is made of, grouped into flights. Pixels carry no date."""

import datetime
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError
from shapely import Geometry

from mapgen.errors import InputError, LimitError, SourceError
from mapgen.geo import LONLAT, reproject
from mapgen.sources.service_client import RefusedRequestError, ServiceClient
from mapgen.sources.service_urls import ServiceUrl
from mapgen.sources.tile_grid import Flight, crs_named

MAX_RASTERS = 100_000

# Without case and underscores. The first is USGS's, and the second USDA's.
_DATE_FIELDS = (
    "acquisitiondate",
    "qqdate",
    "flightdate",
    "srcimgdate",
    "imagedate",
    "capturedate",
    "acqdate",
)
_YEAR_FIELDS = ("year", "yearts")
# Other categories are overviews, which mix flights.
_PRIMARY = 1
# Of the area. An older flight that adds less only fills the rounding between footprints.
_MIN_NEW_SHARE = 1e-6

log = logging.getLogger(__name__)


def crs_of_reference(reference: dict[str, Any] | None) -> str | None:
    """Of Esri's `spatialReference`."""
    for key in ("latestWkid", "wkid"):
        if crs := crs_named(str((reference or {}).get(key) or "")):
            return crs
    with suppress(ProjError, KeyError, TypeError):
        return CRS((reference or {})["wkt"]).to_wkt()
    return None


def find_flights(
    client: ServiceClient, url: ServiceUrl, area: Geometry, *, id_field: str, year: int | None
) -> tuple[Flight, ...]:
    """The newest first, without those that newer ones hide."""
    by_day: dict[tuple[int, ...], dict[int, Geometry]] = defaultdict(dict)
    try:
        for number, day, footprint in _rasters(client, url, area, id_field.lower().replace("_", "")):
            by_day[day][number] = footprint
    except RefusedRequestError as error:
        log.warning("%s The flight is not pinned, and has no date.", error)
        return (Flight(),)
    if not by_day:
        raise InputError(
            f"{url.public} has no imagery of this area. Check the area, or give another service."
        )
    years = sorted({day[0] for day in by_day if day})
    if not years:  # the server's own order is then the best guess at the newest
        return (Flight(footprint=shapely.union_all(list(by_day[()].values()))),)
    if year is not None and year not in years:
        raise InputError(
            f"{url.public} has no imagery of this area from {year}, only {', '.join(map(str, years))}."
        )
    flights, left = [], area
    for day in sorted(by_day, reverse=True):
        footprint = shapely.union_all(list(by_day[day].values()))
        if (year is None or day[:1] == (year,)) and (left & footprint).area > _MIN_NEW_SHARE * area.area:
            date = datetime.date(*day) if len(day) == 3 else None
            flights.append(Flight(str(date or (day[0] if day else "")), date, footprint, by_day[day]))
            left -= footprint
    return tuple(flights)


def _rasters(
    client: ServiceClient, url: ServiceUrl, area: Geometry, id_field: str
) -> Iterator[tuple[int, tuple[int, ...], Geometry]]:
    search = {
        "geometry": ",".join(f"{value:.7f}" for value in area.bounds),
        "geometryType": "esriGeometryEnvelope",
        "inSR": 4326,
        "spatialRel": "esriSpatialRelIntersects",
        "where": "1=1",
        "outFields": "*",
        "returnGeometry": "true",
        "outSR": 4326,
        "f": "json",
    }
    seen: set[int] = set()
    while True:
        # Old servers refuse an offset, even of 0.
        page = client.json(url.request(f"{url.base}/query", **search, resultOffset=len(seen) or None))
        crs, before = crs_of_reference(page.get("spatialReference")) or LONLAT, len(seen)
        for feature in page["features"]:
            fields = {key.lower().replace("_", ""): value for key, value in feature["attributes"].items()}
            seen.add(number := int(fields[id_field]))
            footprint = _footprint(feature.get("geometry"), crs) or area.envelope
            if fields.get("category") in (None, _PRIMARY) and footprint.intersects(area):
                yield number, _day_of(fields), footprint
        if not page.get("exceededTransferLimit"):
            return
        if len(seen) == before:
            raise SourceError(
                f"{url.public} lists only {len(seen):,} of its rasters here. Give a smaller area."
            )
        if len(seen) > MAX_RASTERS:
            raise LimitError(
                f"{url.public} has over {MAX_RASTERS:,} rasters here, the limit. Map it in parts."
            )


def _footprint(geometry: dict[str, Any] | None, crs: str) -> Geometry | None:
    """With its holes filled: the pixels there are blank."""
    rings = [shapely.Polygon([point[:2] for point in ring]) for ring in (geometry or {}).get("rings", ())]
    return reproject(shapely.union_all(shapely.make_valid(rings)), crs, LONLAT) if rings else None


def _day_of(fields: dict[str, Any]) -> tuple[int, ...]:
    """The year, month and day, or the year, or nothing."""
    for name in _DATE_FIELDS:
        if day := parse_day(fields.get(name)):
            return day.year, day.month, day.day
    for value in map(fields.get, _YEAR_FIELDS):
        if re.fullmatch(r"(19|20)\d\d(\.0)?", str(value)):
            return (int(str(value)[:4]),)
        if day := parse_day(value):
            return (day.year,)
    return ()


def parse_day(value: object) -> datetime.date | None:
    """From milliseconds since 1970, as ArcGIS gives dates, or from 20240618, 2024-06-18 or 6/18/2024."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float) and abs(value) > 10**10:
            return (datetime.datetime(1970, 1, 1) + datetime.timedelta(milliseconds=value)).date()
        if found := re.match(r"((?:19|20)\d\d)[-/]?(\d\d)[-/]?(\d\d)(?![\d/])", str(value)):
            return datetime.date(*map(int, found.groups()))
        if found := re.match(r"(\d\d?)/(\d\d?)/(\d{4})", str(value)):
            return datetime.date(int(found[3]), int(found[1]), int(found[2]))
    return None
