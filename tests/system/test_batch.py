"""Mapping with real processes: Dask workers, an external scheduler, and runs that are killed."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
import rasterio
import shapely
import torch
from affine import Affine
from distributed import Client, KilledWorker
from rasterio.windows import Window

from mapgen.batch import dask_cluster
from mapgen.batch.worker import worker_index
from mapgen.config.mapping import MappingSettings
from mapgen.config.recipe import Recipe
from mapgen.errors import ClusterError
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.backends import pytorch
from mapgen.model.folder import load_model
from mapgen.pipeline.mapping import map_imagery
from mapgen.store.lock import lock_folder
from mapgen.store.run import read_run
from tests.support.models import colour_model
from tests.support.scenes import NORTH, WEST, paint, small_model, town, write_scene
from tests.support.service import wait_until

CELLS = 36


def features_in(out):
    layers = [json.loads((out / f"{name}.geojson").read_bytes()) for name in ("buildings", "roads")]
    return {feature["properties"]["id"]: feature for layer in layers for feature in layer["features"]}


def cells_in(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("work/cells/*/*/z*.cell")}


def predict(job, out, *, windows_per_cell=1, **settings):
    recipe = Recipe(out=out, mapping=MappingSettings(windows_per_cell=windows_per_cell, **settings))
    with lock_folder(out):
        assert map_imagery(recipe, open_mosaic([job.scene]), load_model(job.model)).failures == []
    return features_in(out)


@contextmanager
def running(*arguments):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)]) as process:
        try:
            yield process
        finally:
            process.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


def start_scheduler(address):
    options = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    return running("dask", "scheduler", "--host", address, *options)


def start_worker(address):
    options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--no-nanny"
    return running("dask", "worker", address, "--nthreads", 1, *options)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "recipe.yaml").write_text("mapping: {windows_per_cell: 1}", encoding="utf-8")
    scene = write_scene(folder / "town.tif", (768, 768), *town(460))
    job = SimpleNamespace(scene=scene, model=small_model(folder / "model"), recipe=folder / "recipe.yaml")
    job.features = predict(job, folder / "out", windows_per_cell=4)
    assert len(job.features) == 100 + 84
    return job


@pytest.mark.parametrize("workers", [1, 2])
def test_local_workers_give_the_same_features(job, tmp_path, workers):
    environment = dict(os.environ)
    assert predict(job, tmp_path, workers=workers) == job.features
    assert os.environ == environment


def test_cells_are_reused_by_the_workers_precision_and_not_by_the_commands(job, tmp_path, monkeypatch):
    small = SimpleNamespace(scene=write_scene(tmp_path / "small.tif", (100, 100)), model=job.model)

    def reused(**settings):
        predict(small, tmp_path / "out", **settings)
        return read_run(tmp_path / "out").map.reused_cells

    assert reused() == 0
    monkeypatch.setattr(pytorch, "fast_dtype", lambda *_, **__: torch.float64)  # in this process alone
    assert [reused(workers=1), reused(), reused(workers=1)] == [1, 0, 0]


def test_workers_of_an_external_cluster_take_different_gpus():
    address = free_address()
    with (
        start_scheduler(address),
        start_worker(address),
        start_worker(address),
        Client(address, timeout=600) as client,
    ):
        client.wait_for_workers(2)
        assert sorted(dask_cluster.ask_workers(client, worker_index)) == [0, 1]


def test_an_external_scheduler_gives_the_same_features_although_a_worker_dies(job, tmp_path):
    address = free_address()
    with ThreadPoolExecutor() as pool, ExitStack() as processes:
        processes.enter_context(start_scheduler(address))
        doomed = processes.enter_context(start_worker(address))
        mapping = pool.submit(predict, job, tmp_path, scheduler=address)
        wait_until(lambda: cells_in(tmp_path) or mapping.done(), "the first cell")
        doomed.kill()
        assert len(cells_in(tmp_path)) < CELLS
        processes.enter_context(start_worker(address))
        assert mapping.result(timeout=300) == job.features


@pytest.mark.parametrize(
    ("moment", "how", "flags"),
    [
        (lambda out: cells_in(out), signal.SIGKILL, ["--workers", 1]),
        (lambda out: len(cells_in(out)) >= CELLS / 3, signal.SIGTERM, []),
        (lambda out: (out / "work/map/features.sqlite").exists(), signal.SIGKILL, []),
    ],
    ids=["first cell", "part way", "writing"],
)
def test_a_killed_run_goes_on_to_the_same_features(job, tmp_path, moment, how, flags):
    options = "--model", job.model, "--recipe", job.recipe, "--out", tmp_path, *flags
    with running("mapgen", "predict", job.scene, *options) as process:
        while not moment(tmp_path):
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert process.wait() != 0
    wait_until(lambda: not any(map(is_alive, workers)), "the workers to end with their run")
    finished = cells_in(tmp_path)
    assert predict(job, tmp_path) == job.features
    assert finished.items() <= cells_in(tmp_path).items()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def client():
    with dask_cluster.local_cluster(1) as client:
        yield client


def test_a_local_cluster_listens_on_loopback_only_and_has_no_dashboard(client):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [held for process in filter(is_alive, family) for held in process.net_connections()]
    assert {held.laddr.ip for held in sockets if held.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    with pytest.raises(HTTPError, match="404"):
        build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/status"
        )


def test_tasks_are_submitted_in_a_bounded_stream(client):
    items, results = iter(range(300)), {}
    for item, result in dask_cluster.stream(client, str, items):
        results[item] = result
        assert 300 - items.__length_hint__() - len(results) <= 4
    assert results == {item: str(item) for item in range(300)}


def test_only_the_task_that_kills_its_workers_fails(client):
    client.cluster.scheduler.allowed_failures = 0
    outcomes = dict(dask_cluster.stream(client, lambda item: os._exit(1) if item == 2 else item, range(6)))
    assert isinstance(outcomes.pop(2), KilledWorker)
    assert outcomes == {item: item for item in (0, 1, 3, 4, 5)}


def test_a_scheduler_that_is_absent_empty_or_lost_is_an_error_and_no_hang(monkeypatch):
    address = free_address()
    with monkeypatch.context() as patch:
        patch.setattr(dask_cluster, "CONNECT_TIMEOUT_S", 1)
        with pytest.raises(ClusterError, match="Cannot reach"), dask_cluster.remote_cluster(address):
            pass
    with start_scheduler(address) as scheduler, dask_cluster.remote_cluster(address) as client:
        with monkeypatch.context() as patch:
            patch.setattr(dask_cluster, "NO_WORKERS_TIMEOUT_S", 1)
            with pytest.raises(ClusterError, match="no workers"):
                list(dask_cluster.stream(client, str, [1]))

        def items():
            yield 1
            scheduler.kill()

        with pytest.raises(ClusterError, match="scheduler was lost"):
            list(dask_cluster.stream(client, str, items()))


def test_memory_does_not_grow_with_a_sparse_raster(tmp_path):
    model, peaks = colour_model(tmp_path / "model"), []
    house = paint((256, 256), [shapely.box(50, 50, 70, 65)])
    for side in (4_000, 40_000):
        scene, out = tmp_path / f"{side}.tif", tmp_path / str(side)
        layout = {"width": side, "height": side, "count": 3, "dtype": "uint8", "nodata": 0}
        place = {"crs": "EPSG:26911", "transform": Affine(0.6, 0, WEST, 0, -0.6, NORTH)}
        with rasterio.open(scene, "w", tiled=True, sparse_ok=True, **layout, **place) as dataset:
            for corner in (0, side - 256):
                dataset.write(house, window=Window(corner, corner, 256, 256))
        with running("mapgen", "predict", scene, "--model", model, "--out", out) as process:
            watched, peak = psutil.Process(process.pid), 0
            while process.poll() is None:
                peak = max(peak, watched.memory_info().rss)
                time.sleep(0.02)
        assert process.returncode == 0
        assert len(features_in(out)) == 2
        peaks.append(peak)
    assert peaks[1] < 1.3 * peaks[0]
