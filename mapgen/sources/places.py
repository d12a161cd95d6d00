"""The outline of a town, a county or a state, from the Census Bureau's cartographic boundary files."""

import difflib
import logging
import re
import reprlib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import pyogrio.errors
import pyogrio.raw
import shapely
from shapely import Geometry

from mapgen.config.network import redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, SourceError
from mapgen.geo.area import area_km2
from mapgen.sources.cache import cached
from mapgen.sources.download import Downloader, MissingError
from mapgen.sources.http import TryAgainError, with_retries
from mapgen.sources.place_names import (
    STATES,
    PlaceQuery,
    county_name,
    fold,
    readings,
    short_names,
    without_kind,
)
from mapgen.store.files import fingerprint

# The last holds county subdivisions, such as New England's towns.
CensusLayer = Literal["place", "county", "state", "cousub"]

MAX_FILE_BYTES = 500 * 10**6
MAX_NAME_LENGTH = 200

_LISTED = 25
_EXAMPLE = 'Give a name and its state, as in "Chico, CA" or "Butte County, California".'
# By itself, any other state's name means the state.
_ALSO_CITIES = ("new york", "washington")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Place:
    layer: CensusLayer
    file: Path
    fid: int
    geoid: str
    name: str
    # With its kind, as in "Chico city".
    full_name: str
    state: str

    @property
    def label(self) -> str:
        return f"State of {self.name}" if self.layer == "state" else f"{self.full_name}, {self.state}"


Layers = Callable[[CensusLayer], list[Place]]


def find_place(text: str, settings: SourceSettings) -> Geometry:
    """In longitude and latitude. An ambiguous or unknown name raises an InputError that lists candidates."""
    if not fold(text) or len(text) > MAX_NAME_LENGTH:
        raise InputError(f"{reprlib.repr(text)} is not the name of a place. {_EXAMPLE}")
    layers: Layers = cache(partial(_read_layer, settings))
    queries = readings(text)
    found = next(filter(None, _matches(queries, layers)), [])
    if not found:
        raise _unknown(text, queries, layers)
    if len(found) > 1:
        raise InputError(f"{len(found)} places are called {text!r}. Give one of these:{_listing(found)}")
    (place,) = found
    (wkb,) = pyogrio.raw.read(place.file, columns=[], fids=[place.fid])[2]
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shapely.from_wkb(wkb))))
    outline = shapely.union_all(parts[shapely.area(parts) > 0])
    log.info("The place is %s, of %s km².", place.label, f"{area_km2(outline):,.1f}")
    return outline


def _matches(queries: list[PlaceQuery], layers: Layers) -> Iterator[list[Place]]:
    """From the best kind of match to the worst. A file is downloaded only when its turn comes."""
    whole = queries[0]
    if whole.state is None and (state := STATES.get(re.sub("^state of | state$", "", whole.name))):
        cities = layers("place") if whole.name in _ALSO_CITIES else []
        yield [
            *(place for place in layers("state") if place.state == state),
            *(place for place in cities if fold(place.name) == whole.name),
        ]
    # A county's number is not taken: five digits are more often a ZIP code.
    if geoid := re.match(r"\d{7}(\d{3})?\b", whole.name):
        yield [place for place in layers("cousub" if geoid[1] else "place") if place.geoid == geoid[0]]
    for query in queries:
        if county := county_name(query.name):
            counties = _in_state(layers("county"), query)
            # Baltimore and St. Louis are each a county, and also a city that counts as one.
            yield [place for place in counties if fold(place.full_name) == query.name]
            yield [place for place in counties if fold(place.name) == county]
    for query in queries:
        places = _in_state(layers("place"), query)
        yield _called(places, query.name)
        # "Hempstead town" is not Hempstead village, but the far larger subdivision around it.
        if re.search("^town(ship)? of | town(ship)?$", query.name):
            yield _called(
                _in_state(layers("cousub"), query), re.sub("^(town|township) of (.*)", r"\2 \1", query.name)
            )
        yield _called(places, without_kind(query.name))
        yield [place for place in places if without_kind(query.name) in short_names(place.name)]
    for query in queries:
        others = _in_state(layers("county") + layers("cousub"), query)
        yield _called(others, query.name)
        yield _called(others, without_kind(query.name))


def _in_state(places: list[Place], query: PlaceQuery) -> list[Place]:
    return [place for place in places if query.state in (None, place.state)]


def _called(places: list[Place], name: str) -> list[Place]:
    return [place for place in places if name in (fold(place.name), fold(place.full_name))]


def _unknown(text: str, queries: list[PlaceQuery], layers: Layers) -> InputError:
    query = queries[-1]
    everywhere = layers("county") + ([] if county_name(query.name) else layers("place"))
    names = {without_kind(query.name), county_name(query.name), fold(text.split(",")[0])}
    elsewhere = [place for place in everywhere if fold(place.name) in names]
    by_name: dict[str, list[Place]] = {}
    for place in _in_state(everywhere, query):
        by_name.setdefault(fold(place.name), []).append(place)
    nearest = difflib.get_close_matches(county_name(query.name) or without_kind(query.name), by_name, n=5)
    candidates = list(dict.fromkeys([*(place for name in nearest for place in by_name[name]), *elsewhere]))
    remedy = f"The nearest names are:{_listing(candidates)}" if candidates else _EXAMPLE
    return InputError(f"The Census Bureau lists no place, county or state called {text!r}. {remedy}")


def _listing(places: list[Place]) -> str:
    """Each line can be given as --place. Two of one name differ by their GEOID."""
    labels = [place.label for place in places]
    lines = [
        f"{place.geoid} ({place.label})" if labels.count(place.label) > 1 else place.label
        for place in places[:_LISTED]
    ]
    more = [f"and {len(places) - _LISTED} more"] if len(places) > _LISTED else []
    return "".join(f"\n  {line}" for line in lines + more)


def _read_layer(settings: SourceSettings, layer: CensusLayer) -> list[Place]:
    url = settings.census_url.replace("{layer}", layer)
    entry = settings.cache_folder / "census" / f"{layer}-{fingerprint(url)}.zip"
    download = partial(_download, Downloader(settings), url, layer)
    try:
        return _places_in(
            cached(entry, lambda draft: with_retries(partial(download, draft), settings)), layer
        )
    except MissingError as error:
        if layer == "cousub":  # a mirror may hold only the usual three
            return []
        raise SourceError(
            f"{redact(url)} is not there. Set sources.census_url to a newer year's files."
        ) from error


def _download(downloader: Downloader, url: str, layer: CensusLayer, draft: Path) -> None:
    downloader.resume(url, draft, max_bytes=MAX_FILE_BYTES)
    with suppress(
        zipfile.BadZipFile, pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, KeyError
    ):
        with zipfile.ZipFile(draft) as archive:
            is_whole = archive.testzip() is None
        if is_whole and _places_in(draft, layer):
            return
    draft.unlink()
    raise TryAgainError(
        f"{redact(url)} did not answer with a zip file of boundaries. Check sources.census_url."
    )


def _places_in(file: Path, layer: CensusLayer) -> list[Place]:
    meta, fids, _, values = pyogrio.raw.read(file, read_geometry=False, return_fids=True)
    columns = {name: column.tolist() for name, column in zip(meta["fields"], values, strict=True)}
    names = columns["NAME"]
    full_names = columns.get("NAMELSAD") or [
        f"{name} County" if layer == "county" else name for name in names
    ]
    rows = zip(
        fids.tolist(),
        columns.get("GEOID", [""] * len(names)),
        names,
        full_names,
        columns["STUSPS"],
        strict=True,
    )
    return sorted((Place(layer, file, *row) for row in rows if all(row[2:])), key=lambda place: place.label)
