"""The stage before a map is written, which applies the decisions in its folder."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mapgen.conflate.comparison import Comparison, is_from_osm
from mapgen.geo import KINDS, Bounds, Feature, Kind
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.run import ReviewCounts
from mapgen.store.schema import OUTDATED_FILE, PLURAL, REVIEW_FILE, UNCONFIRMED_LAYERS, UNREVIEWED
from mapgen.writers.geojson import OSM_CREDIT, write_geojson
from mapgen.writers.layers import OutputLayer, map_layers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivered:
    features: FeatureFile
    comparison: Comparison | None
    layers: dict[str, OutputLayer]
    counts: dict[Kind, ReviewCounts]


def apply_review(
    out: Path, found: FeatureFile, comparison: Comparison | None, coverage: Coverage, *, staging: Path
) -> Delivered:
    """The map with the decisions in `out`. Its layers also keep it as it was, so that they can be undone."""
    layers = map_layers(found, coverage, comparison)
    features = comparison.features if comparison else found
    as_it_is = Delivered(features, comparison, layers, {})
    if not (out / REVIEW_FILE).exists():
        return as_it_is
    # These load Arrow and a second GDAL, which a map without a review does not need.
    from mapgen.reviewing.decisions import read_decisions
    from mapgen.reviewing.overlay import ReviewOverlay

    if not (decisions := read_decisions(out)):
        return as_it_is

    def unreviewed(bounds: Bounds, kind: Kind) -> list[Feature]:
        return features.near(bounds, kind) + (comparison.unconfirmed.near(bounds, kind) if comparison else [])

    overlay = ReviewOverlay(unreviewed, coverage.near, compared=comparison.kinds if comparison else ())
    changes = overlay.follow(decisions)
    kept = FeatureFile.write(
        staging / "reviewed.sqlite", _with_flag(changes.applied_to(features.read(), unconfirmed=False))
    )
    if comparison:
        left = changes.applied_to(comparison.unconfirmed.read(), unconfirmed=True)
        unconfirmed = FeatureFile.write(staging / "reviewed_unconfirmed.sqlite", left)
        comparison = replace(comparison, features=kept, unconfirmed=unconfirmed)
    reviewed = map_layers(kept, coverage, comparison)

    # An outline that was accepted from OSM needs its credit also when the map is no longer compared with it.
    from_osm = any(
        decision.verdict == "accepted" and is_from_osm(Feature(decision.kind, decision.geometry, fields))
        for decision in decisions
        if (fields := decision.properties).get("confidence") is None
    )
    for kind in KINDS:
        own = reviewed[PLURAL[kind]]
        reviewed[own.name] = replace(
            own,
            fields={**own.fields, "review_outdated": bool},
            attribution=OSM_CREDIT if from_osm else own.attribution,
        )
        for name in sorted(layers.keys() & {own.name, UNCONFIRMED_LAYERS[kind]}):
            layers[UNREVIEWED + name] = replace(layers[name], name=UNREVIEWED + name)
            layers[name] = reviewed[name]
    if changes.outdated:
        write_geojson(staging / OUTDATED_FILE, changes.outdated)
        log.warning(
            "Decisions made on older imagery than this map's: %s. They still hold. Check them in %s.",
            f"{len(changes.outdated):,}",
            out / OUTDATED_FILE,
        )
    return Delivered(kept, comparison, layers, changes.counts)


def _with_flag(features: Iterator[Feature]) -> Iterator[Feature]:
    for feature in features:
        flag = feature.properties.get("review_outdated", False)
        yield replace(feature, properties=feature.properties | {"review_outdated": flag})
