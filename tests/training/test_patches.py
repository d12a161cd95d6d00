from collections import Counter

import numpy as np
import pytest

from mapgen.imagery.mosaic import open_mosaic
from mapgen.training.patches import choose_patches, held_out_mask, split_by_ground
from tests.support.rasters import WEST, window_at, write_raster

GREY = np.full((3, 700, 1000), 90, np.uint8)


@pytest.fixture
def two_years(tmp_path):
    write_raster(tmp_path / "town_2018.tif", GREY)
    write_raster(tmp_path / "town_2020.tif", GREY, west=WEST + 60)
    return open_mosaic([tmp_path])


def test_cores_tile_each_image_exactly_once(two_years):
    whole, covered = window_at(700, 1000), np.zeros((700, 1000), int)
    for patch in choose_patches(two_years, 0.6, max_patches=2000):
        if "2018" in patch.image.id:
            covered[patch.core.slices(whole)] += 1
            assert patch.window.intersection(whole) == patch.window
    assert (covered == 1).all()


def test_a_sample_is_spread_over_the_images(two_years):
    patches = choose_patches(two_years, 0.6, max_patches=7)
    assert sorted(Counter(patch.image.id for patch in patches).values()) == [3, 4]


def test_validation_ground_is_trained_on_in_no_image(two_years):
    patches = choose_patches(two_years, 0.6, max_patches=2000)
    patches = split_by_ground(patches, [True] * len(patches), 0.1)
    held = [patch for patch in patches if patch.validation]
    whole, trained = window_at(700, 1100), np.zeros((700, 1100), bool)
    for patch in patches:
        trained[patch.window.slices(whole)] |= ~held_out_mask(patch, held) & (not patch.validation)
    assert 0 < len(held) < len(patches) / 3
    assert not any(trained[patch.core.slices(whole)].any() for patch in held)
    assert trained.mean() > 0.6


def test_the_only_labelled_ground_is_not_held_out(two_years):
    patches = choose_patches(two_years, 0.6, max_patches=2000)
    split = split_by_ground(patches, [True] + [False] * (len(patches) - 1), 0.5)
    assert not any(patch.validation for patch in split)
