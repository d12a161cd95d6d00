"""`mapgen train --review`, on a painted village."""

import shutil

import pytest
import shapely

import mapgen
from mapgen.cli import main
from mapgen.config.architecture import Architecture
from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError, StoppedError
from mapgen.model.folder import load_model
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.store.run import read_run
from tests.support.models import ROOF, colour_model
from tests.support.rasters import write_raster
from tests.support.scenes import GRID, NORTH, WEST, paint
from tests.support.village import (
    HOUSES,
    MAIN_STREET,
    SHAPE,
    SIDE_STREET,
    in_metres,
    overlap,
    read_features,
    write_labels,
    write_village,
)

QUICK = mapgen.Recipe(training=TrainingSettings(batch_size=2, crop_px=64, steps=2))


def id_on(folder, shape, name="buildings"):
    features = read_features(folder / f"{name}.geojson")
    return min(features, key=lambda own: own[0].hausdorff_distance(in_metres(shape)))[1]["id"]


def found_on(folder, shape):
    return any(overlap(own, in_metres(shape)) > 0.5 for own, _ in read_features(folder / "buildings.geojson"))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return colour_model(tmp_path_factory.mktemp("start"))


@pytest.fixture
def reviewed(tmp_path, start):
    image = write_village(tmp_path / "village_2020.tif")
    folder = mapgen.predict(
        image, model=shutil.copytree(start, tmp_path / "start"), out=tmp_path / "map"
    ).folder
    ReviewedMap(folder).reject([id_on(folder, HOUSES[0])])
    return folder


def test_it_learns_the_decisions_and_keeps_the_rest(tmp_path, caplog):
    """A model has learned two white courts as buildings. One of them is rejected, and one house accepted."""
    caplog.set_level("INFO", "mapgen")
    pixels, courts = paint(SHAPE, HOUSES, (MAIN_STREET, SIDE_STREET)), (HOUSES[0], HOUSES[8])
    on_court = (paint(SHAPE, courts, ()).transpose(1, 2, 0) == ROOF).all(axis=2)
    pixels[:, on_court] = 230
    image = write_raster(tmp_path / "village.tif", pixels, west=WEST, north=NORTH)
    labels = write_labels(tmp_path / "osm.geojson", [*HOUSES, MAIN_STREET, SIDE_STREET])
    small = Architecture(widths=(16, 16, 16), decoder_widths=(16, 16, 16))
    first = TrainingSettings(architecture=small, batch_size=4, crop_px=64, steps=150, rounds=0, init="random")
    folder = mapgen.run(mapgen.Recipe(training=first), imagery=image, osm=labels, out=tmp_path / "map").folder
    assert all(found_on(folder, house) for house in HOUSES)
    mapgen.review(folder, reject=id_on(folder, courts[0]), accept=id_on(folder, HOUSES[4]))

    recipe = mapgen.Recipe(training=TrainingSettings(steps=150, batch_size=4, crop_px=64, learning_rate=0.01))
    result = mapgen.train(recipe, review=folder, out=tmp_path / "tuned")
    again = mapgen.predict(image, model=result.folder, out=tmp_path / "again")
    assert [found_on(again.folder, house) for house in HOUSES] == [False, *[True] * 7, False]
    assert again.roads == 3
    learned = read_run(result.folder).training.review
    assert (learned.decisions, learned.before, learned.after) == (2, 0.5, 1)
    assert "0.500 before, and 1.000 after" in caplog.text
    assert "50% of them before" in result.report.read_text(encoding="utf-8")
    assert "tuned on 2 decisions" in again.report.read_text(encoding="utf-8")


def test_every_kind_of_decision_is_scored_and_an_undone_one_is_not(reviewed, tmp_path):
    review = ReviewedMap(reviewed)
    review.reject([id_on(reviewed, HOUSES[1])])
    review.undo([id_on(reviewed, HOUSES[1])])
    review.reshape(
        id_on(reviewed, HOUSES[2]), GRID.to_lonlat(in_metres(HOUSES[2].buffer(5, join_style="mitre")))
    )
    review.draw(GRID.to_lonlat(in_metres(shapely.box(20, 135, 32, 145))))
    review.reject([id_on(reviewed, SIDE_STREET, "roads")])
    result = mapgen.train(QUICK, review=reviewed, out=tmp_path / "tuned")
    rows = read_run(result.folder).training.review.agreements
    assert [(row.kind, row.verdict, row.decisions, row.before) for row in rows] == [
        ("building", "drawn", 1, 0),
        ("building", "rejected", 1, 0),
        ("building", "reshaped", 1, 0),
        ("road", "rejected", 1, 0),
    ]
    labels = read_features(result.folder / "labels" / "buildings.geojson")
    assert sorted(fields["source"] for _, fields in labels) == ["drawn", "reshaped"]


def test_the_command_finds_the_imagery_and_the_model_from_another_folder(tmp_path, start, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(start, "start")
    folder = mapgen.predict(write_village(tmp_path / "village.tif").name, model="start", out="map").folder
    ReviewedMap(folder).reject([id_on(folder, HOUSES[0])])
    monkeypatch.chdir(folder)
    with pytest.raises(SystemExit) as leaving:
        main(["train", "--review", ".", "--out", "../tuned", "--steps", "1"])
    assert leaving.value.code == 0
    assert load_model(tmp_path / "tuned").card == load_model(start).card


def test_a_recipe_names_the_map_and_a_stopped_job_resumes(reviewed, tmp_path, monkeypatch):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("training: {review: map, steps: 8, batch_size: 2, crop_px: 64}", encoding="utf-8")
    whole = mapgen.train(recipe, out=tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(Strategy, "reduce_gradients", lambda self, _: self.request_stop())
        with pytest.raises(StoppedError):
            mapgen.train(recipe, out=tmp_path / "resumed")
    assert list((tmp_path / "resumed").glob("work/learning-*/pass-1.safetensors"))
    resumed = mapgen.train(recipe, out=tmp_path / "resumed")
    assert load_model(resumed.model) == load_model(whole.model)


def test_decisions_teach_only_on_their_own_flight_and_ground(reviewed, tmp_path, caplog):
    newer, far = (
        write_village(tmp_path / "village_2022.tif"),
        write_village(tmp_path / "far.tif", west=WEST + 6000),
    )
    for imagery in (newer, far):
        with pytest.raises(InputError, match="lie elsewhere, or are of another flight"):
            mapgen.train(QUICK, review=reviewed, imagery=imagery, out=tmp_path / "tuned")
    mapgen.predict(newer, model=tmp_path / "start", out=reviewed)
    ReviewedMap(reviewed).accept([id_on(reviewed, HOUSES[1])])
    learned = read_run(mapgen.train(QUICK, review=reviewed, out=tmp_path / "tuned").folder).training.review
    assert (learned.decisions, learned.left_out) == (1, 1)
    assert "another flight: 1" in caplog.text


def test_bad_input_is_refused_before_anything_is_written(reviewed, tmp_path):
    def refuses(message, **changes):
        with pytest.raises(InputError, match=message):
            mapgen.train(QUICK, **{"review": reviewed, "out": tmp_path / "tuned"} | changes)
        assert not (tmp_path / "tuned").exists()

    refuses(r"has no run\.json", review=tmp_path)
    refuses("another --out", out=reviewed)
    refuses("another --out", out=tmp_path / "start")
    refuses("too little to train from imagenet", init="imagenet")
    with pytest.raises(InputError, match="is for `mapgen train`"):
        mapgen.run(mapgen.Recipe(training=TrainingSettings(review=reviewed)), out=tmp_path / "tuned")
    (tmp_path / "village_2020.tif").unlink()
    refuses("If it has moved, give --imagery")
    shutil.rmtree(tmp_path / "start")
    refuses("no longer there. Give it as --init")
    (reviewed / "review.gpkg").unlink()
    refuses("no decisions to learn from")


def test_settings_without_effect_and_a_changed_model_are_warned_of(reviewed, tmp_path, caplog):
    colour_model(tmp_path / "start", thresholds={"building": 0.6})
    mapgen.train(QUICK, review=reviewed, out=tmp_path / "tuned", osm="auto", rounds=1)
    assert "does not use osm, training.rounds" in caplog.text
    assert "has changed or is gone" in caplog.text
