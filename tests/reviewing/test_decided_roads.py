import networkx
import pytest
import shapely

import mapgen
from mapgen.reviewing.reviewed_map import ReviewedMap
from tests.support.maps import lonlat, road
from tests.support.reviews import delivered, length_by_review, road_graph, vector_files

WEST, EAST, SOUTH = road((10, 100), (150, 100)), road((150, 100), (290, 100)), road((150, 100), (150, 250))


def name(feature):
    return feature.properties["id"]


def line(*points):
    return lonlat(shapely.LineString(points))


def degrees(out):
    graph = road_graph(out)
    assert networkx.is_connected(graph)
    return sorted(degree for _, degree in graph.degree)


def test_a_reject_spares_a_road_that_forks_from_it(remap):
    fork = road((150, 100), (170, 103))
    out = remap([WEST, EAST, fork])
    mapgen.review(out, reject=name(EAST))
    assert set(delivered(out, "roads")) == {name(WEST), name(fork)}


def test_a_reject_takes_only_its_stretch_of_another_models_road(out, remap):
    mapgen.review(out, reject=name(SOUTH))
    remap([road((10, 102), (152, 102), (152, 247)), road((100, 180), (200, 180))])
    assert length_by_review(out) == {None: pytest.approx(142 + 100, abs=3)}
    road_graph(out)


def test_an_accepted_road_that_another_model_half_finds_is_completed_and_joined(out, remap):
    mapgen.review(out, accept=name(SOUTH))
    assert delivered(out, "roads")[name(SOUTH)]["review"] == "accepted"
    remap([road((10, 102), (290, 102)), road((152, 180), (152, 250))])
    assert length_by_review(out) == pytest.approx({None: 280, "accepted": 148}, abs=2)
    assert degrees(out) == [1, 1, 1, 2, 3]


def test_a_drawn_road_joins_at_its_ends_and_its_crossings(out):
    before = vector_files(out)
    drawn = ReviewedMap(out).draw(line((60, 104), (60, 200), (250, 200)))
    mapgen.review(out)
    assert degrees(out) == [1, 1, 1, 1, 3, 3, 4]
    assert length_by_review(out) == pytest.approx({None: 430, "edited": 290}, abs=1)
    piece = next(name for name, row in delivered(out, "roads").items() if row["review"])
    assert ReviewedMap(out).latest([piece]) == [drawn]
    mapgen.review(out, undo=piece)
    assert vector_files(out) == before


def test_a_reshaped_road_keeps_its_id_its_name_and_its_junction(out):
    ReviewedMap(out).reshape(name(WEST), line((10, 100), (80, 120), (147, 102)))
    mapgen.review(out)
    row = delivered(out, "roads")[name(WEST)]
    assert (row["review"], row["name"], len(row["shape"].coords)) == ("edited", "Elm Street", 3)
    assert row["length_m"] == pytest.approx(row["shape"].length, abs=0.1)
    assert degrees(out) == [1, 1, 1, 3]


def test_side_streets_of_another_model_reach_a_reshaped_road(remap):
    whole = road((10, 100), (290, 100))
    out = remap([whole])
    ReviewedMap(out).reshape(name(whole), line((10, 100), (150, 85), (290, 100)))
    remap([WEST, EAST, SOUTH])
    assert degrees(out) == [1, 1, 1, 2, 3]
    assert length_by_review(out) == pytest.approx({None: 150, "edited": 296.5}, abs=1)


def test_an_accepted_unconfirmed_road_becomes_part_of_the_network(out):
    [missed] = [name for name, row in delivered(out, "unconfirmed").items() if row["class"] == "road"]
    mapgen.review(out, accept=missed)
    assert delivered(out, "roads")[missed]["osm_id"] == "way/5"
    assert missed not in delivered(out, "unconfirmed")
    assert road_graph(out).number_of_edges() == 4


def test_a_loop_can_be_drawn(out):
    ReviewedMap(out).draw(line((150, 250), (180, 280), (120, 280), (150, 250)))
    mapgen.review(out)
    assert degrees(out) == [1, 1, 3, 3]
