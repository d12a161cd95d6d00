"""One pass of correction with the colour model as the teacher, which sees the village nearly perfectly."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from mapgen.config.training import RefineSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError
from mapgen.geo import Window
from mapgen.model.card import Thresholds
from mapgen.model.folder import load_model
from mapgen.refine.correction import Corrector
from mapgen.refine.datasets import unet_dataset
from mapgen.refine.labelling import LabellingPlan, ScoredModel
from mapgen.refine.repaired_labels import RepairedLabels
from mapgen.training.prediction import PatchPrediction, PatchPredictor
from mapgen.training.validation import ClassScore, Validation
from tests.support.models import colour_model, edited
from tests.support.patches import CPU, labelling_of
from tests.support.scenes import GRID, by_head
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
    return ScoredModel(load_model(colour_model(tmp_path_factory.mktemp("model"))), Validation())


@pytest.fixture
def repair(tmp_path, teacher):
    def run(shapes, *, min_completeness=0.0, teacher=teacher, second=None, **shift):
        if not (tmp_path / "imagery").exists():
            write_village(tmp_path / "imagery" / "village.tif")
        given = write_labels(tmp_path / "given.geojson", shapes, **shift)
        return labelling_of(tmp_path, given, LabellingPlan(teacher, second, min_completeness))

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
        label.geometry for label in labelling.source.labels.read()
    ]
    assert {label.properties["source"] for label in repaired} == {"osm"}


def test_shifted_roads_still_share_their_nodes(repair):
    (main, _), (side, _) = labels_of(repair([*HOUSES, *STREETS], east=3, north=2), "road", "aligned")
    assert side.coords[0] in list(main.coords)


def test_a_farmstead_is_trained_on_however_few_of_its_roofs_are_labelled(repair):
    labelling = repair([*HOUSES[:2], *STREETS], min_completeness=0.4)
    targets = labelling.targets.read(labelling.source.patches[0].key)
    assert targets[["building", "building_weight"]][193, 196].item() == (255, 255)


def test_an_incomplete_town_is_unknown_for_that_class_alone(repair, tmp_path):
    more = [shapely.box(x, 135, x + 16, 147) for x in (14, 44, 100, 126)]
    write_village(tmp_path / "imagery" / "town.tif", houses=[*HOUSES, *more])
    labelling = repair([*HOUSES[:2], *STREETS], min_completeness=0.4)
    targets = labelling.targets.read(labelling.source.patches[0].key)
    squares = {square.kind: square.properties for square in RepairedLabels(labelling, 1).completeness()}
    assert squares["building"] == {"completeness": pytest.approx(2 / 13, abs=0.03), "trusted": False}
    assert squares["road"] == {"completeness": 1, "trusted": True}
    assert not targets["building_weight"].any()
    assert targets["road_weight"].all()


def test_what_is_set_aside_is_unknown_and_not_background(repair):
    labelling = repair([*HOUSES, PHANTOM, *STREETS])
    targets = labelling.targets.read(labelling.source.patches[0].key)
    assert targets[["building", "building_weight"]][230, 85].item() == (0, 0)
    assert targets[["building", "building_weight"]][230, 140].item() == (0, 255)


def test_a_second_opinion_can_stop_additions(repair, teacher):
    blind = edited(teacher.model, lambda network: network.head.bias.fill_(-99))
    labelling = repair([*HOUSES[:7], *STREETS], second=ScoredModel(blind, Validation()))
    assert labels_of(labelling, "building", "added") == []


def test_a_turned_view_comes_back_in_place(repair, teacher, tmp_path):
    source = repair([*HOUSES, *STREETS]).source
    window = replace(source.patches[0].window, width=150, height=203)
    pixels, predictor = (
        source.pixels.read(source.patches[0].key)[:203, :150],
        PatchPredictor(teacher.model, CPU, tmp_path),
    )
    upright, turned = (predictor.predict_patch(pixels, window, turned=turned) for turned in (False, True))
    roofs, turned_roofs = (found.heads["building"] > 127 for found in (upright, turned))
    assert (roofs & turned_roofs).sum() > 0.9 * (roofs | turned_roofs).sum()


def test_a_small_building_needs_more_confidence_than_a_house():
    window, probabilities = Window(GRID, 500_000, -7_000_000, 96, 96), np.zeros((3, 96, 96), np.uint8)
    probabilities[0, 10:40, 10:40] = probabilities[0, 60:71, 60:71] = 0.87 * 255
    prediction = PatchPrediction(
        window, np.ones(window.shape, bool), by_head(probabilities), Validation().usual
    )
    decided = (
        Corrector(prediction, None, Thresholds(), RefineSettings())
        .correct({}, ("building",))
        .classes["building"]
    )
    assert decided.decisions == 2
    assert [addition.label("building").geometry.area > 200 for addition in decided.additions] == [True]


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


def test_a_model_with_low_probabilities_still_adds_houses(repair, teacher):
    unsure = edited(teacher.model, lambda network: network.head.weight.mul_(0.48))
    unsure = unsure.with_card(thresholds=Thresholds(building=0.05, usual_building=0.25))
    usual = ClassScore(agreement=1, iou=1, threshold=0.05, usual=0.25)
    scored = ScoredModel(unsure, Validation(classes={"building": usual}))
    assert len(labels_of(repair(HOUSES[:7], teacher=scored), "building", "added")) == 2


def test_without_road_labels_unlabelled_ground_is_unknown(repair, tmp_path):
    write_village(tmp_path / "imagery" / "wide.tif", shape=(256, 900))
    source = repair(HOUSES).source
    assert sorted(source.first_trust(patch, "building") for patch in source.patches) == [0, 0, 1]


def test_a_large_image_is_drawn_by_the_root_of_its_size(repair, teacher, tmp_path):
    write_village(tmp_path / "imagery" / "small.tif")
    write_village(tmp_path / "imagery" / "wide.tif", shape=(256, 1270))
    labelling = repair([*HOUSES, *STREETS])
    [pool] = unet_dataset(
        labelling, teacher.model, cache=tmp_path, device=CPU, phase="", strategy=Strategy()
    ).pools
    patches = {patch.key: patch for patch in labelling.source.patches}
    factors = {}
    for sample in pool.samples:
        patch = patches[sample.key]
        factors.setdefault(patch.image.id, []).append(sample.chance / labelling.read(patch).chance)
    small, wide = sorted(factors.values(), key=len)
    assert len(small) == 1
    assert len(wide) > 2
    assert sum(wide) / small[0] == pytest.approx(len(wide) ** 0.5)
