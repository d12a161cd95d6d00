import json
import os
import signal
import subprocess
import sys
import threading
import warnings

import pytest
import typer.main

import mapgen
from mapgen.cli import app, main, terminal
from mapgen.progress import timed, track
from tests.support.maps import flat_image, village, write_map
from tests.support.models import colour_model
from tests.support.village import HOUSES, MAIN_STREET, write_labels, write_village


@pytest.fixture
def run(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as leaving:
            main([str(word) for word in words])
        return leaving.value.code, capsys.readouterr().err

    return run


def objects(text):
    assert text.isascii()
    return [json.loads(line) for line in text.splitlines()]


def test_a_map_with_a_gap_reports_progress_a_warning_its_result_and_an_error(run, tmp_path):
    write_village(tmp_path / "naip" / "good.tif")
    (tmp_path / "naip" / "brokén.tif").write_bytes(b"II*\0 and no more")
    model, out = colour_model(tmp_path / "model"), tmp_path / "out é"
    code, told = run("predict", tmp_path / "naip", "--model", model, "--out", out, "--progress", "json")
    *earlier, result, error = objects(told)

    assert (code, error["event"], error["kind"], error["exit_code"]) == (1, "error", "failure", 1)
    assert (result["event"], result["result"]["folder"], result["result"]["buildings"]) == (
        "result",
        str(out),
        9,
    )
    assert "9 buildings" in result["message"]
    assert {item["event"] for item in earlier} == {"progress", "log", "warning"}
    assert any(item["event"] == "warning" and "brokén.tif" in item["message"] for item in earlier)
    cells = [item for item in earlier if item.get("stage") == "Mapping cells"]
    assert cells[0]["done"] == 0 < cells[-1]["done"] == cells[-1]["total"]
    assert next(item["total"] for item in earlier if item.get("stage") == "Writing files") is None
    assert terminal.PROGRESS_VARIABLE not in os.environ


def test_the_commands_on_a_finished_map_end_with_their_results(run, tmp_path):
    image, out = flat_image(tmp_path / "scene.tif"), tmp_path / "map"
    found, reference = village()
    write_map(out, [image], found, reference=reference)
    for words, key, value in [
        (["review", out, "--accept", "b30_30"], "recorded", 1),
        (["export", out, "--to", tmp_path / "a.gpkg", "--only", "accepted", "--crs", "2229"], "buildings", 1),
        (["compare", out, "--reference", out / "unconfirmed.geojson"], "folder", str(out)),
        (["evaluate", out, "--reference", out / "buildings.geojson", "--imagery", image], "building_f1", 1),
    ]:
        code, told = run(*words, "--progress=JSON")
        assert (code, objects(told)[-1]["result"][key]) == (0, value)


def test_every_command_that_ends_by_itself_has_the_flag():
    commands = typer.main.get_command(app).commands
    lacking = {
        name for name, command in commands.items() if "progress" not in [p.name for p in command.params]
    }
    assert lacking == {"serve", "train-worker"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [("predict missing.tif --out o", "missing.tif"), ("predict --colour red", "--colour"), ("export", "DIR")],
)
def test_bad_input_and_bad_usage_are_one_object(run, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    code, told = run(*words.split(), "--progress", "json")
    error = objects(told)[-1]
    assert (code, error["event"], error["kind"], error["exit_code"]) == (2, "error", "input", 2)
    assert cause in error["message"]


def test_a_recipe_asks_for_json_and_the_flag_overrides_it(run, tmp_path):
    (tmp_path / "job.yaml").write_text("progress: json\nimagery: missing.tif\n", encoding="utf-8")
    assert objects(run("plan", tmp_path / "job.yaml")[1])[-1]["kind"] == "input"
    assert run("plan", tmp_path / "job.yaml", "--progress", "text")[1].startswith("Error: ")
    assert run("plan", "--progress", "xml") == (2, "Error: --progress cannot be 'xml'. Give text or json.\n")


def test_stray_text_and_a_crash_are_objects_too(run, monkeypatch):
    def crash(*_, **__):
        print("a library\rspeaks", file=sys.stderr)
        sys.stderr.write(warnings.formatwarning("old", UserWarning, "library.py", 1))
        raise KeyError("lost")

    monkeypatch.setattr(mapgen, "predict", crash, raising=False)
    code, told = run("predict", "--progress", "json")
    *logs, error = (item for item in objects(told) if item["event"] != "progress")
    assert [item["message"] for item in logs] == ["a library", "speaks", "library.py:1: UserWarning: old"]
    assert (code, error["message"]) == (1, "KeyError: 'lost'")
    assert "in crash" in error["traceback"]


def test_without_a_terminal_a_step_that_reports_nothing_is_still_heard_from(run, monkeypatch, caplog):
    def wait_for(text):
        for _ in range(3000):
            if text not in caplog.text:
                threading.Event().wait(0.01)

    def slow(*_, **__):
        with timed({}, "mapping"), track("Mapping cells", 7):
            wait_for("Mapping cells: 0 of 7, ")
        with timed({}, "writing"):
            wait_for("Writing files: ")
        raise mapgen.InputError("Enough.")

    monkeypatch.setattr(terminal, "LINE_EVERY_S", 0.01)
    monkeypatch.setattr(mapgen, "predict", slow, raising=False)
    told = run("predict")[1]
    assert "Mapping cells: 0 of 7, 0:00:0" in told
    assert "Writing files: 0:00:0" in told
    assert told.endswith("Error: Enough.\n")
    assert "mapgen-heartbeat" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.posix
def test_workers_report_through_the_command_and_stop_with_it(tmp_path):
    labels = write_labels(tmp_path / "labels.geojson", [*HOUSES, MAIN_STREET])
    recipe = tmp_path / "job.yaml"
    recipe.write_text("progress: json\ntraining: {batch_size: 2, crop_px: 64, rounds: 0}", encoding="utf-8")
    command = [sys.executable, "-m", "mapgen", "train", recipe, "--osm", labels, "--out", tmp_path / "out"]
    command += ["--imagery", write_village(tmp_path / "a.tif"), "--init", "random"]
    said, stopping = [], False
    with subprocess.Popen([*command, "--steps", "99999", "--workers", "2"], stderr=subprocess.PIPE) as job:
        for line in job.stderr:
            if line.startswith(b"{"):  # torch's C++ code writes past Python
                said.append(json.loads(line))
            if not stopping and said and (said[-1].get("total") or 0) > 9999 and said[-1]["done"]:
                stopping = True
                job.send_signal(signal.SIGTERM)
    assert stopping
    assert [item["kind"] for item in said if item["event"] == "error"] == ["stopped"]
    assert (job.returncode, said[-1]["event"]) == (1, "error")
