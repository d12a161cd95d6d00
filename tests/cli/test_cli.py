import json
import subprocess
import sys

import pytest

from mapgen.cli import main
from mapgen.cli.arguments import normalise_arguments
from tests.support.models import colour_model
from tests.support.village import HOUSES, MAIN_STREET, SIDE_STREET, write_labels, write_village


@pytest.fixture
def mapgen(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as leaving:
            main([str(word) for word in words])
        return leaving.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("run --imagery a b --out c", ["run", "--imagery", "a", "--imagery", "b", "--out", "c"]),
        ("run --imagery=a b", ["run", "--imagery=a", "--imagery", "b"]),
        ("run --imagery a job.yaml", ["run", "--imagery", "a", "job.yaml"]),
        ("plan --bbox -71.1, 42.3, -71, 42.4 --json", ["plan", "--bbox", "-71.1, 42.3, -71, 42.4", "--json"]),
        ("predict --bbox -71,42,-70,43 2020", ["predict", "--bbox", "-71,42,-70,43", "2020"]),
    ],
)
def test_words_are_regrouped(typed, meant):
    assert normalise_arguments(typed.split()) == meant


def test_help_loads_no_heavy_library():
    code = (
        "import sys, mapgen.cli; print(sorted({'torch', 'rasterio', 'numpy', 'pydantic'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_predict_compare_and_evaluate(mapgen, tmp_path):
    image, out = write_village(tmp_path / "[red]é scene.tif"), tmp_path / "out"
    truth = write_labels(tmp_path / "truth.geojson", [*HOUSES, MAIN_STREET, SIDE_STREET])
    code, printed, told = mapgen("predict", image, "--model", colour_model(tmp_path / "model"), "--out", out)
    assert (code, printed) == (0, "")
    assert "9 buildings and 3 roads" in told

    code, printed, _ = mapgen("evaluate", out, "--reference", truth, "--imagery", image, "--json")
    assert (code, json.loads(printed)["building_f1"]) == (0, 1)
    assert "building iou" in mapgen("evaluate", out, "--reference", truth, "--imagery", image)[1]

    code, _, told = mapgen(
        "compare", out, "--reference", write_labels(tmp_path / "county.geojson", HOUSES[:5])
    )
    assert code == 0
    assert "5 mapped, 4 new" in told


@pytest.mark.parametrize("command", [["compare"], ["evaluate", "--imagery", "naip"]])
def test_a_second_reference_is_refused_and_not_dropped(mapgen, tmp_path, command):
    code, _, told = mapgen(*command, "--reference", "houses.shp", "--reference", "roads.shp", tmp_path)
    assert code == 2
    assert "It takes one file" in told


def test_a_broken_file_is_named_and_the_rest_is_mapped(mapgen, tmp_path):
    write_village(tmp_path / "in" / "good.tif")
    (tmp_path / "in" / "page.tif").write_text("<html>Not found</html>", encoding="utf-8")
    code, _, told = mapgen(
        "predict", tmp_path / "in", "--model", colour_model(tmp_path / "model"), "--out", tmp_path / "out"
    )
    assert code == 1
    assert "page.tif" in told
    assert "9 buildings" in told


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("predict missing.tif --out out", "missing.tif"),
        ("predict --out out", "Nothing says what to map"),
        ("predict a.tif --quality superb --out out", "superb"),
        ("train --imagery a.tif --osm b.pbf --strategy gossip --out out", "gossip"),
        ("plan --bbox 1,2,3", "four numbers"),
        ("compare . --reference b.pbf", "run.json"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(mapgen, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    code, printed, told = mapgen(*words.split())
    assert (code, printed, told.count("\n")) == (2, "", 1)
    assert cause in told
    assert not list(tmp_path.iterdir())
