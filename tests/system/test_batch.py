"""Mapping with real processes: Dask workers, an external scheduler, and runs that are killed."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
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
from mapgen.errors import ClusterError, StoppedError
from mapgen.geo import Grid
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.backends import pytorch
from mapgen.model.folder import load_model
from mapgen.pipeline.mapping import map_imagery
from mapgen.progress import Monitor
from mapgen.stitch import blocks
from mapgen.store.lock import lock_folder
from mapgen.store.run import read_run
from tests.support.models import colour_model
from tests.support.rasters import write_raster
from tests.support.scenes import NORTH, WEST, network_of, paint, small_model, town, write_scene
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


@pytest.fixture(scope="module")
def border_town(tmp_path_factory, job):
    """A town on the edge of zones 10 and 11, with streets and a long hall that cross it and many blocks."""
    houses, roads = town(460)
    hall = shapely.box(40, 176, 420, 232)
    houses = [house for house in houses if not shapely.dwithin(house, hall, 3)]
    roads = [road for road in roads if not road.intersects(hall)]
    west, north = Grid(10, 0.6).to_metres(shapely.Point(-120, 37.4)).coords[0]
    corner = {"west": (west - 230) // 0.6 * 0.6, "north": north // 0.6 * 0.6}
    path = tmp_path_factory.mktemp("border") / "town.tif"
    write_raster(path, paint((768, 768), [*houses, hall], roads), crs="EPSG:26910", **corner)
    return SimpleNamespace(scene=path, model=job.model, buildings=len(houses) + 1, roads=len(roads))


def files_in(out):
    with closing(sqlite3.connect(out / "map.gpkg")) as database:
        tables = [database.execute(f"SELECT * FROM {name}").fetchall() for name in ("buildings", "roads")]
    return tables, [(out / f"{name}.geojson").read_bytes() for name in ("buildings", "roads", "coverage")]


@pytest.mark.parametrize(
    ("block_px", "workers", "per_cell"), [(256, 3, 1), (256, 1, 5), (blocks.BLOCK_PX, 2, 3)]
)
def test_the_files_are_the_same_for_any_workers_and_cells(
    border_town, tmp_path, monkeypatch, block_px, workers, per_cell
):
    monkeypatch.setattr(blocks, "BLOCK_PX", block_px)
    features = predict(border_town, tmp_path / "threads", windows_per_cell=4).values()
    areas = [feature["properties"].get("area_m2") for feature in features]
    assert sum(area is not None for area in areas) == border_town.buildings
    assert max(filter(None, areas)) == pytest.approx(380 * 56, rel=0.03)
    lines = [shapely.geometry.shape(f["geometry"]) for f in features if f["properties"]["class"] == "road"]
    degrees, networks = network_of(lines)
    assert (degrees.count(1), set(degrees), networks) == (2 * border_town.roads, {1, 4}, 1)
    predict(border_town, tmp_path / "dask", workers=workers, windows_per_cell=per_cell)
    assert files_in(tmp_path / "dask") == files_in(tmp_path / "threads")


def test_the_stitch_outlives_a_worker_and_can_be_cancelled(job, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PX", 128)
    expected, others = predict(job, tmp_path), set(psutil.Process().children(recursive=True))

    def once_stitching(action):
        return Monitor(
            lambda progress: (progress.stage, progress.done) == ("Stitching blocks", 3) and action()
        )

    monitor = once_stitching(lambda: monitor.cancel())
    with monitor.watching(), pytest.raises(StoppedError):
        predict(job, tmp_path, workers=1)
    assert features_in(tmp_path) == expected

    killed = []

    def kill_the_worker():
        started = set(psutil.Process().children(recursive=True)) - others
        killed.extend(child for child in filter(is_alive, started) if "spawn_main" in str(child.cmdline()))
        killed[0].kill()

    with once_stitching(kill_the_worker).watching():
        assert predict(job, tmp_path, workers=1) == expected
    assert len(killed) == 1
    assert read_run(tmp_path).map.reused_cells == CELLS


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
        (lambda out: any(out.glob("work/map/*.sqlite")), signal.SIGKILL, []),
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
