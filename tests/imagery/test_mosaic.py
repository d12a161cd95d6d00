import datetime
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import rasterio
import shapely
from rasterio.env import get_gdal_config

from mapgen.errors import InputError, SourceError
from mapgen.geo import Grid, Window
from mapgen.imagery import resample
from mapgen.imagery.access import CACHE_BYTES
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.imagery.pool import MAX_IDLE_FILES
from mapgen.imagery.source import ImagePixels
from tests.support.rasters import GRID, NORTH, WEST, scene, window_at, write_raster


def flat(value, height=100, width=100):
    return np.full((3, height, width), value, dtype=np.uint8)


@pytest.mark.parametrize("shape", [(400, 400), (300, 517), (20, 900), (1, 1)])
def test_naip_is_copied_to_its_last_corner_and_never_warped(tmp_path, monkeypatch, shape):
    monkeypatch.delattr(resample, "_warp")
    pixels = scene(max(shape[0], 9), max(shape[1], 9))[:, : shape[0], : shape[1]]
    noisy = {"west": WEST + 4.5e-9, "north": NORTH - 1e-8, "resolution": 0.6000000000000129}
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", pixels, **noisy)])
    window = window_at(*shape)
    wider = window.expand(7)
    read = mosaic.read(wider)
    assert mosaic.extent(wider) == window
    assert np.array_equal(read.rgb[:, *window.slices(wider)], pixels)
    assert read.valid.sum() == shape[0] * shape[1]
    assert not read.rgb[:, ~read.valid].any()
    assert (read.source[~read.valid] == -1).all()


def test_a_file_off_the_lattice_by_half_a_pixel_is_not_snapped(tmp_path):
    ramp = np.broadcast_to(np.arange(20, 220, 4, dtype=np.uint8), (3, 50, 50))
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", ramp, west=WEST - 0.3)])
    assert np.array_equal(mosaic.read(window_at(50, 50)).rgb[0, 10, 5:40], ramp[0, 0, 5:40] + 2)


def test_the_newest_wins_and_an_older_image_fills_its_holes(tmp_path):
    hole = np.full((100, 100), 255, dtype=np.uint8)
    hole[10:20, 10:20] = 0
    write_raster(tmp_path / "a.tif", flat(50), tags={"ACQUISITION_DATE": "2018-07-01"})
    write_raster(
        tmp_path / "b.tif",
        flat(90),
        west=WEST + 30,
        mask=hole,
        tags={"TIFFTAG_DATETIME": "2020:05:02 10:00:00"},
    )
    mosaic, window = open_mosaic([tmp_path]), window_at(100, 150)
    new, old = mosaic.images_in(window)
    assert (new.id, new.date, old.id) == ("b", datetime.date(2020, 5, 2), "a")
    read = mosaic.read(window)
    assert read.rgb[0, 15, [10, 55, 65, 140]].tolist() == [50, 90, 50, 90]
    assert [mosaic.images[number] for number in read.source[15, [10, 55]]] == [old, new]
    alone = mosaic.read(window, image=old)
    assert set(alone.rgb[0, alone.valid]) == {50}
    assert mosaic.extent(window, image=old) == window_at(100, 100)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("chico_2018_29", "chico_2020_29"),
        ("m_2019001_sw_18_1_20160620", "m_2019001_sw_18_060_20160701_20170101"),
        ("a", "b_1998"),
    ],
)
def test_a_name_orders_an_overlap_but_gives_no_date(tmp_path, older, newer):
    for name in (older, newer):
        write_raster(tmp_path / f"{name}.tif", flat(50))
    assert [(image.id, image.date) for image in open_mosaic([tmp_path]).images] == [
        (newer, None),
        (older, None),
    ]


@pytest.mark.parametrize("stamp", ["2024:01:05 09:00:00", "0000:00:00 00:00:00", "2018:13:45", "last spring"])
def test_a_time_of_export_or_nonsense_is_no_flight_date(tmp_path, stamp):
    path = write_raster(tmp_path / "town_2018.tif", flat(50), tags={"TIFFTAG_DATETIME": stamp})
    assert open_mosaic([path]).images[0].date is None


def test_chips_far_apart_give_only_their_own_cells(tmp_path):
    write_raster(tmp_path / "south.tif", flat(50, 10, 10))
    write_raster(tmp_path / "north.tif", flat(50, 10, 10), crs="EPSG:26910", north=4_500_000.0)
    mosaic = open_mosaic([tmp_path])
    cells = list(mosaic.cells(0.6, 2048))
    assert [cell.grid.zone for cell in cells] == [10, 11]
    assert [[image.id for image in mosaic.images_in(cell)] for cell in cells] == [["north"], ["south"]]


def test_an_image_that_only_touches_a_window_is_not_in_it(tmp_path):
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", flat(50))])
    beside = window_at(100, 100, west=WEST + 60)
    assert mosaic.images_in(beside) == []
    assert mosaic.extent(beside) is None
    assert not mosaic.read(beside).valid.any()


def test_an_area_clips_pixels_cells_and_images(tmp_path):
    write_raster(tmp_path / "a.tif", flat(50, 200, 200))
    write_raster(tmp_path / "far.tif", flat(50), west=WEST + 6000)
    ring = shapely.box(WEST + 6, NORTH - 66, WEST + 66, NORTH - 6) - shapely.box(
        WEST + 12, NORTH - 18, WEST + 18, NORTH - 12
    )
    mosaic = open_mosaic([tmp_path], area=GRID.to_lonlat(ring))
    expected = np.zeros((200, 200), dtype=bool)
    expected[10:110, 10:110], expected[20:30, 20:30] = True, False
    assert np.array_equal(mosaic.read(window_at()).valid, expected)
    assert [image.id for image in mosaic.images] == ["a"]
    assert mosaic.count_cells(0.6, 10) == len(list(mosaic.cells(0.6, 10))) == 99
    assert GRID.to_metres(mosaic.footprint).area == pytest.approx(ring.area)


def test_an_area_off_the_imagery_gives_both_extents_or_the_swap(tmp_path):
    path = write_raster(tmp_path / "a.tif", flat(50), crs="EPSG:26919", west=330_000.0, north=4_690_000.0)
    with pytest.raises(InputError, match=r"-100,40,-99,41\) misses the imagery \(-71\.06"):
        open_mosaic([path], area=shapely.box(-100, 40, -99, 41))
    with pytest.raises(InputError, match="latitude first: swap it to -72,42,-71,43"):
        open_mosaic([path], area=shapely.box(42, -72, 43, -71))


def test_replacing_one_file_changes_only_the_fingerprints_of_its_cells(tmp_path):
    write_raster(tmp_path / "a.tif", flat(50))
    other = write_raster(tmp_path / "b.tif", flat(50), west=WEST + 6000)
    windows = window_at(), window_at(west=WEST + 6000)

    def prints(**options):
        mosaic = open_mosaic([tmp_path], **options)
        return np.array([mosaic.fingerprint(), *map(mosaic.cell_fingerprint, windows)])

    before = prints()
    assert (prints() == before).all()
    assert (prints(bands="bgr") != before).all()
    assert prints(area=window_at(50, 50).outline())[1] != before[1]
    os.utime(other, ns=(1, 1))
    assert (prints() == before).tolist() == [False, True, False]


def test_threads_and_copies_read_the_same_with_few_files_open(tmp_path):
    count = MAX_IDLE_FILES + 30
    for number in range(count):
        write_raster(tmp_path / f"{number}.tif", flat(number + 1, 10, 10), west=WEST + 6 * number)
    original = open_mosaic([tmp_path])
    mosaic = pickle.loads(pickle.dumps(original))
    original.close()
    windows = [window_at(10, 10, west=WEST + 6 * number) for number in range(count)]
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda window: mosaic.read(window).rgb.max(), sorted(windows * 2)))
    assert values == sorted([*range(1, count + 1)] * 2)

    def open_files():
        return sum(tmp_path.name in file.path for file in psutil.Process().open_files())

    assert 0 < open_files() <= MAX_IDLE_FILES
    mosaic.close()
    assert open_files() == 0
    assert get_gdal_config("GDAL_CACHEMAX") == CACHE_BYTES


def test_damage_in_the_middle_of_a_file_is_named_when_it_is_read(tmp_path):
    path = write_raster(tmp_path / "a.tif", scene(400, 400), compress="deflate")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(9000) + data[len(data) // 2 + 9000 :])
    mosaic = open_mosaic([path])
    with pytest.raises(SourceError, match=r"Cannot read .*a\.tif.*Replace the file"):
        mosaic.read(window_at(400, 400))
    assert mosaic.read(window_at(20, 20)).valid.all()


def test_a_huge_sparse_raster_is_read_by_the_window(tmp_path):
    layout = {"width": 40_000, "height": 40_000, "tiled": True, "sparse_ok": True}
    path = write_raster(tmp_path / "a.tif", scene(9, 9))
    with rasterio.open(path) as small:
        profile = small.profile | layout | {"blockxsize": 512, "blockysize": 512}
    with rasterio.open(path, "w", **profile) as dataset:
        dataset.write(scene(), window=((39_800, 40_000), (39_800, 40_000)))
    mosaic = open_mosaic([path])
    corner = window_at(west=WEST + 39_800 * 0.6, north=NORTH - 39_800 * 0.6)
    assert mosaic.read(corner.expand(300)).valid.sum() == 200 * 200
    assert not mosaic.read(window_at(800, 800)).valid.any()


def test_a_coarse_grid_gives_averages(tmp_path):
    stripes = flat(40, 600, 600)
    stripes[:, :, ::2] = 200
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", stripes)])
    coarse = Grid(11, 12.0).window(window_at(600, 600).bounds_m)
    read = mosaic.read(Window(coarse.grid, coarse.col - 100, coarse.row - 100, 256, 256))
    assert read.valid.sum() == 30 * 30
    assert set(read.rgb[0, read.valid]) == {120}


class PaintedSource:
    """An ImageSource with no file behind it."""

    unreadable, bands = (), None

    def __init__(self, grey):
        self.grey, self.images = grey, [Image("paint", "paint", None, window_at().outline(), 0.6)]

    def read(self, image, window):
        return ImagePixels(np.full((3, *window.shape), self.grey, np.uint8), np.ones(window.shape, bool))

    def identity(self, image):
        return str(self.grey)


def test_a_mosaic_reads_any_source():
    mosaic = Mosaic(PaintedSource(90))
    pixels = mosaic.read(window_at().expand(10))
    assert pixels.valid.sum() == 200 * 200
    assert (pixels.rgb[:, pixels.valid] == 90).all()
    assert mosaic.fingerprint() == Mosaic(PaintedSource(90)).fingerprint()
    assert mosaic.fingerprint() != Mosaic(PaintedSource(91)).fingerprint()
