import numpy as np
import pytest
import shapely
from shapely import LineString, Point, affinity

from mapgen.config.mapping import VectorSettings
from mapgen.model.card import Thresholds
from mapgen.vectorize.roads import find_roads
from tests.support.scenes import by_head, from_metres, network_of, probabilities_of, window_of

SHAPE = (300, 300)  # 180 m
GROUND = shapely.box(0, 0, 180, 180)
MAIN = LineString([(-50, 90), (230, 90)])


def trace(probabilities, valid=None, thresholds=None):
    valid = np.ones(SHAPE, bool) if valid is None else valid
    found = find_roads(
        by_head(probabilities * valid), valid, window_of(SHAPE), thresholds or Thresholds(), VectorSettings()
    )
    return [from_metres(line) for line, _ in found]


def redraw(*roads):
    return trace(probabilities_of(SHAPE, roads=roads))


def hide(start_m, length_m, share):
    probabilities = probabilities_of(SHAPE, roads=[MAIN])
    hidden = probabilities[2, :, round(start_m / 0.6) : round((start_m + length_m) / 0.6)]
    hidden[:] = hidden * share
    return probabilities


@pytest.mark.parametrize("angle", [0, 17, 40, 90])
def test_a_straight_road_is_one_line_from_edge_to_edge(angle):
    road = affinity.rotate(MAIN, angle)
    (found,) = redraw(road)
    assert found.hausdorff_distance(road & GROUND) < (0.4 if angle % 90 == 0 else 1.5)
    assert found.interpolate(0.5, normalized=True).distance(road) < 0.6
    assert len(found.coords) <= 4
    assert max(GROUND.boundary.distance(end) for end in found.boundary.geoms) < 0.15


def test_a_road_that_fades_just_before_the_edge_still_reaches_it():
    (found,) = redraw(LineString([(-10, 90), (170, 90)]))
    assert found.bounds[2] == pytest.approx(180, abs=0.15)


def test_two_carriageways_with_a_dip_between_them_stay_apart():
    probabilities = probabilities_of(SHAPE, roads=[affinity.translate(MAIN, 0, side) for side in (-6, 6)])
    probabilities[2, 140:160] = np.maximum(probabilities[2, 140:160], 150)
    assert network_of(trace(probabilities)) == ([1, 1, 1, 1], 2)


def test_a_road_reaches_a_hole_in_the_imagery_and_does_not_cross_it():
    valid = np.ones(SHAPE, bool)
    valid[:, 140:160] = False
    found = trace(probabilities_of(SHAPE, roads=[MAIN]), valid)
    assert sorted(x for line in found for x in line.bounds[::2]) == pytest.approx([0, 84, 96, 180], abs=0.2)


@pytest.mark.parametrize("angle", [90, 70, 55])
def test_a_crossing_is_one_node(angle):
    found = redraw(MAIN, affinity.rotate(MAIN, angle))
    assert network_of(found) == ([1, 1, 1, 1, 4], 1)
    assert shapely.intersection_all(found).distance(Point(90, 90)) < 1


@pytest.mark.parametrize("angle", [24, 30, 38])
def test_roads_that_cross_at_a_sharp_angle_are_not_taken_for_carriageways(angle):
    assert network_of(redraw(MAIN, affinity.rotate(MAIN, angle)))[1] == 1


@pytest.mark.parametrize("merged_m", [2, 12, 25])
def test_carriageways_that_the_network_runs_together_are_parted(merged_m):
    x = 90 + np.array([-150, -18 - merged_m / 2, -merged_m / 2, merged_m / 2, 18 + merged_m / 2, 150])
    sides = [LineString(np.column_stack([x, 90 + side * np.array([7, 7, 2, 2, 7, 7])])) for side in (-1, 1)]
    assert network_of(redraw(*sides)) == ([1, 1, 1, 1], 2)


def test_a_side_road_leaves_the_main_road_straight():
    found = redraw(MAIN, LineString([(70, 90), (70, 160)]))
    assert network_of(found) == ([1, 1, 1, 3], 1)
    assert shapely.intersection_all(found).distance(Point(70, 90)) < 0.6


def test_side_roads_that_do_not_line_up_keep_their_own_junctions():
    found = redraw(MAIN, LineString([(70, 90), (70, 200)]), LineString([(95, 90), (95, -20)]))
    assert network_of(found) == ([1, 1, 1, 1, 3, 3], 1)


def test_driveways_and_patches_of_asphalt_are_pruned():
    found = redraw(MAIN, LineString([(60, 90), (60, 102)]), LineString([(100, 30), (120, 30)]))
    assert network_of(found) == ([1, 1], 1)


@pytest.mark.parametrize(
    ("length_m", "share", "parts"), [(18, 0, 1), (52, 0, 2), (52, 0.35, 1), (104, 0.35, 2)]
)
def test_a_gap_is_closed_if_it_is_short_or_the_road_shows_faintly(length_m, share, parts):
    found = trace(hide(90 - length_m / 2, length_m, share))
    assert network_of(found) == ([1, 1] * parts, parts)


def test_a_faint_road_that_leads_nowhere_is_not_drawn():
    probabilities = hide(100, 40, 0.35)
    probabilities[2, :, 233:] = 0
    (found,) = trace(probabilities)
    assert found.bounds[2] == pytest.approx(100, abs=3)


@pytest.mark.parametrize(("short_by_m", "parts"), [(7, 1), (30, 2)])
def test_a_road_that_stops_just_short_of_another_is_joined_but_a_cul_de_sac_is_not(short_by_m, parts):
    found = redraw(MAIN, LineString([(70, 90 + short_by_m), (70, 200)]))
    assert network_of(found)[1] == parts


def test_parallel_dead_ends_stay_apart():
    found = redraw(LineString([(-10, 80), (100, 80)]), LineString([(-10, 96), (100, 96)]))
    assert network_of(found) == ([1, 1, 1, 1], 2)


def test_a_ring_road_is_one_smooth_closed_line():
    ring = Point(90, 90).buffer(50).exterior
    (found,) = redraw(ring)
    assert found.is_closed
    assert found.hausdorff_distance(ring) < 1.2
    assert found.length == pytest.approx(ring.length, rel=0.02)


def test_a_turning_loop_ends_at_its_junction():
    found = redraw(Point(110, 90).buffer(25).exterior, LineString([(-10, 90), (85, 90)]))
    assert network_of(found) == ([1, 3], 1)


def test_no_road_and_an_unlearned_class_give_nothing():
    assert redraw() == []
    assert trace(probabilities_of(SHAPE, roads=[MAIN]), thresholds=Thresholds(road=1)) == []


def test_a_wavering_street_is_drawn_straight_and_a_corner_stays_a_corner():
    x = np.arange(-10, 192, 2.0)
    (found,) = redraw(LineString(np.column_stack([x, 90 + 0.8 * np.sin(x / 5) * (np.abs(x - 90) < 65)])))
    assert len(found.coords) == 2
    corner = LineString([(-10, 60), (120, 60), (120, 200)])
    (found,) = redraw(corner)
    assert found.hausdorff_distance(corner & GROUND) < 3.5


@pytest.mark.parametrize(("width_m", "turning_lane"), [(14, 60), (22, 220)])
def test_an_undivided_road_is_one_line_however_wide(width_m, turning_lane):
    lanes = [affinity.translate(MAIN, 0, side) for side in np.linspace(-1, 1, 3) * (width_m - 8) / 2]
    probabilities = probabilities_of(SHAPE, roads=lanes)
    probabilities[2, 148:152, 100:170] = turning_lane
    (found,) = trace(probabilities)
    assert found.hausdorff_distance(MAIN & GROUND) < 2


def test_a_divided_road_has_no_rungs_but_a_street_still_crosses_it():
    carriageways = [affinity.translate(MAIN, 0, side) for side in (-7, 7)]
    rung, street = LineString([(50, 83), (50, 97)]), LineString([(120, -10), (120, 190)])
    assert network_of(redraw(*carriageways, rung, street)) == ([1] * 6 + [4, 4], 1)


def test_a_short_street_from_the_edge_is_joined_to_the_road_that_it_faces():
    main = LineString([(-50, 38), (230, 38)])
    assert network_of(redraw(main, LineString([(70, -10), (70, 22)]))) == ([1, 1, 1, 3], 1)


def test_a_street_that_nothing_else_leads_to_reaches_further():
    assert network_of(redraw(MAIN, LineString([(70, 118), (70, 160)]).reverse())) == ([1, 1, 1, 3], 1)
