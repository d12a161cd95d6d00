"""One pass of correction with the colour model as the teacher, whose sight is nearly perfect."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from mapgen.config.labels import LabelRules
from mapgen.config.training import RefineSettings, TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError
from mapgen.geo import Window
from mapgen.imagery.mosaic import open_mosaic
from mapgen.labels.read import read_labels
from mapgen.networks.card import BUILDING, Thresholds
from mapgen.networks.model import Model, load_model
from mapgen.networks.predictor import Predictor
from mapgen.refine.correction import Judge
from mapgen.refine.export import RepairedLabels
from mapgen.refine.ground import prepare_ground
from mapgen.refine.labelling import Labelling, Scored
from mapgen.refine.sight import Sight, look
from mapgen.refine.validation import ClassScore, Validation
from mapgen.training.batches import BUILDING_WEIGHT, ROAD_WEIGHT
from tests.support.models import colour_model
from tests.support.scenes import GRID
from tests.support.village import (
    HOUSES,
    MAIN_STREET,
    SIDE_STREET,
    in_metres,
    overlap,
    write_labels,
    write_village,
)

PHANTOM = shapely.box(44, 132, 58, 144)
STREETS = [MAIN_STREET, SIDE_STREET]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return Scored(load_model(colour_model(tmp_path_factory.mktemp("model"))), Validation())


@pytest.fixture
def repair(tmp_path, teacher):
    def run(shapes, *, min_completeness=0.0, teacher=teacher, second=None, **shift):
        if not (tmp_path / "imagery").exists():
            write_village(tmp_path / "imagery" / "village.tif")
        mosaic, given = (
            open_mosaic([tmp_path / "imagery"]),
            write_labels(tmp_path / "given.geojson", shapes, **shift),
        )
        labels = read_labels(
            [str(given)], near=mosaic.footprint, rules=LabelRules(), path=tmp_path / "db"
        ).features
        ground = prepare_ground(
            mosaic,
            labels,
            tmp_path / "pixels",
            resolution_m=0.6,
            settings=TrainingSettings(),
            strategy=Strategy(),
        )
        labelling = Labelling(ground, tmp_path / "round")
        labelling.make(
            "test",
            Strategy(),
            RefineSettings(),
            device="cpu",
            teacher=teacher,
            second=second,
            min_completeness=min_completeness,
        )
        return labelling

    return run


def labels_of(labelling, kind, source):
    return [
        (GRID.to_metres(label.geometry), label.properties)
        for label in RepairedLabels(labelling, 1).features()
        if label.kind == kind and label.properties["source"] == source
    ]


def test_labels_are_aligned_added_and_set_aside(repair):
    labelling = repair([*HOUSES[:7], PHANTOM, MAIN_STREET], east=2.4, north=-1.8)
    aligned, added = labels_of(labelling, "building", "aligned"), labels_of(labelling, "building", "added")
    assert [properties["osm_id"] for _, properties in aligned] == [f"label-{number}" for number in range(7)]
    for (outline, properties), house in zip(aligned, HOUSES, strict=False):
        assert overlap(outline, in_metres(house)) > 0.93
        assert (properties["shift_east_m"], properties["shift_north_m"]) == pytest.approx(
            (-2.4, 1.8), abs=0.35
        )
    assert len(added) == 2
    assert all(max(overlap(outline, in_metres(house)) for outline, _ in added) > 0.85 for house in HOUSES[7:])
    assert [properties["osm_id"] for _, properties in labels_of(labelling, "building", "set_aside")] == [
        "label-7"
    ]

    [(main, _)], [(side, properties)] = (
        labels_of(labelling, "road", "aligned"),
        labels_of(labelling, "road", "added"),
    )
    assert side.distance(main) < 0.01
    assert side.length > 80
    assert in_metres(SIDE_STREET).buffer(1.5).contains(side)
    assert (properties["osm_id"], properties["round"]) == (None, 1)


def test_right_labels_keep_their_own_geometry(repair):
    labelling = repair([*HOUSES, *STREETS])
    repaired = list(RepairedLabels(labelling, 1).features())
    assert [label.geometry for label in repaired] == [
        label.geometry for label in labelling.ground.labels.read()
    ]
    assert {label.properties["source"] for label in repaired} == {"osm"}


def test_shifted_roads_still_share_their_nodes(repair):
    (main, _), (side, _) = labels_of(repair([*HOUSES, *STREETS], east=3, north=2), "road", "aligned")
    assert side.coords[0] in list(main.coords)


def test_incomplete_ground_is_unknown_for_that_class_alone(repair):
    labelling = repair([*HOUSES[:2], *STREETS], min_completeness=0.4)
    targets = labelling.targets.read(labelling.ground.patches[0])
    squares = {square.kind: square.properties for square in RepairedLabels(labelling, 1).completeness()}
    assert squares["building"] == {"completeness": pytest.approx(2 / 9, abs=0.03), "trusted": False}
    assert squares["road"] == {"completeness": 1, "trusted": True}
    assert not targets[..., BUILDING_WEIGHT].any()
    assert targets[..., ROAD_WEIGHT].all()


def test_what_is_set_aside_is_unknown_and_not_background(repair):
    labelling = repair([*HOUSES, PHANTOM, *STREETS])
    targets = labelling.targets.read(labelling.ground.patches[0])
    assert tuple(targets[230, 85, [BUILDING, BUILDING_WEIGHT]]) == (0, 0)
    assert tuple(targets[230, 140, [BUILDING, BUILDING_WEIGHT]]) == (0, 255)


def test_a_second_opinion_can_stop_additions(repair, teacher):
    blind = teacher.model.copy()
    blind.network.head.bias.data.fill_(-99)
    labelling = repair([*HOUSES[:7], *STREETS], second=Scored(blind, Validation()))
    assert labels_of(labelling, "building", "added") == []


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_view_comes_back_in_place(repair, teacher, turns):
    ground = repair([*HOUSES, *STREETS]).ground
    window = replace(ground.patches[0].window, width=150, height=203)
    pixels, predictor = ground.pixels.read(ground.patches[0])[:203, :150], Predictor(teacher.model)
    upright, turned = (look(predictor, pixels, window, Validation().usual, turns=n) for n in (0, turns))
    roofs, turned_roofs = (sight.probabilities[BUILDING] > 127 for sight in (upright, turned))
    assert (roofs & turned_roofs).sum() > 0.9 * (roofs | turned_roofs).sum()


def test_a_small_building_needs_more_confidence_than_a_house():
    window, probabilities = Window(GRID, 500_000, -7_000_000, 96, 96), np.zeros((3, 96, 96), np.uint8)
    probabilities[BUILDING, 10:40, 10:40] = probabilities[BUILDING, 60:71, 60:71] = 0.87 * 255
    sight = Sight(window, np.ones(window.shape, bool), probabilities, Validation().usual)
    decided = (
        Judge(sight, None, Thresholds(), RefineSettings()).correct({}, ("building",)).classes["building"]
    )
    assert decided.decisions == 2
    assert [addition.shape("building").geometry.area > 200 for addition in decided.additions] == [True]


def test_labels_follow_the_newest_image(repair, tmp_path):
    write_village(tmp_path / "imagery" / "village_2016.tif")
    write_village(tmp_path / "imagery" / "village_2020.tif", houses=HOUSES[1:8])
    labelling = repair([*HOUSES[:7], *STREETS])
    [(added, _)], [(_, gone)] = (
        labels_of(labelling, "building", source) for source in ("added", "set_aside")
    )
    assert overlap(added, in_metres(HOUSES[7])) > 0.85
    assert gone["osm_id"] == "label-0"


def test_a_warehouse_across_patches_is_added_once_and_whole(repair, tmp_path):
    warehouse = shapely.box(100, 130, 200, 150)
    write_village(tmp_path / "imagery" / "wide.tif", houses=[*HOUSES, warehouse], shape=(300, 500))
    [(added, _)] = labels_of(repair([*HOUSES, *STREETS]), "building", "added")
    assert overlap(added, in_metres(warehouse)) > 0.93


def test_labels_on_blank_ground_alone_are_refused(repair, tmp_path):
    mask = np.zeros((256, 256), np.uint8)
    mask[:, 230:] = 255
    write_village(tmp_path / "imagery" / "village.tif", mask=mask)
    with pytest.raises(InputError, match="nothing to learn from"):
        repair(HOUSES[:2])


def test_a_timid_model_still_adds_houses(repair, teacher):
    timid = teacher.model.copy()
    timid.network.head.weight.data *= 0.48
    card = timid.card.model_copy(update={"thresholds": Thresholds(building=0.05, usual_building=0.25)})
    usual = ClassScore(agreement=1, iou=1, threshold=0.05, usual=0.25)
    scored = Scored(Model(card, timid.network), Validation(classes={"building": usual}))
    assert len(labels_of(repair(HOUSES[:7], teacher=scored), "building", "added")) == 2


def test_without_road_labels_unlabelled_ground_is_unknown(repair, tmp_path):
    write_village(tmp_path / "imagery" / "wide.tif", shape=(256, 900))
    ground = repair(HOUSES).ground
    assert sorted(ground.first_trust(patch, "building") for patch in ground.patches) == [0, 0, 1]


def test_a_large_image_is_drawn_by_the_root_of_its_size(repair, tmp_path):
    write_village(tmp_path / "imagery" / "small.tif")
    write_village(tmp_path / "imagery" / "wide.tif", shape=(256, 1270))
    labelling = repair([*HOUSES, *STREETS])
    pool = labelling.known_pool(1)
    factors = {}
    for patch, chance in zip(pool.patches, pool.chances, strict=True):
        factors.setdefault(patch.image.id, []).append(chance / labelling.read(patch).chance)
    small, wide = sorted(factors.values(), key=len)
    assert small == pytest.approx([1])
    assert len(wide) > 2
    assert sum(wide) == pytest.approx(len(wide) ** 0.5)
