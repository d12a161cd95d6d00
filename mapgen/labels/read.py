"""Buildings and roads from any mix of OSM and vector files, read once into a spatial index."""

import hashlib
import logging
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import shapely
from shapely import Geometry

from mapgen.config.bbox import describe_bounds
from mapgen.config.labels import LabelRules, matches
from mapgen.errors import InputError
from mapgen.geo import Bounds, Feature
from mapgen.geo.area import swap_hint
from mapgen.geo.unpacking import unpacked
from mapgen.geo.vectors import split_spec, warn_of_unread
from mapgen.labels.candidates import Candidate, SearchArea
from mapgen.labels.layers import read_layers
from mapgen.labels.osm import osm_format, read_osm
from mapgen.labels.tags import road_class, road_properties
from mapgen.store.features import FeatureFile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelFile:
    features: FeatureFile
    # What was left out or repaired, by reason.
    skipped: dict[str, int]
    # The bounds of what was read. Only when nothing was near do they cover the whole of the files.
    extent: Bounds | None
    # Whether any file was in one of OSM's own formats, which hold both classes.
    is_extract: bool


def read_labels(specs: Sequence[str], *, near: Geometry, rules: LabelRules, path: Path) -> LabelFile:
    """Index at `path` the whole features of each `FILE[:LAYER]` that lie near a lon/lat geometry."""
    sources = [split_spec(spec) for spec in specs]
    search = SearchArea(near)

    def features() -> Iterator[Feature]:
        for file, layer in sources:
            count = 0
            for candidate in _candidates(file, layer, rules, search):
                for feature in _features(candidate, rules, search.skipped):
                    count += 1
                    yield feature
            if not count and len(sources) > 1:
                log.warning("%s has no buildings or roads near the imagery.", file)

    written = FeatureFile.write(path, _deduplicated(features(), search.skipped))
    return LabelFile(written, dict(sorted((+search.skipped).items())), search.extent, search.has_osm_file)


def require_labels(labels: LabelFile, specs: Sequence[str], near: Geometry) -> None:
    """Refuse labels that miss the ground, saying where both lie."""
    if labels.features.count():
        return
    names = ", ".join(specs)
    left_out = "".join(f"; {reason}: {count}" for reason, count in labels.skipped.items())
    if labels.extent is None:
        raise InputError(
            f"{names} holds no buildings or roads{left_out}. Give a file with outlines or lines."
        )
    swapped = swap_hint(labels.extent, near.bounds) is not None
    raise InputError(
        f"{names} has no buildings or roads on the imagery: the labels span {describe_bounds(labels.extent)} "
        f"and the imagery {describe_bounds(near.bounds)} (west, south, east, north){left_out}. "
        + ("Swap the labels' x and y." if swapped else "Give labels of the same place, and check their CRS.")
    )


def _candidates(file: Path, layer: str | None, rules: LabelRules, search: SearchArea) -> Iterator[Candidate]:
    with unpacked(file) as plain:
        inside = sorted(plain.rglob("[!.]*")) if plain.is_dir() else [plain]
        extracts = {entry: form for entry in inside if (form := osm_format(entry))}
        if extracts and layer:
            raise InputError(f"{file} is OSM, which has no layers. Leave out `:{layer}`.")
        for extract, form in extracts.items():
            search.has_osm_file = True
            yield from read_osm(extract, form, name=str(file), rules=rules, search=search)
        if extracts:
            warn_of_unread(entry for entry in inside if entry not in extracts)
        else:
            yield from read_layers(plain, name=str(file), layer=layer, rules=rules, search=search)


def _features(candidate: Candidate, rules: LabelRules, skipped: Counter[str]) -> Iterator[Feature]:
    for part in _parts(candidate.geometry):
        if isinstance(part, shapely.Polygon):
            yield from _buildings(part, candidate, rules, skipped)
        elif isinstance(part, shapely.LineString):
            yield from _roads(part, candidate, rules, skipped)
        else:
            skipped["points"] += 1


def _buildings(
    outline: Geometry, candidate: Candidate, rules: LabelRules, skipped: Counter[str]
) -> Iterator[Feature]:
    if candidate.classified and not matches(rules.buildings, candidate.tags):
        skipped["neither building nor road by their tags"] += 1
    elif matches(rules.hidden_buildings, candidate.tags):
        skipped["hidden by their tags"] += 1
    elif outline.is_valid:
        yield Feature("building", outline, {"osm_id": candidate.id})
    else:
        pieces = list(_parts(shapely.make_valid(outline, method="structure", keep_collapsed=False)))
        skipped["invalid outlines, repaired" if pieces else "shapes without size"] += 1
        yield from (Feature("building", piece, {"osm_id": candidate.id}) for piece in pieces)


def _roads(
    line: Geometry, candidate: Candidate, rules: LabelRules, skipped: Counter[str]
) -> Iterator[Feature]:
    width_m = rules.road_widths_m.get(
        road_class(candidate.tags), 0 if candidate.classified else rules.untagged_width_m
    )
    if not width_m:
        skipped["neither building nor road by their tags"] += 1
    elif matches(rules.hidden_roads, candidate.tags):
        skipped["hidden by their tags"] += 1
    elif not line.length:
        skipped["shapes without size"] += 1
    else:
        properties = road_properties(candidate.tags, rules, usual_width_m=width_m)
        yield Feature("road", line, {"osm_id": candidate.id, **properties})


def _parts(geometry: Geometry) -> Iterator[Geometry]:
    if isinstance(geometry, shapely.geometry.base.BaseMultipartGeometry):
        for part in geometry.geoms:
            yield from _parts(part)
    elif not geometry.is_empty:
        yield geometry


def _deduplicated(features: Iterable[Feature], skipped: Counter[str]) -> Iterator[Feature]:
    """Neighbouring extracts share objects. They are matched by geometry, as unrelated files reuse ids."""
    # A database without a name moves to disk when it grows.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE shapes (digest BLOB PRIMARY KEY) WITHOUT ROWID")
        for feature in features:
            digest = hashlib.blake2b(
                shapely.get_coordinates(feature.geometry).tobytes(), digest_size=12
            ).digest()
            if seen.execute("INSERT OR IGNORE INTO shapes VALUES (?)", (digest,)).rowcount:
                yield feature
            else:
                skipped["duplicates"] += 1
