"""The sentences with which a map's report opens."""

import html
import re
from pathlib import Path

import pytest

import mapgen
from mapgen.model.folder import load_model
from mapgen.store.accuracy import ACCURACY_FILE, Accuracy, GroundScores, read_accuracy
from tests.support.maps import flat_image, read_features, village, write_map
from tests.support.models import colour_model
from tests.support.village import HOUSES, write_labels, write_village


def opening_of(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    opening = page[page.index('<div class="opening">') : page.index('<div class="figures">')]
    return " ".join(html.unescape(re.sub("<[^>]+>", "", opening)).split())


def scores(ground, share):
    fields = ("building_precision", "building_recall", "building_iou", "road_precision", "road_recall")
    return GroundScores(ground=ground, **{name: share - 0.01 * n for n, name in enumerate(fields)})


@pytest.fixture
def measured(tmp_path):
    folder = colour_model(tmp_path / "model")
    tests = [
        scores("Farms", 0.7),
        scores("Towns", 0.9),
        GroundScores(ground="Sea", false_buildings_per_km2=3),
    ]
    faults = ["It misses <sheds>.", "It likes bunkers."]
    Accuracy(model=load_model(folder).fingerprint(), tests=tests, faults=faults).write(folder)
    return folder


def test_it_says_what_was_found_what_was_not_and_what_is_in_doubt(tmp_path):
    found, reference = village()
    found[0].properties["confidence"] = 0.6
    write_map(tmp_path / "out", [flat_image(tmp_path / "scene.tif")], found, reference=reference)
    opening, roads = opening_of(tmp_path / "out"), len(read_features(tmp_path / "out" / "roads.geojson"))
    assert f"This map has 3 buildings and {roads} roads (0.43 km) on 0.09 km² of ground." in opening
    assert "About 66% of the buildings in OpenStreetMap were found, and 1 was not." in opening
    assert "The map has 1 building that OpenStreetMap lacks." in opening
    assert "About 73% of the roads in OpenStreetMap were found, and 0.10 km were not." in opening
    assert "unsure of 1 building and 0 roads" in opening
    assert "accuracy has not been measured" in opening


def test_it_says_so_when_nothing_was_missed(tmp_path):
    found, reference = village()
    confirmed = [reference[index] for index in (0, 1, 3)]
    write_map(tmp_path / "out", [flat_image(tmp_path / "scene.tif")], found, reference=confirmed)
    opening = opening_of(tmp_path / "out")
    assert "All of the buildings in OpenStreetMap were found." in opening
    assert "All of the roads in OpenStreetMap were found." in opening


def test_it_says_what_a_review_changed(tmp_path):
    found, out = village()[0], tmp_path / "out"
    for house in found[:3]:
        house.properties["confidence"] = 0.6
    write_map(out, [flat_image(tmp_path / "scene.tif")], found)
    mapgen.review(out, accept="b30_30", reject="b60_30")
    opening = opening_of(out)
    assert "This map has 2 buildings" in opening
    assert "Of the buildings, it accepted 1, drew or reshaped 0, and rejected 1." in opening
    assert "unsure of 1 building and 0 roads that nobody has reviewed" in opening


def test_a_models_scores_and_faults_reach_the_report_and_outlast_the_model(tmp_path, measured):
    out = mapgen.predict(write_village(tmp_path / "village.tif"), model=measured, out=tmp_path / "out").folder
    (measured / ACCURACY_FILE).unlink()
    page = mapgen.compare(out, reference=write_labels(tmp_path / "own.geojson", HOUSES)).report
    assert "70 to 90% of this model's buildings were real, and it found 69 to 89% of" in opening_of(out)
    assert "It misses <sheds>." in opening_of(out)
    assert all(text in page.read_text(encoding="utf-8") for text in ("It likes bunkers.", "Sea: 3.0"))


@pytest.mark.parametrize("change", ["another model", "a damaged file"])
def test_scores_are_never_shown_for_another_model(tmp_path, measured, change):
    if change == "another model":
        colour_model(measured, thresholds={"building": 0.6})
    else:
        (measured / ACCURACY_FILE).write_text("{", encoding="utf-8")
    out = mapgen.predict(write_village(tmp_path / "village.tif"), model=measured, out=tmp_path / "out").folder
    assert "accuracy has not been measured" in opening_of(out)
    assert "sheds" not in opening_of(out)


@pytest.mark.parametrize("name", ["models", "models/small", "models/large"])
def test_a_shipped_model_has_its_own_accuracy(name):
    model = load_model(Path(__file__).parents[2] / name)
    accuracy = read_accuracy(model.folder, model=model.fingerprint())
    assert accuracy, "Run benchmarks/accuracy.py on the new weights."
    assert accuracy.faults
