"""Whole jobs through the Python API, with a handful of steps."""

import pytest

import mapgen
from mapgen.config.architecture import Architecture
from mapgen.config.training import RefineSettings, TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError, StoppedError
from mapgen.model.folder import load_model
from mapgen.refine.schedule import best_round
from mapgen.store.run import read_run
from tests.support.models import colour_model
from tests.support.rasters import WEST
from tests.support.village import HOUSES, MAIN_STREET, read_features, write_labels, write_village

QUICK = mapgen.Recipe(
    training=TrainingSettings(batch_size=2, crop_px=64, steps=4, rounds=1),
    refine=RefineSettings(cyclegan_step_share=0.5),
)


@pytest.fixture
def inputs(tmp_path):
    return {
        "imagery": write_village(tmp_path / "village.tif"),
        "osm": write_labels(tmp_path / "osm.geojson", [*HOUSES[:7], MAIN_STREET], east=2.4),
        "out": tmp_path / "out",
    }


def test_run_repairs_labels_and_maps(inputs, tmp_path, caplog):
    caplog.set_level("INFO", "mapgen")
    result = mapgen.run(QUICK, init=colour_model(tmp_path / "start"), **inputs)
    sources = [
        properties["source"]
        for _, properties in read_features(result.folder / "labels" / "buildings.geojson")
    ]
    statuses = [
        properties["osm_status"] for _, properties in read_features(result.folder / "buildings.geojson")
    ]
    training = read_run(result.folder).training
    assert caplog.text.index("Cells") < caplog.text.index("Training on")
    assert sorted(sources) == ["added"] * 2 + ["aligned"] * 7
    assert sorted(statuses) == ["mapped"] * 7 + ["new"] * 2
    assert sum(done.steps for done in training.rounds) == 4
    assert training.rounds[1].cyclegan_iou is not None
    assert training.best_round == best_round([done.score for done in training.rounds])
    assert load_model(result.folder).fingerprint() == read_run(result.folder).map.model
    assert training.start.score == training.rounds[0].score


def test_plain_training_scores_its_starting_model_and_later_maps_tell_of_it(inputs, tmp_path, caplog):
    caplog.set_level("INFO", "mapgen")
    result = mapgen.train(QUICK, init=colour_model(tmp_path / "start"), rounds=0, **inputs)
    training = read_run(result.folder).training
    before, after = training.start.score, training.rounds[0].score
    assert before > 0.8
    assert f"{before:.3f} before training, and {after:.3f} after" in caplog.text
    assert f"was {before:.3f} before training" in result.report.read_text(encoding="utf-8")
    page = mapgen.predict(inputs["imagery"], model=result.folder, out=tmp_path / "map").report
    overlap = training.rounds[0].iou["building"]
    assert f"buildings overlapped the given labels by {overlap:.0%}" in page.read_text(encoding="utf-8")


def test_a_stopped_job_resumes_and_keeps_the_earlier_result(inputs, monkeypatch):
    mapgen.train(QUICK, init="random", rounds=0, steps=1, **inputs)
    earlier = load_model(inputs["out"]).fingerprint()
    with monkeypatch.context() as patch:
        patch.setattr(Strategy, "reduce_gradients", lambda self, _: self.request_stop())
        with pytest.raises(StoppedError):
            mapgen.train(QUICK, init="random", rounds=0, **inputs)
    assert load_model(inputs["out"]).fingerprint() == earlier
    mapgen.train(QUICK, init="random", rounds=0, **inputs)
    assert load_model(inputs["out"]).fingerprint() != earlier
    assert read_run(inputs["out"]).training.workers[0].steps == 3


def test_a_class_without_labels_is_never_found(inputs):
    write_labels(inputs["osm"], HOUSES)
    result = mapgen.run(QUICK, init="random", rounds=0, **inputs)
    assert load_model(result.folder).card.thresholds.road == 1
    assert result.roads == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"osm": ()}, "needs labels"),
        ({"out": None}, "--out"),
        ({"init": "no-such-model"}, "not a model folder"),
        ({"steps": 0}, "steps"),
        ({"unlabelled": "more"}, "needs a teacher"),
        ({"teacher": "no-such-model"}, "not a model folder"),
    ],
)
def test_bad_input_is_refused_before_training(inputs, change, message):
    with pytest.raises(InputError, match=message):
        mapgen.train(QUICK, **{"init": "random"} | inputs | change)
    assert not list(inputs["out"].glob("work/training-*"))


def test_training_does_not_replace_the_model_that_it_starts_from(inputs):
    with pytest.raises(InputError, match="another --out"):
        mapgen.train(QUICK, init=colour_model(inputs["out"] / "model"), **inputs)


def test_a_student_learns_from_its_teacher_what_the_labels_lack(inputs, tmp_path):
    write_labels(inputs["osm"], HOUSES[:3])
    small = Architecture(widths=(16, 16, 16), decoder_widths=(16, 16, 16))
    recipe = mapgen.Recipe(
        training=TrainingSettings(architecture=small, batch_size=4, crop_px=64, steps=150, rounds=1),
        refine=RefineSettings(cyclegan=False),
    )
    more = write_village(tmp_path / "more.tif", west=WEST + 6000)
    result = mapgen.run(
        recipe, init="random", teacher=colour_model(tmp_path / "teacher"), unlabelled=more, **inputs
    )
    assert (result.buildings, result.roads) == (9, 3)


def test_a_teacher_at_another_resolution_is_refused(inputs, tmp_path):
    with pytest.raises(InputError, match=r"teacher works at 0\.5 m"):
        mapgen.train(
            QUICK, init="random", teacher=colour_model(tmp_path / "teacher", resolution_m=0.5), **inputs
        )


def test_a_cache_outlives_the_job_and_spares_the_next_its_labelling(inputs, tmp_path):
    recipe = mapgen.Recipe(training=QUICK.training.model_copy(update={"cache": tmp_path / "cache"}))
    start = colour_model(tmp_path / "start")

    def arrays_after(steps):
        mapgen.train(recipe, init=start, teacher=start, steps=steps, **inputs)
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.npy")}

    first = arrays_after(1)
    assert len(first) == 2
    assert arrays_after(2) == first
