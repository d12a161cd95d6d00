from types import SimpleNamespace

import numpy as np
import pytest
import rasterio.features
import shapely

from mapgen.geo import Window
from mapgen.store.coverage import mapped_polygons
from tests.support.scenes import GRID, NORTH, WEST

WINDOW = Window(GRID, round(WEST / 0.6), round(-NORTH / 0.6), 300, 200)
IMAGES = [SimpleNamespace(id=name, date=None) for name in "ab"]
ROWS, COLS = np.indices(WINDOW.shape)


def drawn(source):
    shapes = [
        (GRID.to_metres(own.geometry), "ab".index(own.image_id))
        for own in mapped_polygons(WINDOW, source.astype(np.int32), IMAGES)
    ]
    return shapes, rasterio.features.rasterize(shapes, WINDOW.shape, fill=-1, transform=WINDOW.transform)


@pytest.mark.parametrize("slope", [0, 0.02, 1])
def test_two_images_and_a_hole_are_outlined_where_they_lie(slope):
    source = np.where(40 + slope * COLS > ROWS, 0, 1)
    source[150:170, 20:50] = -1
    shapes, pixels = drawn(source)
    assert len(shapes) == 2
    assert (pixels != source).mean() < 0.005


@pytest.mark.parametrize("specks", [1, 3000])
def test_specks_are_no_gaps(specks):
    source = np.zeros(WINDOW.shape, int)
    source.flat[np.random.default_rng(0).integers(0, source.size, specks)] = -1
    ((outline, _),), _ = drawn(source)
    assert outline.area == pytest.approx(shapely.box(*WINDOW.bounds_m).area)
