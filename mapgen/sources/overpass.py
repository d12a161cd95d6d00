"""OSM of a small area from the Overpass API, in one polite request."""

import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import requests
import shapely
from shapely import Geometry

from mapgen.config.network import MAX_WAIT_S, redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, SourceError
from mapgen.geo import Bounds
from mapgen.geo.area import area_km2
from mapgen.geo.json_files import is_json
from mapgen.geo.unpacking import text_head_of
from mapgen.sources.cache import cached
from mapgen.sources.download import save_body
from mapgen.sources.http import BUSY, TryAgainError, open_session, unreachable, with_retries
from mapgen.sources.overpass_json import convert_to_pbf
from mapgen.store.files import fingerprint

MAX_BOXES = 32
MAX_ANSWER_BYTES = 10**9  # what Overpass allows one user in a day

_REMEDY = "Run the command again later."


def query_boxes(area: Geometry, settings: SourceSettings) -> list[Bounds] | None:
    """The boxes to ask for, or None if the area is too much for Overpass."""
    # The whole box if it will do, and else one for each piece of the area.
    for pieces in ([area], shapely.get_parts(area)):
        boxes = sorted({_rounded_outward(piece.bounds) for piece in pieces})
        sizes_km2 = (area_km2(shapely.box(*box)) for box in boxes)
        if len(boxes) <= MAX_BOXES and sum(sizes_km2) <= settings.overpass_max_km2:
            return boxes
    return None


def download_boxes(
    boxes: Sequence[Bounds], settings: SourceSettings, *, building_keys: Sequence[str]
) -> Path:
    """A cached PBF file with the whole buildings and roads that meet the boxes."""
    selection = _selection(boxes, building_keys)
    query = f"[out:json][timeout:{math.ceil(settings.timeout_s)}];({selection});(._;>;);out body;"

    def fill(draft: Path) -> None:
        with_retries(lambda: _ask(query, draft, settings), settings)

    return cached(cache_path(boxes, settings, building_keys=building_keys), fill)


def cache_path(boxes: Sequence[Bounds], settings: SourceSettings, *, building_keys: Sequence[str]) -> Path:
    name = fingerprint(settings.overpass_url, _selection(boxes, building_keys))
    return settings.cache_folder / "overpass" / f"{name}.osm.pbf"


def _selection(boxes: Sequence[Bounds], building_keys: Sequence[str]) -> str:
    # Overpass reads strings as JSON writes them, so a key from a recipe stays a key.
    keys = [json.dumps(key, ensure_ascii=False) for key in building_keys]
    kinds = ['way["highway"]', *(f"way[{key}]" for key in keys)]
    kinds += [f'relation["type"="multipolygon"][{key}]' for key in keys]
    return "".join(
        f"{kind}({south},{west},{north},{east});" for west, south, east, north in boxes for kind in kinds
    )


def _ask(query: str, draft: Path, settings: SourceSettings) -> None:
    url, name = settings.overpass_url, redact(settings.overpass_url)
    # The session's own retries would come at once, while the server still works on the first request.
    session = open_session(settings.model_copy(update={"retries": 0}), retry_statuses=())
    with session, tempfile.TemporaryDirectory(dir=draft.parent, ignore_cleanup_errors=True) as folder:
        answer = Path(folder) / "answer.json"
        try:
            # Longer than the query's own limit, to hear the server say that it ran out of time.
            with session.post(
                url, data={"data": query}, stream=True, timeout=1.5 * settings.timeout_s
            ) as response:
                _check_status(response, name, settings)
                save_body(response, answer, max_bytes=MAX_ANSWER_BYTES)
        except requests.RequestException as error:
            raise TryAgainError(str(unreachable(url, error))) from error
        try:
            if not is_json(text_head_of(answer)):
                raise InputError("Its answer is not JSON, as when the server is busy.")
            convert_to_pbf(answer, draft, "Its answer")
        except InputError as error:
            cause = str(error).rpartition(". ")[0] or str(error).rstrip(".")
            raise TryAgainError(
                f"Cannot get OSM from {name}: i{cause[1:]}. {_REMEDY}", wait_s=settings.overpass_wait_s
            ) from error


def _check_status(response: requests.Response, name: str, settings: SourceSettings) -> None:
    start = f"Cannot get OSM from {name}: it answered HTTP {response.status_code}"
    if response.status_code in BUSY:
        asked = response.headers.get("Retry-After", "")
        wait_s = max(settings.overpass_wait_s, min(float(asked), MAX_WAIT_S) if asked.isdecimal() else 0)
        raise TryAgainError(f"{start}, which means that it is busy. {_REMEDY}", wait_s=wait_s)
    if response.status_code != requests.codes.ok:
        raise SourceError(
            f"{start}, which means that it refuses the request. Check sources.overpass_url, "
            "or set sources.overpass_max_km2 to 0 to use a Geofabrik extract."
        )


def _rounded_outward(bounds: Bounds) -> Bounds:
    """Grown by 50 m or more for labels just outside, and rounded so that similar areas share a download."""
    west, south = (math.floor(value * 1000 - 0.55) / 1000 for value in bounds[:2])
    east, north = (math.ceil(value * 1000 + 0.55) / 1000 for value in bounds[2:])
    return max(west, -180), max(south, -90), min(east, 180), min(north, 90)
