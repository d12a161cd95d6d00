import json

import numpy as np
import pytest
from shapely import LineString, Point, Polygon, affinity, box

from mapgen.cli import main
from mapgen.errors import InputError
from mapgen.geo import Feature
from mapgen.imagery.mosaic import open_mosaic
from mapgen.metrics.buildings import pair_up
from mapgen.metrics.cells import score_map
from mapgen.metrics.routes import Network
from mapgen.pipeline.evaluate import evaluate_map
from mapgen.store.features import FeatureFile
from tests.support.osm_files import lonlat, ring, save_geojson
from tests.support.rasters import WEST, write_raster

GREY = np.full((3, 500, 500), 90, np.uint8)  # 300 m square
EVERYWHERE = box(-1000, -1000, 1000, 1000)

# Pixels of 0.6 m fit these exactly. One hit, one near miss (IoU 1/3), one missed, and two false.
TRUE_HOUSES = [box(6, 6, 18, 18), box(60, 6, 72, 18), box(120, 6, 132, 18)]
FOUND_HOUSES = [box(6, 6, 18, 15), box(66, 6, 78, 18), box(180, 6, 186, 12), box(240, 6, 246, 12)]
STREET = LineString([(0, 100), (200, 100)])


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(found, reference, imagery=None, **options):
        for name, dimensions in (("buildings", "Polygon"), ("roads", "LineString")):
            shapes = [(shape, {}) for shape in found if shape.geom_type == dimensions]
            save_geojson(tmp_path / "map" / f"{name}.geojson", *shapes)
        truth = save_geojson(
            tmp_path / "truth.geojson", *(one if isinstance(one, tuple) else (one, {}) for one in reference)
        )
        imagery = imagery or [write_raster(tmp_path / "a.tif", GREY)]
        return evaluate_map(tmp_path / "map", reference=str(truth), imagery=imagery, **options)

    return evaluate


def test_buildings_counted_by_hand(evaluate):
    scores = evaluate(FOUND_HOUSES, TRUE_HOUSES)
    assert (scores.buildings_true, scores.buildings_false, scores.buildings_missed) == (1, 3, 2)
    assert (scores.building_precision, scores.building_recall) == (1 / 4, 1 / 3)
    assert (scores.building_f1, scores.building_loose_f1) == pytest.approx((2 / 7, 4 / 7))
    assert scores.building_iou == pytest.approx((108 + 72) / (3 * 144 + 72 + 2 * 36))
    assert scores.building_matched_iou == pytest.approx((3 / 4 + 1 / 3) / 2, abs=0.002)
    assert scores.ground_km2 == pytest.approx(0.09)
    assert scores.road_f1 is scores.road_apls is scores.road_largest_component_share is None
    assert "building f1                      0.286" in scores.describe()


def test_sheds_are_neither_hits_nor_faults(evaluate):
    found, truth = [TRUE_HOUSES[0], box(50, 50, 53, 53)], [TRUE_HOUSES[0], box(80, 50, 83, 53)]
    assert evaluate(found, truth).building_f1 == 1
    assert evaluate(found, truth, min_area_m2=0).building_f1 == 0.5


def test_vertices_of_every_ring_count_once(evaluate):
    court = Polygon(ring(20, 70, 60, 110), [ring(30, 80, 50, 100)])
    assert evaluate([court, TRUE_HOUSES[0]], [court]).building_mean_vertices == 6


def test_the_best_overlap_takes_the_partner():
    found, truth = np.array([box(0, 0, 6, 10), box(0, 0, 9, 10)]), np.array([box(0, 0, 10, 10)])
    assert [list(side) for side in pair_up(found, truth)] == [[0, 0.9], [0.9]]


def test_roads_counted_by_hand(evaluate):
    found = [LineString([(0, 102), (150, 102)]), LineString([(0, 200), (30, 200)])]
    scores = evaluate(found, [STREET])
    # The corridor's round end reaches the square root of 4² - 2² further.
    assert scores.road_recall == pytest.approx((150 + 12**0.5) / 200, abs=0.001)
    assert scores.road_precision == pytest.approx(150 / 180, abs=0.001)
    assert scores.road_largest_component_share == pytest.approx(150 / 180, abs=0.005)
    # Of the trips over 20 m on a line of length L there are (L - 20)².
    assert scores.road_routes_kept == pytest.approx(133.5**2 / 180**2, abs=0.015)
    assert scores.road_routes_real == pytest.approx(130**2 / (130**2 + 10**2), abs=0.01)


def test_what_is_drawn_twice_earns_once(evaluate):
    scores = evaluate([STREET, STREET, TRUE_HOUSES[0], TRUE_HOUSES[0]], [STREET, TRUE_HOUSES[0]])
    assert (scores.road_precision, scores.building_precision) == pytest.approx((0.5, 0.5))


def test_a_driveway_may_be_found_or_not(evaluate):
    driveway = LineString([(50, 100), (50, 160)])
    reference = [(STREET, {"highway": "residential"}), (driveway, {"highway": "service"})]
    for found in ([STREET], [LineString([(0, 100), (50, 100), (200, 100)]), driveway]):
        scores = evaluate(found, reference)
        assert (scores.road_f1, scores.road_apls) == pytest.approx((1, 1), abs=0.01)


def test_an_empty_map_scores_zero(evaluate):
    scores = evaluate([], [STREET, *TRUE_HOUSES])
    assert (scores.building_iou, scores.building_f1, scores.road_f1, scores.road_apls) == (0, 0, 0, 0)
    assert scores.building_precision is None


def test_only_the_reference_is_joined_where_lines_nearly_meet():
    lines = np.array([STREET, LineString([(100, 100.5), (100, 200)])])
    loose, joined = Network(lines), Network(lines, levels=np.zeros(2, int))
    assert joined.similarity(loose, starting_on=EVERYWHERE) == pytest.approx(0.49, abs=0.03)
    assert loose.similarity(joined, starting_on=EVERYWHERE) == pytest.approx(1)


def test_a_bridge_is_no_junction():
    lines = np.array([STREET, LineString([(100.3, 0.3), (100.3, 200)])])
    apart = Network(lines)
    assert Network(lines, levels=np.array([0, 1])).similarity(apart, starting_on=EVERYWHERE) > 0.99
    assert Network(lines, levels=np.array([0, 0])).similarity(apart, starting_on=EVERYWHERE) < 0.5


def test_a_detour_costs_its_share_of_the_trip():
    straight = Network(np.array([LineString([(0, 0), (100, 0)])]))
    zigzag = Network(np.array([LineString([(x, x % 2 * 0.75) for x in range(101)])]))
    assert straight.similarity(zigzag, starting_on=EVERYWHERE) == pytest.approx(0.75, abs=0.01)


def test_ground_under_two_images_counts_once(evaluate, tmp_path):
    found, reference = [*FOUND_HOUSES, LineString([(0, 102), (150, 102)])], [*TRUE_HOUSES, STREET]
    overlapping = [
        write_raster(tmp_path / "west.tif", GREY[:, :, :300]),
        write_raster(tmp_path / "east.tif", GREY[:, :, 100:], west=WEST + 60),
    ]
    assert evaluate(found, reference, overlapping) == evaluate(found, reference)


def test_nothing_counts_on_blank_ground(evaluate, tmp_path):
    mask = np.full((500, 500), 255, np.uint8)
    mask[:, 75:] = 0
    holed = write_raster(tmp_path / "holed.tif", GREY, mask=mask)
    scores = evaluate([*FOUND_HOUSES, LineString([(0, 100), (50, 100)])], [*TRUE_HOUSES, STREET], [holed])
    assert (scores.building_f1, scores.road_f1, scores.ground_km2) == pytest.approx((1, 1, 0.0135))


def test_scenes_apart_each_have_their_own_largest_network(evaluate, tmp_path):
    scenes = [write_raster(tmp_path / f"{x}.tif", GREY, west=WEST + x) for x in (0, 600)]
    roads = [STREET, LineString([(600, 100), (700, 100)]), LineString([(600, 200), (650, 200)])]
    assert evaluate(roads, roads, scenes).road_largest_component_share == pytest.approx(300 / 350, abs=0.001)


def test_scores_do_not_depend_on_the_cell_size(tmp_path):
    def indexed(name, houses, road):
        features = [Feature("building", lonlat(house)) for house in [*houses, box(30, 130, 270, 280)]]
        return FeatureFile.write(tmp_path / name, [*features, Feature("road", lonlat(road))])

    files = (
        indexed("found", FOUND_HOUSES, LineString([(0, 102), (150, 102)])),
        indexed("truth", TRUE_HOUSES, STREET),
    )
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", GREY)])
    whole, cut = (score_map(*files, mosaic, min_area_m2=20, cell_m=size).model_dump() for size in (1500, 126))
    routes = [name for name in whole if "apls" in name or "routes" in name]
    assert [cut.pop(name) for name in routes] == pytest.approx([whole.pop(name) for name in routes], abs=0.03)
    assert cut == pytest.approx(whole, abs=0.002)


def test_inputs_of_different_places_are_refused(evaluate, tmp_path):
    far = box(9000, 0, 9010, 10)
    with pytest.raises(InputError, match="labels span"):
        evaluate(FOUND_HOUSES, [far])
    with pytest.raises(InputError, match="outside the imagery"):
        evaluate([far], TRUE_HOUSES)
    with pytest.raises(InputError, match=r"no buildings\.geojson"):
        evaluate_map(tmp_path, reference="any", imagery=[])


def test_imagery_may_be_one_path(evaluate, tmp_path):
    path = write_raster(tmp_path / "one.tif", GREY)
    assert evaluate(TRUE_HOUSES, TRUE_HOUSES, imagery=str(path)).building_f1 == 1


HOUSE = box(100, 100, 120, 112)
SILO = Point(100, 100).buffer(8, quad_segs=4)


@pytest.mark.parametrize(
    ("found", "truth", "clean"),
    [
        (affinity.rotate(HOUSE, 4), HOUSE, True),
        (affinity.rotate(HOUSE, 7), HOUSE, False),
        (HOUSE.segmentize(3), HOUSE, False),
        (box(100, 100, 113, 112), HOUSE, False),
        (Polygon([(100, 100), (118, 100), (122, 112), (103, 112)]), HOUSE, False),
        (affinity.rotate(SILO, 10), SILO, True),
        (box(93, 93, 107, 107), SILO, False),
    ],
)
def test_a_clean_outline_has_the_direction_corners_and_form_of_the_reference(evaluate, found, truth, clean):
    scores = evaluate([found], [truth])
    assert (scores.building_f1, scores.building_clean_f1) == (1, clean)


@pytest.mark.parametrize(("shift_m", "expected"), [(1.9, 1), (3.4, 0)])
def test_a_small_shift_of_the_whole_reference_is_forgiven(evaluate, shift_m, expected):
    found = [affinity.translate(house, shift_m, shift_m) for house in TRUE_HOUSES]
    assert evaluate(found, TRUE_HOUSES).building_clean_f1 == expected


def test_small_and_cut_buildings_are_not_judged_for_their_outline(evaluate):
    assert evaluate([HOUSE], [HOUSE, box(50, 50, 56, 56), box(-5, 50, 15, 70)]).building_clean_f1 == 1


def test_junctions_counted_by_hand(evaluate):
    def side_road(x, start=100.0, end=160):
        return LineString([(x, start), (x, end)])

    # The reference may stop just short of a road, but the map may not. A stub is no arm.
    reference = [STREET, side_road(30, 100.5), side_road(90), side_road(150)]
    street = LineString([(x, 100) for x in (0, 38, 90, 120, 150, 200)])
    found = [street, side_road(38), side_road(90, 100.5), side_road(120), side_road(150, end=105)]
    assert evaluate(found, reference).road_junction_f1 == pytest.approx(2 / (2 + 3))


def test_nothing_counts_on_ignored_ground(evaluate, tmp_path):
    unsure = save_geojson(tmp_path / "unsure.geojson", (box(48, -9, 309, 30), {}))
    scores = evaluate(FOUND_HOUSES, TRUE_HOUSES, ignore=unsure)
    assert (scores.building_f1, scores.ground_km2) == pytest.approx((1, 0.09 - 0.252 * 0.03), abs=1e-4)
    with pytest.raises(InputError, match="ignored polygons"):
        evaluate(FOUND_HOUSES, TRUE_HOUSES, ignore=save_geojson(tmp_path / "all.geojson", (EVERYWHERE, {})))


def test_on_empty_ground_every_find_is_false(evaluate, tmp_path, capsys):
    def exit_code(*flags):
        with pytest.raises(SystemExit) as leaving:
            main(["evaluate", str(tmp_path / "map"), "--imagery", str(tmp_path / "a.tif"), *flags])
        return leaving.value.code

    evaluate([*TRUE_HOUSES, STREET], TRUE_HOUSES)
    assert exit_code("--empty", "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["buildings_false"], scores["building_recall"]) == (3, None)
    densities = [scores[f"{name}_per_km2"] for name in ("buildings", "building_m2", "road_km")]
    assert densities == pytest.approx([3 / 0.09, 3 * 144 / 0.09, 0.2 / 0.09], rel=0.01)
    assert exit_code() == exit_code("--empty", "--reference", "any") == 2
