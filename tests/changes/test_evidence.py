"""Alignment and evidence, on pixels alone."""

import numpy as np
import pytest
import shapely
from scipy.ndimage import gaussian_filter

from mapgen.changes.alignment import find_shifts
from mapgen.changes.candidates import Candidate
from mapgen.changes.evidence import examine
from mapgen.changes.verdict import building_log_odds
from mapgen.changes.views import View, ViewPair
from mapgen.imagery.mosaic import Pixels
from mapgen.model.card import Thresholds
from tests.support import scenes
from tests.support.rasters import scene


def pixels_of(rgb):
    shape = rgb.shape[1:]
    return Pixels(scenes.window_of(shape), rgb, np.ones(shape, bool), np.zeros(shape, np.int32))


def in_other_light(rgb):
    return (30 + 180 * (gaussian_filter(rgb, (0, 0.8, 0.8)) / 255) ** 1.6).astype(np.uint8)


def test_each_part_of_a_view_gets_its_own_shift():
    rgb = scene(200, 600)
    other = np.concatenate([np.roll(rgb, (3, -8), (1, 2))[..., :300], np.roll(rgb, -6, 1)[..., 300:]], axis=2)
    shifts = find_shifts(pixels_of(rgb), pixels_of(in_other_light(other)))
    assert shifts[100, 100].tolist() == [-8, 3]
    assert shifts[100, 500].tolist() == [0, -6]


def test_flat_ground_is_not_moved():
    flat = pixels_of(np.full((3, 64, 64), 90, np.uint8))
    assert not find_shifts(flat, flat).any()


@pytest.mark.parametrize(("is_there", "is_change"), [(True, False), (False, True)])
def test_a_roof_that_the_model_misses_is_no_change_if_the_pixels_show_it(is_there, is_change):
    house, ground = shapely.box(30, 30, 44, 41), scene(128, 128)
    roofed = np.where(scenes.burn([house], (128, 128)), scene(128, 128, seed=1) // 4 + 190, ground)
    nothing = dict.fromkeys(("building", "road"), np.zeros((128, 128), np.uint8))
    other = in_other_light(roofed if is_there else ground)
    pair = ViewPair(View(pixels_of(roofed), nothing), View(pixels_of(other), nothing))
    outline = shapely.transform(house, lambda xy: xy * (1, -1) + (scenes.WEST, scenes.NORTH))
    evidence = examine(pair, Candidate.of("building", outline, outline, pair.window), 0.98, 0.0)
    assert (building_log_odds(evidence, house.area, Thresholds()) > 0) == is_change
