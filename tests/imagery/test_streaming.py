"""Each block is fetched and decoded once, and the pixels depend on neither threads nor order."""

import os
import pickle
import random
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from mapgen.batch import read_ahead
from mapgen.batch.retries import attempt_cell
from mapgen.batch.threads import map_on_threads
from mapgen.config.mapping import MappingSettings
from mapgen.imagery import block_stores
from mapgen.imagery.colours import Colours
from mapgen.imagery.mosaic import open_mosaic
from mapgen.imagery.scaling import scale
from mapgen.inference.mapper import Mapper
from mapgen.model.card import ModelCard
from tests.support.naip import serve_naip
from tests.support.rasters import window_at, write_raster

NOISE = np.random.default_rng(0).integers(20, 236, (3, 1536, 1536), dtype=np.uint8)
WHOLE = window_at(1536, 1536)
CARD = ModelCard(window_px=192)


class ReadingMapper(Mapper):
    """Reads what a mapper reads, and runs no network."""

    def __init__(self):
        super().__init__(SimpleNamespace(card=CARD, batch_size=1, device_type="cpu"), MappingSettings())

    def map_squares(self, mosaic, squares, clock, *, read=None):
        assert_is_noise(mosaic, squares[0].expand(CARD.halo_px))
        return []


def assert_is_noise(mosaic, window):
    if window := window.intersection(WHOLE):
        assert np.array_equal(mosaic.read(window).rgb, NOISE[:, *window.slices(WHOLE)])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture(scope="module")
def cog(tmp_path_factory):
    path = tmp_path_factory.mktemp("cog") / "a.tif"
    return write_raster(path, NOISE, driver="COG", blocksize=256, compress="none", overviews="none")


@pytest.fixture
def naip():
    with serve_naip() as server:
        server.set(signed=False)
        yield server


@pytest.fixture
def decoded(monkeypatch):
    """The pixels that GDAL was asked for, under "px"."""
    count, read = Counter(), Colours.read_values

    def counting(self, dataset, window):
        values = read(self, dataset, window)
        count.update(px=values[0].size)
        return values

    monkeypatch.setattr(Colours, "read_values", counting)
    return count


def fetched(naip):
    return sum(entry.get("bytes", 0) for entry in naip.requests("blob"))


@pytest.mark.parametrize("threads", [2, 8])
def test_threads_fetch_each_byte_once(naip, cog, scratch, threads):
    mosaic, mapper = open_mosaic([naip.add(cog)]), ReadingMapper()
    naip.set(latency_s=0.01)
    list(map_on_threads(mapper, mosaic, mapper.cells(mosaic), threads=threads, raise_errors=True))
    # GDAL rounds a range to 16 KiB.
    assert 1 <= fetched(naip) / cog.stat().st_size < 1.15
    assert len(naip.requests()) < 36 + 12
    mosaic.close()
    assert not list(scratch.glob("mapgen-*"))


def test_the_workers_of_one_machine_share_their_downloads(naip, cog, scratch):
    mosaic, mapper = open_mosaic([naip.add(cog)]), ReadingMapper()
    workers = [pickle.loads(pickle.dumps(mosaic)) for _ in range(3)]
    for number, cell in enumerate(mapper.cells(mosaic)):
        assert attempt_cell(mapper, workers[number % 3], cell).error is None
    assert fetched(naip) < 1.15 * cog.stat().st_size
    workers[0].close()
    assert list(scratch.glob("*/*"))
    mosaic.close()
    assert not list(scratch.glob("mapgen-*"))


def test_downloads_run_ahead_of_the_compute_but_not_far(naip, cog, monkeypatch):
    mosaic, asked, four = open_mosaic([naip.add(cog)]), [], threading.Event()
    prefetch = mosaic.prefetch

    def noting(window):
        prefetch(window)
        asked.append(window)
        if len(asked) == 4:
            four.set()

    def stop(*_):
        assert four.wait(30)
        raise InterruptedError

    monkeypatch.setattr(read_ahead, "SQUARES_AHEAD", 3)
    monkeypatch.setattr(mosaic, "prefetch", noting)
    mapper = ReadingMapper()
    cell = list(mapper.cells(mosaic))[4]
    monkeypatch.setattr("mapgen.batch.retries.attempt_squares", stop)
    with pytest.raises(InterruptedError):
        attempt_cell(mapper, mosaic, cell)
    assert len(asked) == 4
    before = len(naip.requests())
    for window in asked:
        assert_is_noise(mosaic, window)
    assert len(naip.requests()) == before


def test_an_image_under_a_newer_one_is_not_fetched(naip, cog, tmp_path):
    older = write_raster(tmp_path / "a_2018.tif", NOISE, driver="COG", blocksize=256, overviews="none")
    newer = write_raster(tmp_path / "a_2022.tif", NOISE)
    mosaic = open_mosaic([naip.add(older), newer])
    before = len(naip.requests())
    mosaic.prefetch(WHOLE)
    assert len(naip.requests()) == before


def test_a_download_that_failed_early_is_made_again_by_its_read(naip, cog, tmp_path):
    mosaic = open_mosaic([naip.add(cog)], settings=naip.settings(tmp_path))
    naip.fail("blob", "cut", 503, "drop")
    mosaic.prefetch(WHOLE)
    assert_is_noise(mosaic, WHOLE)


@pytest.mark.parametrize("layout", [{"tiled": True}, {"blockysize": 1}, {"blockysize": 100}])
def test_any_threads_and_order_decode_a_file_once(tmp_path, decoded, layout):
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", NOISE, **layout)])
    windows = [square.expand(32) for square in WHOLE.cells(192)]
    random.Random(0).shuffle(windows)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda window: assert_is_noise(mosaic, window), windows))
    assert decoded["px"] == NOISE[0].size


def test_wide_strips_are_decoded_once_with_little_memory(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(block_stores, "MEMORY_BYTES", 1)
    wide, whole = np.tile(NOISE[:, :300, :1111], 9), window_at(300, 9999)
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", wide)])
    for square in whole.cells(768):
        window = square.expand(32).intersection(whole)
        assert np.array_equal(mosaic.read(window).rgb, wide[:, *window.slices(whole)])
    assert decoded["px"] == wide[0].size


def test_the_disk_holds_no_more_than_its_share(naip, cog, scratch, monkeypatch):
    monkeypatch.setattr(block_stores, "DISK_BYTES", 2**20)
    mosaic = open_mosaic([naip.add(cog)])
    assert_is_noise(mosaic, WHOLE)
    assert 0 < sum(file.stat().st_size for file in scratch.glob("*/*")) <= 2**20


def test_blocks_that_are_lost_or_cannot_be_written_change_no_pixel(naip, cog, scratch, caplog):
    mosaic = open_mosaic([naip.add(cog)])
    for number, file in enumerate(scratch.glob("*/*")):
        os.truncate(file, 1000) if number % 2 else file.unlink()
    assert_is_noise(mosaic, WHOLE)
    mosaic.close()
    scratch.rmdir()
    scratch.write_bytes(b"")
    assert_is_noise(mosaic, WHOLE)
    assert caplog.text.count("Set TMPDIR") == 1


def test_what_a_killed_job_left_is_removed(naip, cog, scratch):
    old, recent, other = (scratch / name for name in ("mapgen-blocks-1", "mapgen-blocks-2", "mine"))
    for folder in (old, recent, other):
        folder.mkdir()
        (folder / "block").write_bytes(b"1")
    for folder in (old, other):
        os.utime(folder, (0, 0))
    open_mosaic([naip.add(cog)]).close()
    assert set(scratch.iterdir()) == {recent, other}


def test_scaling_by_axes_agrees_with_a_general_warp():
    rgb, valid = NOISE[:, :60, :70] * np.uint8(3), NOISE[0, :60, :70] > 30
    rows, cols = (np.rint(np.arange(-0.4, size - 0.5, 0.6) * 32) / 32 for size in valid.shape)
    x, y = (axis.astype(np.float32) for axis in np.meshgrid(cols, rows))

    def warp(plane, kernel):
        return cv2.remap(plane, x, y, kernel, borderMode=cv2.BORDER_REPLICATE)

    scaled, still_valid = scale(rgb, valid, rows, cols)
    assert np.abs(scaled.astype(int) - [warp(band, cv2.INTER_CUBIC) for band in rgb]).max() <= 1
    assert np.array_equal(still_valid, warp(valid.astype(np.float32), cv2.INTER_LINEAR) > 0.9999)
