"""OSM of a large area from Geofabrik's daily extracts."""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

import osmium
import requests
import shapely
from shapely import Geometry
from shapely.errors import ShapelyError

from mapgen.config.network import redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError
from mapgen.sources.cache import TryAgainError, cached, md5_of, save_body, with_retries
from mapgen.sources.http import open_session, unreachable
from mapgen.store.files import fingerprint

log = logging.getLogger(__name__)

MAX_INDEX_BYTES = 10**8
MAX_EXTRACT_BYTES = 5 * 10**10

_AGAIN = "Run the command again later."


@dataclass(frozen=True)
class Region:
    id: str
    url: str
    outline: Geometry


def download_extracts(area: Geometry, settings: SourceSettings) -> list[Path]:
    """Cached PBF files that together cover the area."""
    url, folder = settings.geofabrik_url, settings.cache_folder / "geofabrik"
    with open_session(settings) as session:

        def entry(name: str, attempt: Callable[[Path], None]) -> Path:
            return cached(folder / name, partial(_patiently, attempt, settings))

        index = entry(f"index-{fingerprint(url)}.json", partial(_get_index, session, url))
        files = []
        for region in choose_regions(_read_index(index, url), area):
            name = f"{re.sub(r'[^a-z0-9]+', '-', region.id.lower())[:60]}-{fingerprint(region.url)}.osm.pbf"
            files.append(entry(name, partial(_get_extract, session, region.url, index)))
        return files


def choose_regions(regions: list[Region], area: Geometry) -> list[Region]:
    """The smallest extracts that cover the area: two states, and never the whole West for a border town."""
    points = shapely.point_on_surface([region.outline for region in regions])
    sizes = shapely.area([region.outline for region in regions])

    def is_group(region: Region) -> bool:
        # By shape, since `parent` does not put states under their groups. Maryland holds just one other.
        return bool((shapely.contains(region.outline, points) & (sizes < region.outline.area)).sum() > 1)

    touching = sorted(
        (region for region in regions if region.outline.intersects(area)), key=lambda r: r.outline.area
    )
    if not touching:
        raise InputError("No Geofabrik extract covers the area. Check the area, or give OSM with --osm FILE.")
    chosen = [region for region in touching if not is_group(region)] or touching[:1]
    # Outlines overlap along borders. Drop each extract that adds nothing, the largest first.
    for region in chosen[::-1]:
        others = shapely.union_all([other.outline for other in chosen if other is not region])
        if region.outline.intersection(area).difference(others).area <= 1e-9 * area.area and len(chosen) > 1:
            chosen.remove(region)
    uncovered = area.difference(shapely.union_all([region.outline for region in chosen])).area
    if uncovered > 0.01 * area.area:
        log.warning(
            "%.0f%% of the area is at sea or in no extract, and has no OSM.", 100 * uncovered / area.area
        )
    return chosen


def _patiently(attempt: Callable[[Path], None], settings: SourceSettings, draft: Path) -> None:
    with_retries(partial(attempt, draft), retries=settings.retries, wait_s=settings.retry_wait_s)


def _read_index(path: Path, url: str) -> list[Region]:
    try:
        regions = [
            Region(
                str(feature["properties"]["id"]),
                urljoin(url, feature["properties"]["urls"]["pbf"]),
                shapely.make_valid(shapely.geometry.shape(feature["geometry"])),
            )
            for feature in json.loads(path.read_bytes())["features"]
            if feature.get("geometry") and "pbf" in feature["properties"].get("urls", {})
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ShapelyError):
        regions = []
    if not regions:
        raise TryAgainError(
            f"{redact(url)} did not send an index of extracts with outlines. Check sources.geofabrik_url."
        )
    return regions


def _get_index(session: requests.Session, url: str, draft: Path) -> None:
    with _open(session, url) as response:
        _save(response, draft, MAX_INDEX_BYTES)
    _read_index(draft, url)


def _get_extract(session: requests.Session, url: str, index: Path, draft: Path) -> None:
    md5 = _published_md5(session, url)
    # Named for its checksum, so that half of yesterday's extract is never finished with today's.
    part = draft.with_name(f"{fingerprint(url)}-{md5}.part")
    for other in draft.parent.glob(f"{fingerprint(url)}-*.part"):
        if other != part or md5 is None:
            other.unlink()
    headers = {"Accept-Encoding": "identity"}  # a range counts the bytes as they are sent
    if part.exists():
        headers["Range"] = f"bytes={part.stat().st_size}-"
    with _open(session, url, headers=headers, also=(404, 416)) as response:
        if response.status_code == requests.codes.not_found:
            index.unlink(missing_ok=True)  # the extract has moved, and the next run needs a newer index
            raise unreachable(url, requests.HTTPError(response=response))
        if response.ok:  # 416 says that there is no more to send
            _save(response, part, MAX_EXTRACT_BYTES)
    if not part.exists() or (md5 and md5_of(part) != md5) or not _is_pbf(part, to_the_end=md5 is None):
        part.unlink(missing_ok=True)
        raise TryAgainError(f"{redact(url)} arrived damaged, or changed while it was being sent. {_AGAIN}")
    part.replace(draft)


def _published_md5(session: requests.Session, url: str) -> str | None:
    """None on a mirror that publishes no checksums."""
    with _open(session, f"{url}.md5", also=(403, 404)) as response:
        try:
            start = next(response.iter_content(256), b"") if response.ok else b""
        except requests.RequestException as error:
            raise TryAgainError(str(unreachable(response.url, error))) from error
    found = re.match(rb"[0-9a-f]{32}\b", start.lower())
    return found[0].decode() if found else None


def _open(
    session: requests.Session, url: str, *, headers: dict[str, str] | None = None, also: tuple[int, ...] = ()
) -> requests.Response:
    """The session has already retried whatever fails here."""
    try:
        response = session.get(url, headers=headers, stream=True)
        if response.status_code not in also:
            response.raise_for_status()
    except requests.RequestException as error:
        raise unreachable(url, error) from error
    return response


def _save(response: requests.Response, path: Path, max_bytes: int) -> None:
    try:
        save_body(response, path, max_bytes=max_bytes)
    except requests.RequestException as error:
        raise TryAgainError(str(unreachable(response.url, error))) from error


def _is_pbf(path: Path, *, to_the_end: bool) -> bool:
    entities = osmium.osm.RELATION if to_the_end else osmium.osm.NOTHING
    try:
        with osmium.io.Reader(osmium.io.File(str(path.absolute()), "pbf"), entities) as reader:
            reader.header()
            if to_the_end:
                osmium.apply(reader)
    except RuntimeError:
        return False
    return True
