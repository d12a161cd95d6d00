"""What each release wrote must open whole in every later one."""

import json
import re
import shutil
from pathlib import Path

import pytest

import mapgen
from mapgen.config.loading import load_recipe
from mapgen.model.folder import load_model
from mapgen.store.run import read_run
from mapgen.store.trials import read_search
from mapgen.training.checkpoint import load_checkpoint
from tests.support import maps
from tests.support.flights import read_changes
from tests.support.reviews import delivered, length_by_review
from tests.support.service import running, service_for
from tests.support.tasks import tiny_task
from tests.support.village import HOUSES, read_features, write_labels, write_village


@pytest.fixture(params=["format-1.zip", "format-2.zip"])
def stored(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(request.param), tmp_path)
    return tmp_path


def test_the_recipe_and_the_model_map_the_village(stored):
    assert load_recipe(stored / "recipe.yaml", {}).refine.max_shift_m == 4
    result = mapgen.predict(
        recipe=stored / "recipe.yaml", model=stored / "out" / "model", out=stored / "again"
    )
    assert (result.buildings, result.roads) == (9, 3)


def test_the_output_folder_is_read_scored_served_and_compared(stored):
    out, truth = stored / "out", write_labels(stored / "truth.geojson", HOUSES)
    record = read_run(out)
    assert (record.map.total("building", "new").count, len(record.training.rounds)) == (2, 2)
    assert mapgen.evaluate(out, reference=truth, imagery=[stored / "village.tif"]).building_f1 == 1
    with running(service_for(out)) as client:
        assert client.get("/v1/tilejson.json").json()["bounds"] == pytest.approx(record.map.bounds, abs=1e-3)
    mapgen.compare(out, reference=truth)
    assert [fields["osm_status"] for _, fields in read_features(out / "buildings.geojson")] == ["mapped"] * 9


def test_comparisons_keep_the_reports_section_on_training(stored):
    def section():
        page = (stored / "out" / "report.html").read_text(encoding="utf-8")
        text = page[page.index('<section id="training">') :].partition("</section>")[0]
        return re.findall(r"data:image[^\"]+", text), re.findall(r"\d\.\d{3}\b", text)

    before = section()
    assert all(before)
    for _ in range(2):
        mapgen.compare(stored / "out", reference=stored / "osm.geojson")
        pictures, scores = section()
        assert pictures == before[0]
        assert set(scores) & set(before[1])


def test_the_checkpoint_opens_with_its_optimisers(stored):
    task = tiny_task()
    assert load_checkpoint(stored / "checkpoint.safetensors", task) == 1
    assert all(optimiser.state for optimiser in task.optimisers)


def test_a_newer_output_folder_asks_for_an_upgrade(stored):
    path = stored / "out" / "run.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 99}), encoding="utf-8")
    with pytest.raises(mapgen.InputError, match=r"format version 99.*Upgrade"):
        mapgen.compare(stored / "out", reference=stored / "osm.geojson")


def test_the_output_folder_is_reviewed(stored):
    first, second, *others = delivered(stored / "out")
    mapgen.review(stored / "out", accept=first, reject=second)
    reviews = {name: row["review"] for name, row in delivered(stored / "out").items()}
    assert reviews == {first: "accepted", **dict.fromkeys(others)}


def test_stored_decisions_apply_to_a_new_map(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("review-1.zip"), tmp_path / "out")
    maps.write_map(tmp_path / "out", [maps.flat_image(tmp_path / "scene.tif")], maps.village()[0])
    buildings = {
        name: (row["review"], round(row["area_m2"])) for name, row in delivered(tmp_path / "out").items()
    }
    assert buildings == {"b30_30": ("accepted", 120), "b90_30": ("edited", 200)}
    assert length_by_review(tmp_path / "out") == pytest.approx({None: 280, "edited": 100}, abs=0.5)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_stored_exports_map_the_village(tmp_path, precision):
    shutil.unpack_archive(Path(__file__).with_name("exports-1.zip"), tmp_path / "model")
    exports = load_model(tmp_path / "model").exports
    assert len(exports.graphs) == 3
    assert exports.screen_threshold > 0
    recipe, village = mapgen.Recipe(mapping={"precision": precision}), write_village(tmp_path / "village.tif")
    result = mapgen.predict(village, recipe=recipe, model=tmp_path / "model", out=tmp_path / "out")
    assert (result.buildings, result.roads) == (9, 3)


def test_stored_changes_are_reviewed(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("changes-1.zip"), tmp_path)
    found = read_changes(tmp_path)
    mapgen.review(tmp_path, reject=found["new road"]["id"])
    assert read_changes(tmp_path).keys() == {"new building", "gone building", "enlarged building"}


def test_a_stored_search_opens_and_its_recipe_trains_its_choice(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("search-1.zip"), tmp_path)
    record = read_search(tmp_path / "search")
    trained = mapgen.train(tmp_path / "search" / "recipe.yaml", rounds=0, steps=1)
    assert len(record.trials) == 3
    assert load_model(trained.model).card.architecture == record.best.architecture
