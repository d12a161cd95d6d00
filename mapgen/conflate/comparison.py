"""One use of matches: the fields `osm_status` and `osm_id`, and the road tags that a map takes over."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

import shapely

from mapgen.conflate.matches import InBoth, Match, OnlyInMap, OnlyInReference
from mapgen.conflate.matching import match_buildings, match_roads
from mapgen.conflate.roads import is_one_way
from mapgen.geo import KINDS, Feature, Kind, Value
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.files import fingerprint
from mapgen.store.schema import SIZE_FIELDS, TAG_FIELDS

MAPPED, NEW, UNCONFIRMED = "mapped", "new", "unconfirmed"

_MIN_UNCONFIRMED_M2 = 10.0  # the model does not find smaller buildings
_OSM_ID = re.compile(r"(way|relation)/-?\d+")


@dataclass(frozen=True)
class Comparison:
    features: FeatureFile  # the whole map; the classes that were compared have `osm_status` and `osm_id`
    unconfirmed: FeatureFile
    reference: FeatureFile
    kinds: tuple[Kind, ...]  # the classes that were compared
    is_osm: bool  # whether the reference is OpenStreetMap
    credits_osm: bool  # whether any result holds its data, also from an earlier comparison
    # Where the reference seems to cover only part of the map: how many new features lie beyond it.
    beyond_reference: dict[Kind, int] = field(default_factory=dict)


def compare_features(
    found: FeatureFile,
    reference: FeatureFile,
    coverage: Coverage,
    folder: Path,
    *,
    is_extract: bool = False,
    reference_coverage: Coverage | None = None,
) -> Comparison:
    """Compare block by block, keeping the results in `folder`.

    `is_extract` says that the reference was read from OSM's own formats, which hold both classes.
    Outside `reference_coverage`, a feature that the reference lacks has no status instead of `new`.
    """
    is_osm = any(is_from_osm(feature) for kind in KINDS for feature in islice(reference.read(kind), 100))
    # Where an extract has no buildings, every building is new. A layer of roads says nothing about them.
    present = tuple(kind for kind in KINDS if reference.count(kind))
    kinds = KINDS if is_extract or not present else present

    results = chain.from_iterable(
        map(_with_status, _matches(kind, found, reference, coverage, reference_coverage))
        if kind in kinds
        else found.read(kind)
        for kind in KINDS
    )
    both = FeatureFile.write(folder / "results.sqlite", results)
    features = FeatureFile.write(folder / "compared.sqlite", _select(both, unconfirmed=False))
    unconfirmed = FeatureFile.write(folder / "unconfirmed.sqlite", _select(both, unconfirmed=True))
    both.path.unlink()
    return Comparison(features, unconfirmed, reference, kinds, is_osm, credits_osm=is_osm)


def is_from_osm(feature: Feature) -> bool:
    return _OSM_ID.fullmatch(str(feature.properties.get("osm_id"))) is not None


def _matches(
    kind: Kind,
    found: FeatureFile,
    reference: FeatureFile,
    coverage: Coverage,
    reference_coverage: Coverage | None,
) -> Iterator[Match]:
    if kind == "building":
        return match_buildings(
            found,
            reference,
            coverage,
            reference_coverage=reference_coverage,
            min_missing_m2=_MIN_UNCONFIRMED_M2,
        )
    return match_roads(
        found,
        reference,
        coverage,
        reference_coverage=reference_coverage,
        separate_levels=True,
        is_expected=lambda road: not road.properties.get("optional"),
    )


def _with_status(match: Match) -> Feature:
    if isinstance(match, OnlyInReference):
        return _unconfirmed(match)
    if isinstance(match, InBoth):
        return _mapped(match)
    fields: dict[str, Value] = {
        "osm_status": NEW if isinstance(match, OnlyInMap) else None,
        "osm_id": None,
        **dict.fromkeys(TAG_FIELDS[match.feature.kind]),
    }
    return replace(match.feature, properties=match.feature.properties | fields)


def _mapped(match: InBoth) -> Feature:
    feature, reference = match.feature, match.reference
    geometry, properties = feature.geometry, feature.properties | {"osm_status": MAPPED}
    properties |= _copy(reference, "osm_id", *TAG_FIELDS[feature.kind])
    if is_one_way(reference) and match.divided:
        properties["oneway"] = None  # one line stands for both halves of a divided road
    elif is_one_way(reference) and match.opposed:
        geometry = shapely.reverse(geometry)  # `oneway` is relative to the direction of the line
        properties |= {"from_node": properties["to_node"], "to_node": properties["from_node"]}
    return Feature(feature.kind, geometry, properties)


def _unconfirmed(match: OnlyInReference) -> Feature:
    reference, kind = match.reference, match.reference.kind
    properties: dict[str, Value] = {
        "id": fingerprint(reference.properties.get("osm_id"), reference.geometry.wkb_hex),
        "class": kind,
        "confidence": None,
        "image_id": match.coverage.image_id,
        "image_date": match.coverage.image_date,
        "review": None,
        "osm_status": UNCONFIRMED,
        **_copy(reference, "osm_id", *SIZE_FIELDS[kind], *TAG_FIELDS[kind]),
    }
    return Feature(kind, reference.geometry, properties)


def _copy(feature: Feature, *names: str) -> dict[str, Value]:
    return {name: feature.properties.get(name) for name in names}


def _select(results: FeatureFile, *, unconfirmed: bool) -> Iterator[Feature]:
    return (f for f in results.read() if (f.properties.get("osm_status") == UNCONFIRMED) == unconfirmed)
