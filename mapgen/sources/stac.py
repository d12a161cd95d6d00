"""Searching a STAC API for the scenes of an area."""

import datetime
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import shapely
from pystac_client import ItemSearch
from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO
from shapely import Geometry
from shapely.errors import ShapelyError
from shapely.geometry import mapping, shape

from mapgen.config.network import redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, LimitError, SourceError
from mapgen.sources.http import open_session, unreachable

# A page of 1,000 is allowed, but comes nearer to the service's limit of 30 s.
PAGE_SIZE = 500
# All flights over the contiguous US come to about 1.5 million.
MAX_ITEMS = 3_000_000
_MAX_SEARCH_PARTS = 500
_REVISION_KEYS = ("updated", "file:checksum", "file:size")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Projection:
    """Where the catalogue says that the pixels lie."""

    crs: str
    transform: tuple[float, ...]
    height: int
    width: int


@dataclass(frozen=True, slots=True)
class Scene:
    id: str
    # Unsigned, since a token expires.
    url: str
    date: datetime.date | None
    # The year of the campaign, which a winter flight may miss.
    year: int | None
    state: str | None
    footprint: Geometry
    resolution_m: float | None
    projection: Projection | None
    # What the item says about the version of its file, if anything.
    revision: tuple[str, ...] = ()


def search(area: Geometry, settings: SourceSettings) -> Iterator[Scene]:
    """Every scene that meets the area, of any year."""
    url = f"{settings.stac_url.rstrip('/')}/search"
    shapely.prepare(area)
    without_asset, found = 0, False
    for item in _items(url, area, settings):
        try:
            if settings.asset not in item["assets"]:
                without_asset, others = without_asset + 1, ", ".join(item["assets"])
                continue
            scene = read_item(item, settings.asset, base_url=url)
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, ShapelyError) as error:
            raise SourceError(
                f"{redact(url)} lists an item that is not valid STAC ({error!r}). Check sources.stac_url."
            ) from error
        found = True
        if area.intersects(scene.footprint):
            yield scene
    if without_asset and not found:
        raise InputError(
            f"No item of {redact(url)} has an asset {settings.asset!r}. Set sources.asset: {others}."
        )
    if without_asset:
        log.warning("%d items have no asset %r, and are left out.", without_asset, settings.asset)


def read_item(item: Mapping[str, Any], asset_name: str, *, base_url: str) -> Scene:
    asset = item["assets"][asset_name]
    properties = {**item["properties"], **asset}
    own_url = next((link["href"] for link in item.get("links", []) if link.get("rel") == "self"), base_url)
    url = urljoin(urljoin(base_url, own_url), asset["href"])
    if urlsplit(url).scheme not in ("http", "https", "s3", "gs", "az"):
        raise ValueError("its asset is not a URL")
    # Items do not always say who pays, and all of NAIP's copies on AWS bill the reader.
    if url.startswith("s3://") and not {"AWS_REQUEST_PAYER", "AWS_NO_SIGN_REQUEST"} & set(os.environ):
        raise InputError(
            f"{redact(url)} may be billed to whoever reads it. To accept that, set your AWS credentials and "
            "AWS_REQUEST_PAYER=requester, or for a free bucket set AWS_NO_SIGN_REQUEST=YES."
        )
    taken = properties.get("datetime")
    date = datetime.date.fromisoformat(taken[:10]) if taken else None
    # A scene flown over a span of days has a year, but no date.
    year = properties.get("naip:year") or (taken or properties.get("end_datetime") or "")[:4]
    footprint = shape(item["geometry"])
    return Scene(
        id=str(item["id"]),
        url=url,
        date=date,
        year=int(year) if year else None,
        state=str(properties["naip:state"]).lower() if properties.get("naip:state") else None,
        footprint=footprint if footprint.is_valid else shapely.make_valid(footprint),
        resolution_m=float(properties["gsd"]) if properties.get("gsd") else None,
        projection=_projection(properties),
        revision=tuple(str(properties[key]) for key in _REVISION_KEYS if key in properties),
    )


def _projection(properties: Mapping[str, Any]) -> Projection | None:
    crs = properties.get("proj:code") or (properties.get("proj:epsg") and f"EPSG:{properties['proj:epsg']}")
    if not (crs and properties.get("proj:transform") and properties.get("proj:shape")):
        return None
    a, b, c, d, e, f = map(float, properties["proj:transform"][:6])
    height, width = map(int, properties["proj:shape"])
    return Projection(str(crs), (a, b, c, d, e, f), height, width)


def _items(url: str, area: Geometry, settings: SourceSettings) -> Iterator[dict[str, Any]]:
    # A county's outline is too long for a request, and a box around two towns would hold all between them.
    parts = shapely.get_parts(area)
    hulls = shapely.union_all(shapely.convex_hull(parts if len(parts) <= _MAX_SEARCH_PARTS else [area]))
    seen: set[str] = set()
    client = StacApiIO()
    with open_session(settings) as client.session:
        query = ItemSearch(
            url, stac_io=client, collections=[settings.collection], intersects=mapping(hulls), limit=PAGE_SIZE
        )
        try:
            for page in query.pages_as_dicts():
                fresh = {item["id"]: item for item in page["features"] if item["id"] not in seen}
                if not fresh:
                    raise SourceError(f"{redact(url)} gives the same page again and again. Try again later.")
                seen.update(fresh)
                if len(seen) > MAX_ITEMS:
                    raise LimitError(f"The area holds over {MAX_ITEMS:,} scenes, the limit. Map it in parts.")
                yield from fresh.values()
        except APIError as error:
            raise _refused(url, error) from error
        except LimitError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise SourceError(
                f"{redact(url)} did not answer as a STAC API does. Check sources.stac_url, or try later."
            ) from error


def _refused(url: str, error: APIError) -> SourceError:
    if isinstance(error.__context__, requests.RequestException):
        return unreachable(url, error.__context__)
    status = getattr(error, "status_code", None)
    cause = f"it answered HTTP {status}" if status else "its answer is not text"
    return SourceError(f"Cannot search {redact(url)}: {cause}. Check sources.stac_url, or try again later.")
