"""For each class, ground is labelled, confirmed background or unknown, by subsets, polygons and a teacher."""

from collections import Counter

import pytest
import shapely

from mapgen.config.training import Subset
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError
from mapgen.model.card import Thresholds
from mapgen.model.folder import load_model
from mapgen.refine.datasets import unet_dataset
from mapgen.refine.labelling import LabellingPlan, ScoredModel
from mapgen.training.validation import Validation
from tests.support.models import colour_model
from tests.support.patches import CPU, labelling_of
from tests.support.rasters import WEST
from tests.support.village import HOUSES, MAIN_STREET, write_labels, write_village

LABELLED, UNLABELLED = HOUSES[0], HOUSES[8]


@pytest.fixture(scope="module")
def corrector(tmp_path_factory):
    return ScoredModel(load_model(colour_model(tmp_path_factory.mktemp("model"))), Validation())


@pytest.fixture
def label(tmp_path, corrector):
    write_village(tmp_path / "imagery" / "village.tif")
    given = write_labels(tmp_path / "given.geojson", [*HOUSES[:7], MAIN_STREET])

    def run(*, min_completeness=0.0, distillation=0.0, **training):
        plan = LabellingPlan(corrector, min_completeness=min_completeness, distillation=distillation)
        return labelling_of(tmp_path, given, plan, **training)

    return run


def at(labelling, shape, kind="building", number=0):
    """The target and the weight in the middle of a shape."""
    middle = shape.centroid
    record = labelling.targets.read(labelling.source.patches[number].key)[
        int(middle.y / 0.6), int(middle.x / 0.6)
    ]
    return int(record[kind]), int(record[f"{kind}_weight"])


def everything(tmp_path, **completeness):
    return {"all": Subset(imagery=[str(tmp_path / "imagery")], **completeness)}


def test_complete_labels_are_not_repaired(label, tmp_path):
    assert at(label(), UNLABELLED) == (255, 255)
    complete = label(subsets=everything(tmp_path, buildings="complete"), distillation=1)
    assert (at(complete, LABELLED), at(complete, UNLABELLED)) == ((255, 255), (0, 255))


def test_unknown_ground_teaches_nothing_until_a_teacher_labels_it(label, tmp_path):
    subsets = everything(tmp_path, roads="unknown")
    alone, taught = label(subsets=subsets), label(subsets=subsets, distillation=0.5)
    assert (at(alone, MAIN_STREET, "road"), at(alone, LABELLED)) == ((0, 0), (255, 255))
    assert at(taught, MAIN_STREET, "road") == (255, 255)


def test_a_teacher_has_its_share_of_partial_labels(label):
    assert at(label(min_completeness=None, distillation=0.25), UNLABELLED) == (64, 255)


def test_a_teacher_labels_unlabelled_imagery(label, tmp_path):
    elsewhere = write_village(tmp_path / "more" / "far.tif", west=WEST + 6000)
    labelling = label(distillation=0.5, unlabelled=[str(elsewhere)])
    assert at(labelling, UNLABELLED, number=1) == (255, 255)
    assert at(labelling, shapely.Point(2, 2), number=1) == (0, 255)


def test_polygons_override_labels_and_teachers(label, tmp_path):
    ignored, rejected = (
        write_labels(tmp_path / f"{name}.geojson", [house.buffer(2)])
        for name, house in (("ignored", LABELLED), ("rejected", UNLABELLED))
    )
    labelling = label(distillation=0.5, ignore=[ignored], no_buildings=[rejected])
    assert at(labelling, LABELLED)[1] == at(labelling, LABELLED, "road")[1] == 0
    assert at(labelling, UNLABELLED) == (0, 255)
    assert at(labelling, HOUSES[1]) == (255, 255)


def chances(labelling, model, tmp_path):
    [pool] = unet_dataset(
        labelling, model, cache=tmp_path, device=CPU, phase="test", strategy=Strategy()
    ).pools
    patches = {patch.key: patch for patch in labelling.source.patches}
    return [(patches[sample.key], sample.chance) for sample in pool.samples]


def test_empty_ground_is_drawn_by_its_subsets_weight_and_is_validated(label, corrector, tmp_path):
    field = write_village(tmp_path / "imagery" / "field.tif", houses=[], shape=(256, 1500), west=WEST + 6000)
    subset = Subset(imagery=[str(field)], buildings="complete", weight=3)
    labelling, shares = label(subsets={"fields": subset}), Counter()
    for patch, chance in chances(labelling, corrector.model, tmp_path):
        shares[patch.subset] += chance
    assert shares["fields"] / shares.total() == pytest.approx(0.75)
    assert any(patch.subset == "fields" for patch, _ in labelling.source.validation_patches())


def test_mining_draws_false_alarms_more_often(label, corrector, tmp_path):
    for number, houses in enumerate([HOUSES, HOUSES, [], []], 1):
        write_village(
            tmp_path / "imagery" / f"{'boats' if houses else 'water'}-{number}.tif",
            houses=houses,
            west=WEST + 6000 * number,
        )
    subsets = {"harbour": Subset(imagery=[str(tmp_path / "imagery" / "*-*.tif")], buildings="complete")}
    found = chances(label(subsets=subsets, hard_example_mining=True), corrector.model, tmp_path)
    by_name = {patch.image.id[:5]: chance for patch, chance in found}
    assert by_name["boats"] > 2 * by_name["water"]


def test_mining_draws_what_only_the_teacher_finds_more_often(label, corrector, tmp_path):
    for number, (name, houses) in enumerate({"barns": HOUSES, "field": []}.items(), 1):
        write_village(tmp_path / "more" / f"{name}.tif", houses=houses, west=WEST + 6000 * number)
    blind = corrector.model.with_card(thresholds=Thresholds(building=1))

    def odds(**training):
        labelling = label(distillation=0.5, unlabelled=[str(tmp_path / "more")], **training)
        by_name = {patch.image.id[:5]: chance for patch, chance in chances(labelling, blind, tmp_path)}
        return by_name["barns"] / by_name["field"]

    assert odds(hard_example_mining=True) > 2 * odds()


def test_mining_takes_no_gap_in_partial_labels_for_a_mistake(label, corrector, tmp_path):
    for number in (1, 2, 3):
        write_village(tmp_path / "imagery" / f"field-{number}.tif", houses=[], west=WEST + 6000 * number)
    blind = corrector.model.with_card(thresholds=Thresholds(building=1))
    subsets = everything(tmp_path, roads="unknown")
    mined, plain = (
        [chance for _, chance in chances(label(subsets=subsets, hard_example_mining=on), blind, tmp_path)]
        for on in (True, False)
    )
    assert len(plain) > 1
    assert mined == pytest.approx(plain)


def test_a_subset_outside_the_imagery_is_refused(label, tmp_path):
    other = write_village(tmp_path / "other.tif")
    with pytest.raises(InputError, match="subset `farms` has no image"):
        label(subsets={"farms": Subset(imagery=[str(other)])})
