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
import shapely
from shapely import Geometry
from shapely.errors import ShapelyError

from mapgen.config.network import redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError
from mapgen.sources.cache import cached, md5_of
from mapgen.sources.download import Downloader, MissingError, save_body
from mapgen.sources.http import TryAgainError, with_retries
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
    downloader = Downloader(settings)

    def entry(name: str, attempt: Callable[[Path], None]) -> Path:
        return cached(folder / name, lambda draft: with_retries(partial(attempt, draft), settings))

    index = entry(f"index-{fingerprint(url)}.json", partial(_get_index, downloader, url))
    files = []
    for region in choose_regions(_read_index(index, url), area):
        name = f"{re.sub(r'[^a-z0-9]+', '-', region.id.lower())[:60]}-{fingerprint(region.url)}.osm.pbf"
        files.append(entry(name, partial(_get_extract, downloader, region.url, index)))
    return files


def choose_regions(regions: list[Region], area: Geometry) -> list[Region]:
    """The smallest extracts that cover the area: two states, and never the whole West for a border town."""
    points = shapely.point_on_surface([region.outline for region in regions])
    sizes = shapely.area([region.outline for region in regions])

    def is_group(region: Region) -> bool:
        # A group, such as the West, contains several smaller regions. Maryland contains one: DC.
        # The index's `parent` cannot tell, because it does not put states under their groups.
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


def _get_index(downloader: Downloader, url: str, draft: Path) -> None:
    with downloader.get(url) as response:
        save_body(response, draft, max_bytes=MAX_INDEX_BYTES)
    _read_index(draft, url)


def _get_extract(downloader: Downloader, url: str, index: Path, draft: Path) -> None:
    md5 = _published_md5(downloader, url)
    # Named for its checksum, so that half of yesterday's extract is never finished with today's.
    part = draft.with_name(f"{fingerprint(url)}-{md5}.part")
    for other in draft.parent.glob(f"{fingerprint(url)}-*.part"):
        if other != part or md5 is None:
            other.unlink()
    try:
        downloader.resume(url, part, max_bytes=MAX_EXTRACT_BYTES)
    except MissingError:
        index.unlink(missing_ok=True)  # the extract has moved, and the next run needs a newer index
        raise
    matches = part.exists() and md5_of(part) == md5
    # A mirror may publish an extract before its checksum. Each block of a PBF has a checksum of its own.
    if not part.exists() or not _is_pbf(part, to_the_end=not matches):
        part.unlink(missing_ok=True)
        raise TryAgainError(f"{redact(url)} arrived damaged, or changed while it was being sent. {_AGAIN}")
    if md5 and not matches:
        log.warning("%s does not match its .md5 file, but reads to its end, so it is used.", redact(url))
    part.replace(draft)


def _published_md5(downloader: Downloader, url: str) -> str | None:
    """None on a mirror that publishes no checksums."""
    try:
        with downloader.get(f"{url}.md5") as response:
            start = next(response.iter_content(256), b"")
    except MissingError:
        return None
    found = re.match(rb"[0-9a-f]{32}\b", start.lower())
    return found[0].decode() if found else None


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
