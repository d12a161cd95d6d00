"""Following and cancelling jobs through the public API, which leaves the caller's process as it is."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import mapgen
from mapgen.progress import on_cancel, track
from tests.support.scenes import small_model, town, write_scene
from tests.support.village import HOUSES, MAIN_STREET, write_labels, write_village

RECIPE = mapgen.Recipe.model_validate({"mapping": {"windows_per_cell": 1}})
UNTOUCHED = """
import signal, sys
import mapgen
from mapgen.memory import keep_freed_memory

def refuse(*arguments):
    raise AssertionError(f"signal.signal{arguments}")

signal.signal = refuse
image, labels, out = sys.argv[1:]
recipe = mapgen.Recipe.model_validate({"training": {"batch_size": 2, "crop_px": 64}})
mapgen.run(recipe, imagery=image, osm=labels, out=out, init="random", rounds=0, steps=2)
assert keep_freed_memory.cache_info().misses == 0, "malloc was tuned"
"""


def test_a_cancelled_map_keeps_its_cells_and_resumes(tmp_path):
    scene = write_scene(tmp_path / "town.tif", (384, 384), *town(230))
    options = {"recipe": RECIPE, "model": small_model(tmp_path / "model")}
    mapgen.predict(scene, out=tmp_path / "whole", **options)
    out, seen = tmp_path / "parts", []

    def cells():
        return {path: path.stat().st_mtime_ns for path in out.rglob("*.cell")}

    def cancel_part_way(progress):
        seen.append(progress)
        if progress.stage == "Mapping cells" and progress.done == 2:
            monitor.cancel()

    monitor = mapgen.Monitor(cancel_part_way)
    with monitor.watching(), pytest.raises(mapgen.StoppedError):
        mapgen.predict(scene, out=out, **options)
    kept = cells()
    assert len(kept) == seen[-1].done < seen[-1].total
    assert not (out / "buildings.geojson").exists()

    mapgen.predict(scene, out=out, **options)
    assert kept.items() <= cells().items()
    for name in ("buildings.geojson", "roads.geojson"):
        assert (out / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_jobs_in_two_threads_are_followed_and_cancelled_apart():
    both_started = Barrier(2)

    def job(name):
        seen = []
        with mapgen.Monitor(seen.append).watching() as monitor, track(name, 2) as update:
            update(1)
            if name == "cancelled":
                monitor.cancel()
            both_started.wait()
            update(2)
        return seen

    with ThreadPoolExecutor(2) as pool:
        cancelled, kept = pool.submit(job, "cancelled"), pool.submit(job, "kept")
    assert isinstance(cancelled.exception(), mapgen.StoppedError)
    assert kept.result() == [mapgen.Progress("kept", 1, 2), mapgen.Progress("kept", 2, 2)]


def test_a_stage_with_state_to_save_is_asked_to_stop_and_the_next_does_not_start():
    requests = []
    with mapgen.Monitor().watching() as monitor:
        with on_cancel(lambda: requests.append("stop")), track("training", 2) as update:
            monitor.cancel()
            update(1)
        assert requests == ["stop"]
        with pytest.raises(mapgen.StoppedError), track("mapping", 2):
            pass


def test_training_and_mapping_set_no_signal_handler_and_leave_malloc_alone(tmp_path):
    image = write_village(tmp_path / "village.tif")
    labels = write_labels(tmp_path / "labels.geojson", [*HOUSES, MAIN_STREET])
    subprocess.run([sys.executable, "-c", UNTOUCHED, image, labels, tmp_path / "out"], check=True)
