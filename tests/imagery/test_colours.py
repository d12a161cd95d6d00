"""Bands, data types and the ways in which files mark blank ground."""

import contextlib

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.enums import ColorInterp

from mapgen.errors import InputError
from mapgen.imagery.bands import Bands, parse_bands
from mapgen.imagery.mosaic import open_mosaic
from tests.support.rasters import scene, window_at, write_raster

RGB = scene()
BLANK = np.zeros((200, 200), dtype=bool)
BLANK[:, :15], BLANK[100:190, 100:180] = True, True  # a collar and a hole
RGBA = {"photometric": "RGB", "alpha": "YES"}


def read(tmp_path, pixels, *, bands=None, **profile):
    path = write_raster(tmp_path / "a.tif", pixels, **profile)
    return open_mosaic([path], bands=bands).read(window_at(*pixels.shape[1:]))


def with_band(pixels, band):
    return np.concatenate([pixels, band[None].astype(pixels.dtype)])


@pytest.mark.parametrize("gain", [1, 8])
def test_near_infrared_tagged_alpha_masks_nothing(tmp_path, gain):
    pixels = with_band(RGB, np.where(BLANK, 0, scene(seed=1)[0])).astype("uint8" if gain == 1 else "uint16")
    result = read(tmp_path, pixels * gain, **RGBA)
    assert result.valid.all()
    assert np.abs(result.rgb.astype(int) - RGB).max() <= (gain > 1)


def blank_by(how):
    """An image with a black shadow and a white roof, and BLANK marked in one of the usual ways."""
    pixels = RGB.copy()
    pixels[:, 20:40, 30:60], pixels[:, 50:80, 30:70] = 0, 255
    pixels[0, 5:95, 100:190], pixels[1, 5:95, 100:190] = 0, 255  # large, but not blank in every band
    opaque = np.where(BLANK, 0, 255).astype(np.uint8)
    wide, lowest = pixels.astype(np.uint16), float(np.finfo(np.float32).min)
    return {
        "alpha": (with_band(pixels, opaque), RGBA),
        "16-bit alpha": (with_band(wide * 257, opaque.astype(np.uint16) * 257), RGBA),
        "mask": (pixels, {"mask": opaque}),
        "nodata 0": (np.where(BLANK, 0, pixels), {"nodata": 0}),
        "nodata 255": (np.where(BLANK, 255, pixels), {"nodata": 255}),
        "nodata 256 from ArcGIS": (np.where(BLANK, 256, wide), {"nodata": 256}),
        "nodata 65535": (np.where(BLANK, 65_535, wide * 16), {"nodata": 65_535}),
        "nodata -9999": (np.where(BLANK, -9999, pixels.astype(np.int16)), {"nodata": -9999}),
        "lowest float": (np.where(BLANK, lowest, pixels).astype(np.float32), {"nodata": lowest}),
        "NaN": (np.where(BLANK, np.nan, pixels / 255).astype(np.float32), {"nodata": np.nan}),
        "undeclared NaN": (np.where(BLANK, np.nan, pixels / 255), {}),
        "undeclared black": (np.where(BLANK, 0, pixels), {}),
    }[how], pixels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "how",
    [
        *(
            "alpha",
            "16-bit alpha",
            "mask",
            "nodata 0",
            "nodata 255",
            "nodata 256 from ArcGIS",
            "nodata 65535",
        ),
        *("nodata -9999", "lowest float", "NaN", "undeclared NaN", "undeclared black"),
    ],
)
def test_blank_ground_is_not_valid_but_shadows_and_white_roofs_are(tmp_path, how):
    (written, profile), pixels = blank_by(how)
    result = read(tmp_path, written, **profile)
    assert np.array_equal(result.valid, ~BLANK)
    assert np.abs(result.rgb.astype(int) - pixels)[:, ~BLANK].max() <= 1


def test_a_small_corner_of_nodata_is_blank(tmp_path):
    pixels = RGB.copy()
    pixels[:, -9:, -9:] = 255
    assert (~read(tmp_path, pixels, nodata=255).valid).sum() == 81


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 0), ("uint8", 255), ("uint16", 0), ("float32", -9999)]
)
def test_a_scene_of_nodata_opens_and_has_nothing_valid(tmp_path, dtype, value):
    assert not read(tmp_path, np.full((3, 30, 30), value, dtype=dtype), nodata=value).valid.any()


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("uint16", white) for white in (255, 1023, 2047, 4095, 10_000, 16_383, 65_535)]
    + [("int16", 32_767), ("uint32", 4095), ("float32", 1), ("float32", 255), ("float64", 10_000)],
)
def test_other_depths_read_as_bytes_do(tmp_path, dtype, white):
    pixels = (RGB * (white / 255)).astype(dtype)
    pixels[:, 0, :3] = 30_000  # glints must not set the scale
    assert np.abs(read(tmp_path, pixels).rgb.astype(int) - RGB)[:, 1:].max() <= 1


def test_dark_raw_values_are_brightened(tmp_path):
    reflectance = RGB / np.float32(1500)
    assert 95 < np.median(read(tmp_path, reflectance).rgb) < 145


def test_a_large_file_has_one_scale_even_if_it_is_mostly_blank(tmp_path):
    pixels = np.zeros((3, 1100, 1100), dtype=np.uint16)
    pixels[:, 110:240, 110:240] = RGB[:, :130, :130].astype(np.uint16) * 16
    result = read(tmp_path, pixels, nodata=0)
    assert np.abs(result.rgb[:, 110:240, 110:240].astype(int) - RGB[:, :130, :130]).max() <= 1


def test_one_band_is_refused_unless_grey_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif: it has one band.*needs RGB.*--bands gray"):
        read(tmp_path, RGB[:1])
    assert np.array_equal(read(tmp_path, RGB[:1], bands="gray").rgb, RGB[[0, 0, 0]])


def test_a_palette_is_expanded(tmp_path):
    path = write_raster(tmp_path / "a.tif", BLANK[None].astype(np.uint8), photometric="palette", nodata=1)
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {0: (10, 20, 30), 1: (9, 9, 9)})
    result = open_mosaic([path]).read(window_at())
    assert result.rgb[:, 0, 50].tolist() == [10, 20, 30]
    assert np.array_equal(result.valid, ~BLANK)


@pytest.mark.parametrize(
    "naming",
    [
        {"colorinterp": (ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined)},
        {"descriptions": ("Blue", "Green", "Red", "NIR")},
    ],
)
def test_a_file_that_names_its_bands_is_believed(tmp_path, naming):
    path = write_raster(tmp_path / "a.tif", RGB[[2, 1, 0, 0]], photometric="minisblack")
    with rasterio.open(path, "r+") as dataset:
        setattr(dataset, *next(iter(naming.items())))
    assert np.array_equal(open_mosaic([path]).read(window_at()).rgb, RGB)


def test_many_unnamed_bands_need_the_option(tmp_path):
    pixels = RGB[[0, 2, 1, 0, 0, 0, 0, 0]]
    with pytest.raises(InputError, match=r"8 bands.*--bands"):
        read(tmp_path, pixels)
    with pytest.raises(InputError, match="no band 9, only 8"):
        read(tmp_path, pixels, bands="9,3,2")
    assert np.array_equal(read(tmp_path, pixels, bands="5,3,2").rgb, RGB)


def test_colour_infrared_gets_a_warning_and_with_the_option_natural_colours(tmp_path, caplog):
    lawn_and_road = np.empty((3, 20, 20), dtype=np.uint8)
    lawn_and_road[:, :10], lawn_and_road[:, 10:] = np.reshape([190, 70, 95], (3, 1, 1)), 120
    colours = read(tmp_path, lawn_and_road, bands="CIR").rgb
    assert colours[:2, 0, 0].tolist() == [70, 95]
    assert colours[2, 0, 0] < 85
    assert abs(int(colours[2, 19, 0]) - 120) < 10
    read(tmp_path, RGB)
    assert not caplog.text
    read(tmp_path, lawn_and_road)
    assert "--bands cir" in caplog.text


@pytest.mark.parametrize(
    ("text", "bands"),
    [
        ("3, 2, 1", Bands((3, 2, 1))),
        ("BGRN", Bands((3, 2, 1))),
        ("nir red green blue", Bands((2, 3, 4))),
        ("nir,red,green", Bands((1, 2, 3), infrared=True)),
        ("r,g,nir", Bands((3, 1, 2), infrared=True)),
    ],
)
def test_ways_to_name_bands(text, bands):
    assert parse_bands(text) == bands


@pytest.mark.parametrize("text", ["1,2", "0,1,2", "rrgb", "pink", ",", "1,2,3,4"])
def test_bands_that_make_no_sense(text):
    with pytest.raises(InputError, match="--bands"):
        parse_bands(text)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.text(max_size=12) | st.text("rgbnix0123, ", max_size=8))
def test_any_text_gives_three_bands_or_a_message(text):
    with contextlib.suppress(InputError):
        numbers = parse_bands(text).numbers
        assert len(numbers) == 3
        assert min(numbers) >= 1


def test_unnamed_satellite_bands_get_a_warning_that_states_the_order(tmp_path, caplog):
    pixels = RGB[[2, 1, 0, 0]].astype(np.uint16) * 8
    assert np.abs(read(tmp_path, pixels, bands="bgrn").rgb.astype(int) - RGB).max() <= 1
    assert not caplog.text
    read(tmp_path, pixels)
    assert "read as red, green, blue" in caplog.text
    assert "--bands bgrn" in caplog.text
