"""Collars, haze and underexposure are corrected, and imagery that only resembles them is left alone."""

import pickle

import numpy as np
import pytest
import rasterio

from mapgen.config.sources import SourceSettings
from mapgen.imagery.mosaic import open_mosaic
from tests.support.rasters import WEST, scene, window_at, write_raster, write_vrt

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
    "grey haze": (0.35 * TOWN + 0.65 * np.reshape([215, 205, 198], (3, 1, 1))).astype(np.uint8),
}


def collared(value):
    return np.where(COLLAR, value, RGB).astype(np.uint8)


def error(pixels, expected):
    return np.abs(pixels.rgb.astype(int) - expected)[:, pixels.valid]


def read_alone(tmp_path, pixels, **settings):
    path = write_raster(tmp_path / "a.tif", pixels)
    return open_mosaic([path], settings=SourceSettings(**settings)).read(WINDOW)


def write_tiles(folder, tiles):
    """Side by side, from the west."""
    for number, pixels in enumerate(tiles):
        write_raster(folder / f"{number}.tif", pixels, west=WEST + 0.6 * pixels.shape[2] * number)
    return folder


def test_an_undeclared_white_collar_is_blank_and_a_white_warehouse_is_not(tmp_path):
    pixels = collared(255)
    pixels[:, 20:220, 20:100] = 255
    assert np.array_equal(read_alone(tmp_path, pixels).valid, ~COLLAR)


@pytest.mark.parametrize("value", [1, 4, 251, 254])
def test_a_collar_that_is_nearly_black_or_white(tmp_path, value):
    valid = read_alone(tmp_path, collared(value)).valid
    assert not valid[COLLAR].any()
    assert valid[~COLLAR].mean() > 0.99


@pytest.mark.parametrize(("white", "gain"), [(65_535, 16), (4095, 16), (2047, 4)])
def test_a_white_collar_does_not_darken_imagery_of_more_bits(tmp_path, white, gain):
    pixels = read_alone(tmp_path, np.where(COLLAR, white, RGB.astype(np.uint16) * gain).astype(np.uint16))
    assert np.array_equal(pixels.valid, ~COLLAR)
    assert error(pixels, RGB).max() <= 1


def test_a_white_warehouse_in_a_corner_is_no_collar(tmp_path):
    pixels = RGB.copy()
    pixels[:, :80, :100] = pixels[:, 120:240, 120:240] = 255
    assert read_alone(tmp_path, pixels).valid.all()


@pytest.mark.parametrize(("length_px", "is_blank"), [(400, True), (300, False)])
@pytest.mark.parametrize("turns", range(4))
def test_white_that_cuts_into_an_edge_is_blank_if_no_roof_is_as_long(tmp_path, length_px, is_blank, turns):
    white = np.zeros((768, 768), bool)
    white[:100, 130 : 130 + length_px] = True
    white = np.rot90(white, turns)
    path = write_raster(tmp_path / "a.tif", np.where(white, np.uint8(255), np.tile(RGB, (3, 3))))
    assert np.array_equal(open_mosaic([path]).read(window_at(768, 768)).valid, ~(white & is_blank))


@pytest.mark.parametrize("value", [0, 255])
def test_a_collar_that_a_mask_calls_ground(tmp_path, value):
    path = write_raster(tmp_path / "a.tif", collared(value), mask=np.ones((256, 256), bool))
    assert np.array_equal(open_mosaic([path]).read(WINDOW).valid, ~COLLAR)


@pytest.mark.parametrize("kind", ["GeoTIFF", "VRT", "GeoPackage"])
def test_a_compressed_white_collar_leaves_no_white_rim(tmp_path, kind):
    name, profile = ("a.gpkg", {"driver": "GPKG"}) if kind == "GeoPackage" else ("a.tif", JPEG)
    path = write_raster(tmp_path / name, collared(255), **profile)
    valid = open_mosaic([write_vrt(tmp_path / "a.vrt", path) if kind == "VRT" else path]).read(WINDOW).valid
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
    valid = open_mosaic([write_raster(tmp_path / "a.tif", collared(0), **JPEG)]).read(WINDOW).valid
    assert valid[~COLLAR].mean() > 0.999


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
    write_tiles(tmp_path, [FAULTS[fault], field])
    rgb = pickle.loads(pickle.dumps(open_mosaic([tmp_path]))).read(window_at(256, 512)).rgb
    assert (rgb[:, :, 256:] == rgb[:, :1, :1]).all()
    assert np.abs(rgb[:, :, :256].astype(int) - TOWN).mean() < 4


def test_an_ordinary_file_beside_a_hazy_one_stays(tmp_path):
    write_tiles(tmp_path, [FAULTS["blue haze"], TOWN])
    assert np.array_equal(open_mosaic([tmp_path]).read(window_at(256, 512)).rgb[:, :, 256:], TOWN)


def test_a_sliver_of_a_tile_is_stretched_with_its_scene(tmp_path):
    write_raster(tmp_path / "a.tif", FAULTS["dark"][:, :, :252])
    write_raster(tmp_path / "b.tif", FAULTS["dark"][:, :, 252:], west=WEST + 0.6 * 252)
    assert error(open_mosaic([tmp_path]).read(WINDOW), TOWN).max() < 12


@pytest.mark.parametrize(("size_px", "is_stretched"), [(128, False), (256, True)])
def test_one_dark_tile_among_ordinary_ones_stays_if_it_may_be_a_shadow(tmp_path, size_px, is_stretched):
    tiles = [pixels[:, :size_px, :size_px] for pixels in (FAULTS["dark"], TOWN, TOWN, TOWN)]
    rgb = open_mosaic([write_tiles(tmp_path, tiles)]).read(window_at(size_px, size_px)).rgb
    assert np.abs(rgb.astype(int) - tiles[is_stretched]).mean() <= 4 * is_stretched


def test_smoke_looks_like_sand_so_it_gets_a_warning_and_is_stretched_on_request(tmp_path, caplog):
    smoky = (0.4 * TOWN + 0.6 * np.reshape([225, 205, 170], (3, 1, 1))).astype(np.uint8)
    assert np.array_equal(read_alone(tmp_path, smoky).rgb, smoky)
    assert "set sources.stretch to true" in caplog.text
    assert error(read_alone(tmp_path, smoky, stretch=True), TOWN).mean() < 4


@pytest.mark.parametrize(("dtype", "gain"), [("uint16", 8), ("uint16", 17.5), ("float32", 1 / 1500)])
def test_tiles_that_are_not_bytes_share_one_scale(tmp_path, dtype, gain):
    town, forest = RGB.copy(), RGB // 3
    town[:, :, -1] = forest[:, :, 0]
    write_tiles(tmp_path, [(tile * np.float32(gain)).astype(dtype) for tile in (town, forest, RGB)])
    mosaic = open_mosaic([tmp_path])
    rgb = mosaic.read(window_at(256, 512)).rgb
    assert np.array_equal(rgb[:, :, 255], rgb[:, :, 256])
    assert 95 < np.median(rgb[:, :, :256]) < 145


def test_a_neighbour_of_another_depth_keeps_its_scale(tmp_path):
    write_tiles(tmp_path, [RGB.astype(np.uint16) * gain for gain in (257, 16)])
    assert error(open_mosaic([tmp_path]).read(window_at(256, 512)), np.tile(RGB, 2)).max() <= 1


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
    assert np.array_equal(read_alone(tmp_path, pixels).rgb, pixels)
