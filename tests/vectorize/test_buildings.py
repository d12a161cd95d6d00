from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from shapely import affinity, box

from mapgen.config.mapping import VectorSettings
from mapgen.model.card import Thresholds
from mapgen.vectorize.buildings import find_buildings, find_footprints
from mapgen.vectorize.roof_layers import roof_layers
from tests.support.scenes import by_head, from_metres, iou, paint, probabilities_of, window_of

SHAPE = (140, 150)


def outline(probabilities, thresholds=None):
    window = window_of(probabilities.shape[1:])
    found = find_buildings(by_head(probabilities), window, thresholds or Thresholds(), VectorSettings())
    return [from_metres(polygon) for polygon, _ in found]


def redraw(*houses):
    return outline(probabilities_of(SHAPE, houses))


def corner_cosines(ring):
    sides = np.diff(shapely.get_coordinates(ring), axis=0)
    sides /= np.linalg.norm(sides, axis=1, keepdims=True)
    return np.abs((sides * np.roll(sides, 1, axis=0)).sum(axis=1))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    length=st.floats(12, 45),
    width=st.floats(12, 30),
    notched=st.booleans(),
    angle=st.floats(0, 180),
    shift=st.floats(0, 0.6),
)
def test_drawing_and_vectorizing_give_back_the_house(length, width, notched, angle, shift):
    house = box(0, 0, length, width)
    if notched:
        house -= box(length / 2, width / 2, length, width)
    house = affinity.rotate(affinity.translate(house, 42 + shift - length / 2, 42 - width / 2), angle)
    (found,) = redraw(house)
    assert iou(found, house) > 0.88
    assert found.hausdorff_distance(house) < 1.2
    assert corner_cosines(found.exterior) == pytest.approx([0] * (6 if notched else 4), abs=1e-6)


def test_houses_that_share_walls_come_out_apart():
    terrace = [affinity.rotate(box(x, 30, x + 9, 46), 20, origin=(40, 40)) for x in (20, 29, 38, 47)]
    found = sorted(redraw(*terrace), key=lambda house: house.centroid.x)
    assert [iou(*pair) > 0.85 for pair in zip(found, terrace, strict=True)] == [True] * 4
    assert len(shapely.union_all(found).geoms) == 4


def test_a_porch_stays_on_its_house_and_does_not_join_two_houses():
    houses, porch = [box(20, 30, 35, 45), box(41, 30, 56, 45)], box(35, 34, 41, 40)
    found = redraw(*houses, porch)
    assert sorted(building.area for building in found) == pytest.approx([225, 261], rel=0.06)


def test_a_courtyard_is_kept_and_a_skylight_is_not():
    block = box(10, 10, 70, 60) - box(30, 25, 50, 45)
    (found,) = redraw(block - box(15, 15, 17, 17))
    assert len(found.interiors) == 1
    assert iou(found, block) > 0.96


def test_a_house_in_a_courtyard_is_its_own_building():
    found = redraw(box(10, 10, 70, 70) - box(22, 22, 58, 58), box(34, 34, 46, 46))
    assert sorted(len(building.interiors) for building in found) == [0, 1]


@pytest.mark.parametrize(
    "shape", [shapely.Point(42, 42).buffer(18), shapely.Polygon([(10, 10), (75, 10), (30, 65)])]
)
def test_other_angles_are_not_forced_square(shape):
    (found,) = redraw(shape)
    assert iou(found, shape) > 0.93
    assert corner_cosines(found.exterior).max() > 0.3
    assert len(found.exterior.coords) < 22


def test_specks_and_doubtful_roofs_are_dropped():
    probabilities = probabilities_of(SHAPE, [box(5, 5, 7, 7), box(20, 20, 35, 30), box(50, 50, 65, 60)])
    probabilities[0, 70:] = np.minimum(probabilities[0, 70:], 135)
    (found,) = outline(probabilities)
    assert found.contains(shapely.Point(27, 25))


@pytest.mark.parametrize("certainty", [1, 0.7])
def test_a_low_threshold_does_not_make_a_roof_larger(certainty):
    house = box(30, 30, 45, 40)
    probabilities = gaussian_filter(probabilities_of(SHAPE, [house]) * float(certainty), (0, 1.2, 1.2))
    (found,) = outline(
        probabilities.astype(np.uint8), Thresholds(building=0.2 * certainty, usual_building=certainty)
    )
    assert found.area == pytest.approx(house.area, rel=0.08)


def test_a_roof_that_fills_the_array_is_its_outline():
    probabilities = np.zeros((3, *SHAPE), np.uint8)
    probabilities[0] = 255
    (found,) = outline(probabilities)
    assert found.bounds == pytest.approx((0, 0, 90, 84), abs=0.05)
    assert outline(probabilities, Thresholds(building=1)) == []


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32 - 1), blur=st.floats(0, 4))
def test_noise_gives_valid_polygons_that_do_not_overlap(seed, blur):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(3, 70, 80)), (0, blur, blur))
    found = outline((128 + 200 * noise / noise.std()).clip(0, 255).astype(np.uint8))
    assert all(polygon.is_valid and polygon.geom_type == "Polygon" for polygon in found)
    assert shapely.union_all(found).area == pytest.approx(sum(polygon.area for polygon in found))


def footprints(probabilities, *, rgb=None, valid=None, **heads):
    valid = np.ones(SHAPE, bool) if valid is None else valid
    layers = roof_layers(by_head(probabilities * valid) | heads, rgb, valid, resolution_m=0.6, threshold=0.5)
    found = find_footprints(layers, 0.6, Thresholds(), VectorSettings())
    return replace(found, polygons=shapely.transform(found.polygons, lambda xy: xy * (1, -1)))


def degrees_off(polygon, angle):
    sides = np.diff(shapely.get_coordinates(polygon.exterior) @ (1, 1j))
    return np.abs((np.angle(sides, deg=True) - angle + 45) % 90 - 45).max()


# A network draws a small house so, and the outline then says nothing of its direction.
BLOB = shapely.Point(42, 42).buffer(6)


@pytest.mark.parametrize("angle", [12, 30, 65])
def test_a_blob_takes_its_direction_from_the_head(angle):
    turn = np.radians(4 * angle)
    head = np.rint(127.5 + 127.5 * np.array([np.cos(turn), np.sin(turn)])).astype(np.uint8)
    direction = np.broadcast_to(head[:, None, None], (2, *SHAPE))
    found = footprints(probabilities_of(SHAPE, [BLOB]), rgb=paint(SHAPE), direction=direction)
    assert degrees_off(found.polygons[0], angle) < 2
    assert found.squared.tolist() == [True]


@pytest.mark.parametrize("angle", [12, 30, 65])
def test_without_the_head_a_blob_takes_its_direction_from_the_imagery(angle):
    rgb = gaussian_filter(paint(SHAPE, [affinity.rotate(box(37, 37, 47, 47), angle)]), (0, 0.8, 0.8))
    (found,) = footprints(probabilities_of(SHAPE, [BLOB]), rgb=rgb).polygons
    assert degrees_off(found, angle) < 4


@pytest.mark.parametrize("error_m", [-0.6, 0.6])
def test_walls_move_onto_the_edge_that_the_imagery_shows(error_m):
    roof = affinity.rotate(box(30, 30, 55, 45), 20)
    probabilities = probabilities_of(SHAPE, [roof.buffer(error_m, join_style="mitre")])
    (unseen,) = footprints(probabilities, rgb=paint(SHAPE)).polygons
    (seen,) = footprints(probabilities, rgb=paint(SHAPE, [roof])).polygons
    assert abs(seen.area - roof.area) < 0.5 * abs(unseen.area - roof.area)


def test_a_blob_that_shows_no_direction_faces_the_street():
    street = affinity.rotate(shapely.LineString([(-50, 24), (150, 24)]), 25, origin=(42, 42))
    (found,) = footprints(probabilities_of(SHAPE, [BLOB], [street]), rgb=paint(SHAPE)).polygons
    assert degrees_off(found, 25) < 4


def test_a_silo_is_round_and_a_shed_of_its_size_is_square():
    shapes = [shapely.Point(20, 20).buffer(5), box(50, 50, 59, 59)]
    rgb = gaussian_filter(paint(SHAPE, shapes), (0, 0.8, 0.8))
    found = footprints(probabilities_of(SHAPE, shapes), rgb=rgb)
    silo, shed = np.argsort(shapely.bounds(found.polygons)[:, 0])
    assert found.polygons[silo].hausdorff_distance(shapes[0]) < 0.5
    assert len(found.polygons[shed].exterior.coords) == 5
    assert found.squared[[silo, shed]].tolist() == [False, True]


def test_one_slanted_wall_leaves_the_others_square():
    plot = shapely.Polygon([(10, 20), (70, 20), (50, 55), (10, 55)])
    found = footprints(probabilities_of(SHAPE, [affinity.rotate(plot, 10)]))
    assert sorted(corner_cosines(found.polygons[0].exterior)) == pytest.approx([0, 0, 0.5, 0.5], abs=0.03)
    assert found.squared.tolist() == [False]


def test_a_wing_at_an_angle_is_square_in_itself():
    house = box(8, 20, 48, 34) | affinity.rotate(box(48, 20, 84, 34), 35, origin=(48, 20))
    (found,) = redraw(house)
    assert iou(found, house) > 0.93
    assert sorted(corner_cosines(found.exterior)) == pytest.approx([0, 0, 0, 0, 0.82, 0.82], abs=0.03)


def test_a_large_rough_roof_has_four_walls_and_no_hole_where_the_network_doubts():
    roof = box(12, 12, 78, 70)
    bumps = [shapely.Point(x, 12.5).buffer(1.6) for x in (25, 45, 62)]
    probabilities = probabilities_of(SHAPE, [shapely.union_all([roof, *bumps])])
    probabilities[0, 60:80, 60:80] = 100
    (found,) = outline(probabilities)
    assert len(shapely.get_coordinates(found)) == 5
    assert iou(found, roof) > 0.97


def test_a_building_at_the_edge_of_the_imagery_is_marked_as_cut():
    valid = np.ones(SHAPE, bool)
    valid[:, 100:] = False
    houses = [box(10, 10, 25, 22), affinity.rotate(box(45, 40, 75, 55), 25)]
    found = footprints(probabilities_of(SHAPE, houses), valid=valid)
    whole, cut = np.argsort(shapely.bounds(found.polygons)[:, 0])
    assert found.cut[[whole, cut]].tolist() == [False, True]
    assert found.squared.all()
    assert iou(found.polygons[cut], houses[1] & box(0, 0, 60, 84)) > 0.9
