"""The comparing stage, which says so when the reference covers only part of the map."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mapgen.conflate.comparison import NEW, Comparison, compare_features
from mapgen.conflate.reference_coverage import EstimatedCoverage, coverage_of_extracts, coverage_of_maps
from mapgen.geo import Kind
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.schema import PLURAL

# Fewer new features than this beyond the reference can be a new street at the edge of a town.
_MIN_BEYOND, _MIN_BEYOND_SHARE = 5, 0.25

log = logging.getLogger(__name__)


def compare_with_files(
    found: FeatureFile,
    reference: FeatureFile,
    coverage: Coverage,
    work: Path,
    *,
    specs: Sequence[str],
    is_extract: bool,
) -> Comparison:
    """Compare on the ground that the reference covers. `specs` name its files, as `FILE[:LAYER]`."""
    if "auto" in specs:  # OSM was downloaded for all of the imagery
        return compare_features(found, reference, coverage, work, is_extract=is_extract)
    index, names = work / "reference_coverage.sqlite", ", ".join(specs)
    stated = coverage_of_extracts(specs, reference, index) if is_extract else coverage_of_maps(specs, index)
    comparison = compare_features(
        found, reference, coverage, work, is_extract=is_extract, reference_coverage=stated
    )
    if stated:
        _warn_if_not_compared(comparison, names)
    if stated and not is_extract:
        return comparison
    beyond = {
        kind: count
        for kind in comparison.kinds
        if (count := _count_beyond(comparison, kind, is_extract=is_extract))
    }
    for kind, count in beyond.items():
        log.warning(
            "%s seems to cover only part of the map: %s of the %s marked `new` lie beyond its features. "
            "Give a reference for all of the ground, or map only its part with --area.",
            names,
            f"{count:,}",
            PLURAL[kind],
        )
    return replace(comparison, beyond_reference=beyond)


def _warn_if_not_compared(comparison: Comparison, names: str) -> None:
    for kind in comparison.kinds:
        if count := sum(
            feature.properties["osm_status"] is None for feature in comparison.features.read(kind)
        ):
            log.warning(
                "%s covers only part of the map, so %s of the %s are not compared and have no `osm_status`.",
                names,
                f"{count:,}",
                PLURAL[kind],
            )


def _count_beyond(comparison: Comparison, kind: Kind, *, is_extract: bool) -> int:
    """The new features outside the estimated coverage, or 0 if too few to show that it is partial."""
    if not comparison.reference.count():
        return 0
    # An extract holds both classes, so its roads show that it covers ground on which it has no buildings.
    estimated = EstimatedCoverage(comparison.reference.read(None if is_extract else kind))
    new = (feature for feature in comparison.features.read(kind) if feature.properties["osm_status"] == NEW)
    count = sum(not estimated.includes(feature.geometry) for feature in new)
    return count if count >= max(_MIN_BEYOND, _MIN_BEYOND_SHARE * comparison.features.count(kind)) else 0
