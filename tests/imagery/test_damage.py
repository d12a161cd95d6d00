"""Ground that cannot be read is an error in every read, and never black or garbled pixels."""

import logging

import numpy as np
import pytest
import rasterio

from mapgen.errors import InputError, SourceError
from mapgen.imagery.mosaic import open_mosaic
from tests.support.rasters import NORTH, WEST, scene, window_at, write_raster, write_vrt

RGB = scene(256, 256)


def tile_window(number):
    return window_at(256, 256, west=WEST + 153.6 * number)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("fault", ["deleted", "a web page"])
def test_a_lost_tile_fails_its_ground_while_another_vrt_is_open(tmp_path, nested, fault):
    tiles = [write_raster(tmp_path / "tiles" / f"{number}.tif", RGB) for number in range(3)]
    inner = write_vrt(tmp_path / ("inner" if nested else "mosaics") / "a.vrt", *tiles)
    if nested:
        write_vrt(tmp_path / "mosaics" / "a.vrt", inner)
    write_vrt(tmp_path / "mosaics" / "b.vrt", write_raster(tmp_path / "b.tif", RGB, north=NORTH - 600))
    tiles[1].unlink()
    if fault == "a web page":
        tiles[1].write_bytes(b"<html></html>")
    mosaic = open_mosaic([tmp_path / "mosaics"])
    for _ in range(3):
        with pytest.raises(SourceError, match=r"a\.vrt.*1\.tif"):
            mosaic.read(tile_window(1))
        assert all(np.array_equal(mosaic.read(tile_window(number)).rgb, RGB) for number in (0, 2))


def test_a_vrt_that_contains_itself(tmp_path):
    path = write_vrt(tmp_path / "a.vrt", write_raster(tmp_path / "a.tif", RGB))
    path.write_bytes(path.read_bytes().replace(b"a.tif", b"a.vrt"))
    with pytest.raises(InputError, match=r"a\.vrt"):
        open_mosaic([path])


@pytest.mark.parametrize("through_vrt", [False, True])
def test_corrupt_jpeg_data_fails_its_own_block(tmp_path, caplog, through_vrt):
    caplog.set_level(logging.CRITICAL, "rasterio")
    path = write_raster(tmp_path / "a.tif", np.tile(RGB, 3), compress="jpeg", photometric="ycbcr", tiled=True)
    with rasterio.open(path) as dataset:
        start, size = (int(dataset.get_tag_item(f"BLOCK_{key}_1_0", "TIFF", 1)) for key in ("OFFSET", "SIZE"))
    with path.open("r+b") as file:
        file.seek(start + size // 3)
        file.write(bytes(size // 3))
    mosaic = open_mosaic([write_vrt(tmp_path / "a.vrt", path) if through_vrt else path])
    for _ in range(2):
        with pytest.raises(SourceError, match="JPEG"):
            mosaic.read(tile_window(1))
        assert mosaic.read(tile_window(0)).valid.all()


def test_a_small_png_that_is_cut_short(tmp_path):
    path = write_raster(tmp_path / "a.png", RGB, driver="PNG")
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(InputError, match="cut short"):
        open_mosaic([path])
