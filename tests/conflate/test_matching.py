"""Matches between two sets of features, neither of which is OSM."""

import pytest
import shapely

from mapgen.conflate.matches import InBoth, OnlyInMap, OnlyInReference
from mapgen.conflate.matching import match_buildings, match_roads
from mapgen.conflate.reference_coverage import EstimatedCoverage
from mapgen.store.coverage import Coverage, CoveragePolygon
from mapgen.store.features import FeatureFile
from tests.support.maps import house, lonlat, road

COVERED = CoveragePolygon(lonlat(shapely.box(0, 0, 300, 300)), "mapped", "scene", "2020-05-01")


@pytest.fixture
def inputs(tmp_path):
    def write(found, reference):
        return (
            FeatureFile.write(tmp_path / "found", found),
            FeatureFile.write(tmp_path / "reference", reference),
            Coverage.write(tmp_path / "coverage", [COVERED]),
        )

    return write


def test_buildings_come_back_unchanged_with_their_partners(inputs):
    enlarged, new, before, gone = house(30, 30, 18), house(90, 30), house(31, 31), house(200, 200, 3, 3)
    files = inputs([enlarged, new], [before, gone, house(400, 30)])
    expected = [InBoth(enlarged, before), OnlyInMap(new), OnlyInReference(gone, COVERED)]
    matches = list(match_buildings(*files))
    assert len(matches) == 3
    assert all(match in matches for match in expected)
    assert OnlyInReference(gone, COVERED) not in list(match_buildings(*files, min_missing_m2=10))


def test_a_road_is_split_where_the_reference_ends_and_keeps_its_direction(inputs):
    ours, theirs, other = (
        road((10, 100), (290, 100)),
        road((150, 102), (10, 102)),
        road((20, 250), (120, 250)),
    )
    files = inputs([ours], [theirs, other])
    matches = {type(match): match for match in match_roads(*files)}
    shared, extension = matches[InBoth].feature, matches[OnlyInMap].feature
    assert (matches[InBoth].reference, matches[InBoth].opposed) == (theirs, True)
    assert shared.geometry.coords[0] == ours.geometry.coords[0]
    assert shared.properties["to_node"] == extension.properties["from_node"]
    assert shared.properties.keys() == extension.properties.keys() == ours.properties.keys()
    assert matches[OnlyInReference].reference.properties["id"] == other.properties["id"]
    assert OnlyInReference not in map(type, match_roads(*files, is_expected=lambda _: False))


def test_the_estimated_coverage_leaves_out_the_ground_between_two_towns():
    estimated = EstimatedCoverage([house(0, 0), house(300, 300), house(10_000, 0), house(10_000, 300)])
    included = [estimated.includes(house(east, 100).geometry) for east in (-200, 200, 5000, 9800)]
    assert included == [False, True, False, True]
