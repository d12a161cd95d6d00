import numpy as np

from mapgen.training.augment import random_affine, relight, warp
from tests.support.rasters import scene

IMAGE = scene(96, 96).transpose(1, 2, 0)


def test_every_channel_gets_the_same_view():
    random, stacked = np.random.default_rng(0), np.dstack([IMAGE, IMAGE[..., 2], IMAGE[..., 0]])
    for _ in range(10):
        seen = warp(stacked, random_affine((96, 96), 64, 1.0, random), 64).astype(int)
        assert np.abs(seen[..., 0] - seen[..., 4]).max() <= 1
        assert seen.mean() > 60


def test_without_strength_views_are_the_eight_exact_ones_and_light_is_kept():
    random = np.random.default_rng(0)
    views = [random_affine((96, 96), 64, 0.0, random) for _ in range(100)]
    assert len({tuple(view[:, :2].round().astype(int).ravel()) for view in views}) == 8
    assert all(np.allclose(view, view.round()) for view in views)
    assert (relight(IMAGE, 0.0, random) == IMAGE).all()


def test_light_changes_and_the_picture_stays():
    random = np.random.default_rng(0)
    lit = [relight(IMAGE, 1.0, random) for _ in range(30)]
    assert np.std([image.mean() for image in lit]) > 10
    assert min(np.corrcoef(image.ravel(), IMAGE.ravel())[0, 1] for image in lit) > 0.5
