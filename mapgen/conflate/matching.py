"""Matching a whole map with a whole reference, one block at a time.

`coverage` is the ground that the map covers, and `reference_coverage` that of the reference, if it is known.
A feature counts as lacking from the other set only on ground that this set covers.
"""

from collections.abc import Callable, Iterator

from mapgen.conflate.blocks import blocks
from mapgen.conflate.bridges import find_detours
from mapgen.conflate.buildings import match_block_buildings
from mapgen.conflate.matches import Match
from mapgen.conflate.roads import match_block_roads
from mapgen.geo import Feature
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile


def match_buildings(
    found: FeatureFile,
    reference: FeatureFile,
    coverage: Coverage,
    *,
    reference_coverage: Coverage | None = None,
    min_missing_m2: float = 0.0,
) -> Iterator[Match]:
    """A match for each building of `found`, and for each that only the reference has within `coverage`.

    One of the latter is left out if less than `min_missing_m2` of it lies within the coverage.
    """
    for block in blocks("building", found, reference, coverage, reference_coverage):
        yield from match_block_buildings(block, min_missing_m2=min_missing_m2)


def match_roads(
    found: FeatureFile,
    reference: FeatureFile,
    coverage: Coverage,
    *,
    reference_coverage: Coverage | None = None,
    separate_levels: bool = False,
    is_expected: Callable[[Feature], bool] = lambda _: True,
) -> Iterator[Match]:
    """A match for each stretch of `found`, and for each that only the reference has within `coverage`.

    A road that is split gets an id, a length and nodes for each stretch, so that the network stays routable.
    `separate_levels` removes the junctions at which the reference has one road above the other.
    A road of the reference for which `is_expected` is false can be matched, but is never reported as missing.
    """
    detours = find_detours(found, reference) if separate_levels else {}
    for block in blocks("road", found, reference, coverage, reference_coverage):
        yield from match_block_roads(block, detours, is_expected=is_expected)
