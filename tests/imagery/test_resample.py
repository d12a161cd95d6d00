"""The same ground, written in other projections and resolutions, reads the same."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.geo import LONLAT, Window, transformer
from mapgen.imagery.mosaic import open_mosaic
from tests.support.rasters import GRID, NORTH, WEST, scene, window_at, write_raster

CENTRE = WEST + 30, NORTH - 30
# The CRS, the size of a pixel in its units, and a turn or a flip.
GRIDS = {
    "3 inches": ("EPSG:2229", 0.25, Affine.identity()),
    "0.3 m": ("EPSG:26911", 0.3, Affine.identity()),
    "1 m": ("EPSG:26911", 1.0, Affine.identity()),
    "degrees": ("EPSG:4326", 5e-6, Affine.identity()),
    "NAD83 degrees": ("EPSG:4269", 5e-6, Affine.identity()),
    "Web Mercator": ("EPSG:3857", 0.597, Affine.identity()),
    "state plane in feet": ("EPSG:2229", 2.0, Affine.identity()),
    "with heights": ("EPSG:6340+5703", 0.5, Affine.identity()),
    "next zone": ("EPSG:26910", 0.6, Affine.identity()),
    "rotated": ("EPSG:32611", 0.6, Affine.rotation(30)),
    "south up": ("EPSG:26911", 0.6, Affine.scale(1, -1)),
    "oblong pixels": ("EPSG:26911", 0.3, Affine.scale(1, 2)),
}


def ground(transform, crs, shape):
    """Waves on the ground, seen at the centres of a raster's pixels. A shift of 0.1 m changes them by 3."""
    rows, cols = np.indices(shape) + 0.5
    a, b, c, d, e, f = transform[:6]
    x, y = transformer(crs, GRID.crs).transform(a * cols + b * rows + c, d * cols + e * rows + f)
    waves = [np.sin((x - WEST) / 3), np.sin((y - NORTH) / 3), np.sin((x + y - WEST - NORTH) / 5)]
    return np.rint(128 + 90 * np.array(waves)).astype(np.uint8)


def write_ground(path, name, **profile):
    crs, size, turn = GRIDS[name]
    side = {"3 inches": 1001, "0.3 m": 301, "oblong pixels": 301}.get(name, 170)
    centre = Affine.translation(*transformer(GRID.crs, crs).transform(*CENTRE))
    transform = centre @ Affine.scale(size, -size) @ turn @ Affine.translation(-side / 2, -side / 2)
    return write_raster(path, ground(transform, crs, (side, side)), crs=crs, transform=transform, **profile)


@pytest.mark.parametrize("name", GRIDS)
def test_every_grid_gives_the_same_pixels(tmp_path, name):
    window = window_at(100, 100)
    read = open_mosaic([write_ground(tmp_path / "a.tif", name)]).read(window)
    error = np.abs(read.rgb.astype(int) - ground(window.transform, GRID.crs, window.shape))
    assert read.valid.all()
    assert error.max() <= 4
    assert error.mean() < 1.1


@pytest.mark.parametrize(
    ("name", "metres"), [("3 inches", 0.0762), ("Web Mercator", 0.495), ("degrees", 0.506)]
)
def test_resolution_is_measured_on_the_ground(tmp_path, name, metres):
    image = open_mosaic([write_ground(tmp_path / "a.tif", name)]).images[0]
    assert image.resolution_m == pytest.approx(metres, rel=0.005)


def test_overviews_are_read_in_place_of_very_fine_pixels(tmp_path):
    path, window = write_ground(tmp_path / "a.tif", "3 inches"), window_at(100, 100)
    plain = open_mosaic([path]).read(window).rgb
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
        dataset.write(np.full((3, *dataset.shape), 7, dtype=np.uint8))
    assert np.abs(open_mosaic([path]).read(window).rgb.astype(int) - plain).max() <= 3


def test_tiles_in_another_projection_meet_without_a_gap(tmp_path):
    x, y = transformer(GRID.crs, "EPSG:2229").transform(*CENTRE)
    for number, (west, north) in enumerate([(x - 150, y + 150), (x, y + 150), (x - 150, y), (x, y)]):
        write_raster(
            tmp_path / f"{number}.tif", scene(150, 150), crs="EPSG:2229", west=west, north=north, resolution=1
        )
    read = open_mosaic([tmp_path]).read(window_at(100, 100))
    assert set(read.source.ravel()) == {0, 1, 2, 3}


def test_imagery_south_of_the_equator(tmp_path):
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", scene(), crs="EPSG:32756", north=6_250_000.0)])
    assert sum(mosaic.read(cell).valid.sum() for cell in mosaic.cells(0.6, 256)) == 200 * 200


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Noise, in which any change of position shows, with blank patches of every size."""
    folder, random = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    lon, lat = transformer(GRID.crs, LONLAT).transform(WEST + 50, NORTH - 70)
    layouts = [
        {"west": WEST, "north": NORTH},
        {"west": WEST + 90.1, "north": NORTH - 3.3, "resolution": 0.3},
        {"west": WEST - 40, "north": NORTH - 100, "resolution": 1.0},
        {"west": lon, "north": lat, "resolution": 5e-6, "crs": LONLAT},
    ]
    for number, layout in enumerate(layouts):
        noise = random.integers(1, 255, (3, 251, 251), dtype=np.uint8)
        for top, left, height, width in random.integers([0, 0, 1, 1], [251, 251, 25, 140], (12, 4)):
            noise[:, top : top + height, left : left + width] = 0
        write_raster(folder / f"{number}.tif", noise, nodata=0 if number % 2 else None, **layout)
    whole = window_at(400, 400)
    mosaic = open_mosaic([folder], area=whole.outline().centroid.buffer(0.0012))
    return mosaic, mosaic.read(whole)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(corner=st.tuples(*[st.integers(0, 399)] * 2), size=st.tuples(*[st.integers(1, 200)] * 2))
def test_a_pixel_is_the_same_in_every_window(mixed, corner, size):
    mosaic, whole = mixed
    window = Window(GRID, whole.window.col + corner[0], whole.window.row + corner[1], *size)
    window = window.intersection(whole.window)
    read, where = mosaic.read(window), window.slices(whole.window)
    assert np.array_equal(read.source, whole.source[where])
    assert np.array_equal(read.rgb, whole.rgb[:, *where])
