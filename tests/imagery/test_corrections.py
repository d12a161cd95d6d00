"""Collars, haze and underexposure are corrected, and imagery that only resembles them is left alone."""

import pickle

import numpy as np
import pytest
import rasterio

from mapgen.config.sources import SourceSettings
from mapgen.imagery.mosaic import open_mosaic
from tests.support.rasters import WEST, scene, window_at, write_raster

WINDOW = window_at(256, 256)
RGB = scene(256, 256)
ROWS, COLS = np.indices((256, 256))
COLLAR = COLS > 130 + 0.3 * ROWS
JPEG = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 75, "tiled": True}


def with_levels(low, high):
    """The scene with these darkest and brightest values of red, green and blue."""
    low, high = np.reshape(low, (3, 1, 1)), np.reshape(high, (3, 1, 1))
    return np.rint(low + (RGB - 20.0) / 215 * (high - low)).astype(np.uint8)


TOWN = with_levels((30, 41, 50), (203, 203, 203))
FAULTS = {
    "dark": TOWN // 4,
    "a third": TOWN // 3,
    "blue haze": (0.4 * TOWN + 0.6 * np.reshape([195, 205, 220], (3, 1, 1))).astype(np.uint8),
    "grey haze": (0.35 * TOWN + 0.65 * 210).astype(np.uint8),
}


def collared(value):
    return np.where(COLLAR, value, RGB).astype(np.uint8)


def error(pixels, expected):
    return np.abs(pixels.rgb.astype(int) - expected)[:, pixels.valid]


def test_an_undeclared_white_collar_is_blank_and_a_white_roof_is_not(tmp_path):
    pixels = collared(255)
    pixels[:, 20:60, 20:60] = 255
    assert np.array_equal(open_mosaic([write_raster(tmp_path / "a.tif", pixels)]).read(WINDOW).valid, ~COLLAR)


def test_a_white_warehouse_in_a_corner_is_no_collar(tmp_path):
    pixels = RGB.copy()
    pixels[:, :80, :100] = pixels[:, 120:240, 120:240] = 255
    assert open_mosaic([write_raster(tmp_path / "a.tif", pixels)]).read(WINDOW).valid.all()


def test_a_compressed_white_collar_leaves_no_white_rim(tmp_path):
    valid = open_mosaic([write_raster(tmp_path / "a.tif", collared(255), **JPEG)]).read(WINDOW).valid
    assert valid[COLLAR].mean() < 0.002
    assert valid[~COLLAR].mean() > 0.99


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("value", [0, 255])
def test_an_older_image_replaces_a_compressed_collar_and_its_fringe(tmp_path, value, declared):
    write_raster(tmp_path / "a_2018.tif", RGB)
    write_raster(tmp_path / "b_2020.tif", collared(value), nodata=value if declared else None, **JPEG)
    mosaic = open_mosaic([tmp_path])
    whole = mosaic.read(WINDOW)
    assert whole.valid.all()
    assert (whole.source[COLS > 126 + 0.3 * ROWS] == 1).all()
    assert (whole.source[20:-20, 20:100] == 0).all()
    for part in WINDOW.cells(64):
        part = part.intersection(WINDOW)
        assert np.array_equal(mosaic.read(part).source, whole.source[part.slices(WINDOW)])


def test_a_fringe_is_kept_where_nothing_lies_under_it(tmp_path):
    assert (
        open_mosaic([write_raster(tmp_path / "a.tif", collared(0), **JPEG)])
        .read(WINDOW)
        .valid[~COLLAR]
        .mean()
        > 0.999
    )


@pytest.mark.parametrize("value", [0, 255])
def test_the_collar_of_a_paletted_file(tmp_path, value):
    path = write_raster(tmp_path / "a.tif", COLLAR[None].astype(np.uint8), photometric="palette")
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {0: (90, 120, 80), 1: (value,) * 3})
    assert np.array_equal(open_mosaic([path]).read(WINDOW).valid, ~COLLAR)


@pytest.mark.parametrize("fault", FAULTS)
def test_dark_and_hazy_bytes_are_stretched_unless_that_is_turned_off(tmp_path, caplog, fault):
    path = write_raster(tmp_path / "a.tif", FAULTS[fault])
    stretched, plain = open_mosaic([path]), open_mosaic([path], settings=SourceSettings(stretch=False))
    assert error(stretched.read(WINDOW), TOWN).mean() < 4
    assert np.array_equal(plain.read(WINDOW).rgb, FAULTS[fault])
    assert stretched.fingerprint() != plain.fingerprint()
    assert "sources.stretch" in caplog.text


@pytest.mark.parametrize("fault", ["dark", "blue haze"])
def test_tiles_of_one_scene_show_no_seam_even_at_a_plain_field(tmp_path, fault):
    field = np.broadcast_to(FAULTS[fault][:, :1, :1], RGB.shape)
    for number, pixels in enumerate([FAULTS[fault], field]):
        write_raster(tmp_path / f"{number}.tif", pixels, west=WEST + 153.6 * number)
    rgb = pickle.loads(pickle.dumps(open_mosaic([tmp_path]))).read(window_at(256, 512)).rgb
    assert (rgb[:, :, 256:] == rgb[:, :1, :1]).all()
    assert np.abs(rgb[:, :, :256].astype(int) - TOWN).mean() < 4


def test_an_ordinary_file_beside_a_hazy_one_stays(tmp_path):
    for number, pixels in enumerate([FAULTS["blue haze"], TOWN]):
        write_raster(tmp_path / f"{number}.tif", pixels, west=WEST + 153.6 * number)
    assert np.array_equal(open_mosaic([tmp_path]).read(window_at(256, 512)).rgb[:, :, 256:], TOWN)


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ((119, 126, 128), (173, 178, 183)),
        ((174, 174, 153), (231, 222, 221)),
        ((0, 7, 14), (75, 91, 81)),
        ((41, 47, 40), (73, 79, 68)),
        ((20, 35, 45), (28, 44, 55)),
    ],
    ids=["field", "sand", "dark forest", "flat forest", "water"],
)
def test_ground_with_little_contrast_stays_as_it_is(tmp_path, low, high):
    pixels = with_levels(low, high)
    assert np.array_equal(open_mosaic([write_raster(tmp_path / "a.tif", pixels)]).read(WINDOW).rgb, pixels)
