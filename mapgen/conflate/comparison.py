"""Comparing a map with a reference layer: what is mapped there, what is new, and what is not confirmed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from mapgen.conflate.blocks import UNCONFIRMED, Block, blocks
from mapgen.conflate.bridges import find_detours
from mapgen.conflate.buildings import compare_buildings
from mapgen.conflate.roads import compare_roads
from mapgen.geo import KINDS, Feature, Kind
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile

_OSM_ID = re.compile(r"(way|relation)/-?\d+")


@dataclass(frozen=True)
class Comparison:
    features: FeatureFile  # the whole map; the classes that were compared have `osm_status` and `osm_id`
    unconfirmed: FeatureFile
    reference: FeatureFile
    kinds: tuple[Kind, ...]  # the classes that were compared
    is_osm: bool  # whether the reference is OpenStreetMap
    credits_osm: bool  # whether any result holds its data, also from an earlier comparison


def compare_features(
    found: FeatureFile, reference: FeatureFile, coverage: Coverage, folder: Path, *, is_extract: bool = False
) -> Comparison:
    """Compare block by block, keeping the results in `folder`.

    `is_extract` says that the reference was read from OSM's own formats, which hold both classes.
    """
    is_osm = any(is_from_osm(feature) for kind in KINDS for feature in islice(reference.read(kind), 100))
    # Where an extract has no buildings, every building is new. A layer of roads says nothing about them.
    present = tuple(kind for kind in KINDS if reference.count(kind))
    kinds = KINDS if is_extract or not present else present

    results = chain.from_iterable(
        _compare(kind, blocks(kind, found, reference, coverage), found, reference)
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


def _compare(
    kind: Kind, ground: Iterator[Block], found: FeatureFile, reference: FeatureFile
) -> Iterator[Feature]:
    detours = find_detours(found, reference) if kind == "road" else {}
    for block in ground:
        results: Sequence[Feature] = (
            compare_roads(block, detours) if kind == "road" else compare_buildings(block)
        )
        yield from results


def _select(results: FeatureFile, *, unconfirmed: bool) -> Iterator[Feature]:
    return (f for f in results.read() if (f.properties.get("osm_status") == UNCONFIRMED) == unconfirmed)
