from collections import defaultdict

import networkx
import numpy as np
import pytest
import shapely

from mapgen.conflate.comparison import compare_features, is_from_osm
from mapgen.store.coverage import Coverage, CoveragePolygon
from mapgen.store.features import FeatureFile
from tests.support.maps import house, lonlat, metres, outline, road, way

SHIFTS = [(0, 0), (3, 3), (-3, 3), (3, -3), (-3, -3)]


@pytest.fixture
def compare(tmp_path):
    def run(found, reference, *, mapped=((0, 0, 300, 300),), failed=()):
        polygons = [
            CoveragePolygon(lonlat(shapely.box(*box)), "mapped", "scene", "2020-05-01") for box in mapped
        ]
        polygons += [CoveragePolygon(lonlat(shapely.box(*box)), "failed") for box in failed]
        result = compare_features(
            FeatureFile.write(tmp_path / "found", found),
            FeatureFile.write(tmp_path / "reference", reference),
            Coverage.write(tmp_path / "coverage", polygons),
            tmp_path,
            is_extract=any(map(is_from_osm, reference)),
        )
        return list(result.features.read()), list(result.unconfirmed.read())

    return run


def by_id(features, field):
    return {feature.properties["id"]: feature.properties.get(field) for feature in features}


def network(roads):
    """The graph of the node ids, after checking that they and the end points say the same."""
    graph, places = networkx.MultiGraph(), defaultdict(set)
    for line in roads:
        ends = line.properties["from_node"], line.properties["to_node"]
        graph.add_edge(*ends)
        places[ends[0]].add(line.geometry.coords[0])
        places[ends[1]].add(line.geometry.coords[-1])
        assert line.properties["length_m"] == pytest.approx(metres(line.geometry).length, abs=0.1)
    assert all(len(points) == 1 for points in places.values())
    assert len(set().union(*places.values())) == len(places)
    assert len(by_id(roads, "id")) == len(roads)
    return graph


@pytest.mark.parametrize(("east", "south"), SHIFTS)
def test_a_missing_house_does_not_borrow_its_shifted_neighbour(compare, east, south):
    found = [house(20 + 9 * n, 50, 7, 12) for n in range(8)]
    reference = [outline(f"way/{n}", 20 + 9 * n + east, 50 + south, 7, 12) for n in range(8) if n != 4]
    features, unconfirmed = compare(found, [*reference, outline("way/99", 150, 150)])

    assert list(by_id(features, "osm_id").values()) == [f"way/{n}" if n != 4 else None for n in range(8)]
    assert [f.properties["osm_status"] for f in features] == ["mapped"] * 4 + ["new"] + ["mapped"] * 3
    assert [f.geometry for f in features] == [f.geometry for f in found]
    (phantom,) = unconfirmed
    assert (
        phantom.properties.items() >= {"osm_id": "way/99", "image_date": "2020-05-01", "area_m2": 120}.items()
    )


def test_a_lone_shed_matches_an_outline_that_it_does_not_touch(compare):
    features, unconfirmed = compare([house(50, 50, 3, 4)], [outline("way/1", 53.2, 53, 4.5, 5)])
    assert (features[0].properties["osm_id"], unconfirmed) == ("way/1", [])


def test_merged_and_split_roofs_are_mapped(compare):
    found = [house(20, 20, 30, 10), house(100, 20, 14, 20), house(115, 20, 14, 20)]
    reference = [outline(f"way/{n}", 21 + 10 * n, 21, 10, 10) for n in range(3)] + [
        outline("way/9", 101, 21, 29, 20)
    ]
    features, unconfirmed = compare(found, reference)
    assert set(by_id(features, "osm_status").values()) == {"mapped"}
    assert unconfirmed == []


def test_a_warehouse_on_the_site_of_a_shed_is_new(compare):
    features, _ = compare([house(50, 50, 60, 40)], [outline("way/1", 60, 60, 5, 5)])
    assert features[0].properties["osm_status"] == "new"


@pytest.mark.parametrize(("east", "south"), SHIFTS)
def test_buildings_cut_by_the_edge_are_neither_new_nor_unconfirmed(compare, east, south):
    # Of the first only 2.5 m are in view, of the second too little to be found, and of the third a corner.
    found = [house(297.5, 50, 2.5, 10), house(0, 0, 20, 15)]
    reference = [
        outline("way/1", 297.5 + east, 50 + south),
        outline("way/2", 299.5 + east, 100 + south, 5, 8),
        outline("way/3", -80 + east, -60 + south, 100, 75),
    ]
    features, unconfirmed = compare(found, reference)
    assert sorted(by_id(features, "osm_id").values()) == ["way/1", "way/3"]
    assert unconfirmed == []


def test_only_mapped_ground_can_leave_a_feature_unconfirmed(compare):
    reference = [outline("way/1", 95, 50), outline("way/2", 230, 50), outline("way/3", 500, 50)]
    reference += [way("way/4", (-100, 200), (600, 200)), way("way/5", (20, 250), (180, 250), optional=True)]
    ground = {"mapped": [(0, 0, 100, 300), (100, 0, 200, 300)], "failed": [(200, 0, 300, 300)]}
    _, unconfirmed = compare([], reference, **ground)
    assert [f.properties["osm_id"] for f in unconfirmed] == ["way/1", "way/4"]
    assert metres(unconfirmed[1].geometry).bounds == pytest.approx((4, 200, 196, 200), abs=2)


def test_every_feature_of_a_map_of_many_blocks_comes_out_once(compare):
    corners = [(east, south) for east in range(20, 2400, 57) for south in range(20, 2400, 211)]
    absent = set(map(tuple, np.random.default_rng(0).permutation(corners)[:100].tolist()))
    reference = [
        outline(f"way/{n}", e + 3, s - 2) for n, (e, s) in enumerate(corners) if (e, s) not in absent
    ]
    found = [house(*corner) for corner in corners] + [road((10, 5), (2400, 5))]
    features, unconfirmed = compare(
        found, [*reference, way("way/0", (10, 8), (2400, 8))], mapped=[(0, 0, 2500, 2500)]
    )
    assert len(features) == len(found)
    assert {i for i, s in by_id(features, "osm_status").items() if s == "new"} == {
        f"b{e}_{s}" for e, s in absent
    }
    assert unconfirmed == []


@pytest.mark.parametrize(("east", "south"), SHIFTS)
def test_a_road_is_split_where_the_reference_ends(compare, east, south):
    found = [
        road((20, 100), (100, 100)),
        road((100, 100), (200, 100), (280, 100)),
        road((100, 100), (100, 160)),
    ]
    tags = {"name": "Elm Street", "highway": "tertiary", "layer": -1}
    features, unconfirmed = compare(
        found, [way("way/1", (20 + east, 100 + south), (190 + east, 100 + south), **tags)]
    )

    assert [f.properties["osm_status"] for f in features] == ["mapped", "mapped", "new", "new"]
    assert features[1].properties.items() >= (tags | {"osm_id": "way/1"}).items()
    assert features[2].properties["name"] is None
    assert metres(features[1].geometry).bounds[2] == pytest.approx(195, abs=8)
    assert sorted(degree for _, degree in network(features).degree) == [1, 1, 1, 2, 3]
    assert unconfirmed == []


def test_a_short_gap_in_the_reference_splits_nothing(compare):
    reference = [way("way/1", (20, 100), (140, 100)), way("way/2", (165, 100), (220, 100))]
    features, _ = compare([road((20, 100), (220, 100))], reference)
    assert list(by_id(features, "osm_id").values()) == ["way/1"]


def test_a_one_way_road_is_turned_to_run_as_the_reference_does(compare):
    (line,), _ = compare([road((20, 100), (200, 100))], [way("way/1", (200, 102), (20, 102), oneway="yes")])
    assert metres(line.geometry).coords[0] == pytest.approx((200, 100), abs=0.05)
    assert (line.properties["from_node"], line.properties["oneway"]) == ("n(200, 100)", "yes")


def test_one_line_for_a_divided_road_is_not_one_way(compare):
    halves = [
        way("way/1", (200, 96), (20, 96), oneway="yes"),
        way("way/2", (20, 105), (200, 105), oneway="yes"),
    ]
    (line,), unconfirmed = compare([road((20, 100), (200, 100))], halves)
    assert (line.properties["osm_status"], line.properties["oneway"], unconfirmed) == ("mapped", None, [])


SQUARE = [road(end, (150, 150)) for end in [(20, 150), (280, 150), (150, 20), (150, 280)]]
# The skeleton of a skew crossing has two junctions.
SKEW = [road((20, 150), (145, 150)), road((145, 150), (155, 150)), road((155, 150), (280, 150))]
SKEW += [road((60, 60), (145, 150)), road((155, 150), (240, 240))]


@pytest.mark.parametrize(("found", "run"), [(SQUARE, (0, 1)), (SKEW, (0.7, 0.7))])
@pytest.mark.parametrize(
    ("tags", "parts"), [({"bridge": True}, 2), ({"layer": 1}, 2), ({"layer": -1}, 2), ({}, 1)]
)
def test_a_bridge_gets_no_junction(compare, found, run, tags, parts):
    far, near, beyond, end = (tuple(np.array((152, 147)) + np.array(run) * d) for d in (-128, -12, 12, 128))
    reference = [way("way/1", (22, 147), (282, 147)), way("way/2", far, near), way("way/4", beyond, end)]
    features, unconfirmed = compare(found, [*reference, way("way/3", near, beyond, **tags)])

    graph = network(features)
    assert networkx.number_connected_components(graph) == parts
    assert networkx.has_path(graph, "n(20, 150)", "n(280, 150)")
    assert set(by_id(features, "osm_status").values()) == {"mapped"}
    assert unconfirmed == []
    # Some routers join lines at any vertex that they share.
    vertices = networkx.Graph()
    for line in features:
        networkx.add_path(vertices, line.geometry.coords)
    assert networkx.number_connected_components(vertices) == parts


def test_a_bridge_over_a_divided_road_joins_neither_half(compare):
    found = [road((east, south), (150, south)) for east in (20, 280) for south in (140, 160)]
    found += [road((150, 20), (150, 140)), road((150, 140), (150, 160)), road((150, 160), (150, 280))]
    reference = [way(f"way/{south}", (20, south), (280, south)) for south in (141, 161)]
    features, _ = compare(found, [*reference, way("way/1", (151, 20), (151, 280), bridge=True)])
    graph = network(features)
    assert networkx.number_connected_components(graph) == 3
    assert networkx.has_path(graph, "n(150, 20)", "n(150, 280)")


def test_a_junction_at_the_end_of_a_bridge_stays(compare):
    reference = [way("way/1", (20, 150), (280, 150)), way("way/2", (150, 149.5), (150, 280), bridge=True)]
    features, _ = compare(SQUARE, reference)
    assert networkx.is_connected(network(features))


@pytest.mark.parametrize(("name", "status"), [("way/1", "new"), ("county-17", None)])
def test_only_osm_speaks_for_a_class_that_it_lacks(compare, name, status):
    features, _ = compare([house(30, 30), road((20, 100), (200, 100))], [way(name, (20, 100), (200, 100))])
    assert [f.properties.get("osm_status") for f in features] == [status, "mapped"]
