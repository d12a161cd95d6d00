"""A wall's direction must stay true through every turn, mirror and scale that training applies."""

import numpy as np
import pytest
import shapely
import torch
from shapely import affinity

from mapgen.config.training import TrainingSettings
from mapgen.labels.draw import Label, draw_wall_directions
from mapgen.model.card import ModelCard
from mapgen.training.arrays import ArrayFolder, interleave
from mapgen.training.batches import BatchLoader
from mapgen.training.dataset import PatchDataset, Pool, Sample
from mapgen.training.targets import DRAWN_HEADS, draw_targets
from mapgen.training.task import segmentation_loss
from mapgen.training.variants import orient
from tests.support.scenes import window_of
from tests.support.village import in_metres

WINDOW = window_of((96, 96))
BARN = Label("building", in_metres(affinity.rotate(shapely.box(19, 25, 39, 32), 17)))


def long_axis(mask):
    """exp(4it) of the direction in which a mask is longest."""
    rows, cols = np.nonzero(mask)
    points = cols + 1j * rows
    return np.exp(2j * np.angle(((points - points.mean()) ** 2).sum()))


def batch_from(tmp_path, sample):
    targets = draw_targets([BARN], WINDOW, {"building": 1, "road": 1}, DRAWN_HEADS)
    ArrayFolder(tmp_path / "targets").write("barn", interleave(targets))
    pixels = np.dstack([targets["building"]] * 3 + [np.full(WINDOW.shape, 255, np.uint8)])
    ArrayFolder(tmp_path / "pixels").write("barn", pixels)
    ArrayFolder(tmp_path / "pixels").write("variant", orient(pixels, sample.orientation))
    ArrayFolder(tmp_path / "features").write("variant", np.zeros((12, 12, 1), np.float16))
    folders = {name: tmp_path / name for name in ("pixels", "targets", "features")}
    dataset = PatchDataset(**folders, pools=[Pool(samples=[sample], crops=1 if sample.variant_key else 24)])
    loader = BatchLoader(dataset, ModelCard(heads=DRAWN_HEADS), TrainingSettings(crop_px=96, augmentation=1))
    return loader.on_device(loader.crops([0]), torch.device("cpu"))


def assert_directions_follow_the_roofs(batch):
    crops = zip(
        batch.targets["building"][:, 0].numpy() > 0.5, batch.targets["direction"].numpy(), strict=True
    )
    # A roof that the crop cuts has another long axis.
    whole = [(roof, field) for roof, field in crops if roof[1:-1, 1:-1].sum() == roof.sum()]
    assert 2 * len(whole) > len(batch.pixels)
    for roof, (cos, sin) in whole:
        assert abs((cos + 1j * sin)[roof].mean() - long_axis(roof)) < 0.1


def test_directions_turn_with_augmented_crops(tmp_path):
    assert_directions_follow_the_roofs(batch_from(tmp_path, Sample(key="barn", chance=1)))


@pytest.mark.parametrize("orientation", range(8))
def test_directions_turn_with_cached_variants(tmp_path, orientation):
    batch = batch_from(tmp_path, Sample(key="barn", chance=1, variant_key="variant", orientation=orientation))
    assert_directions_follow_the_roofs(batch)
    assert np.corrcoef(batch.pixels[0, 0].ravel(), batch.targets["building"].ravel())[0, 1] > 0.8


def test_a_slanted_wall_has_its_own_direction_and_a_rounded_corner_has_not():
    outline = shapely.Polygon([(6, 6), (48, 6), (48, 24), (36, 36), (21, 36), (18, 35.6), (6, 36)])
    cos, sin = draw_wall_directions([Label("building", in_metres(outline))], WINDOW)
    assert (cos[49, 69], sin[49, 69]) == pytest.approx((-1, 0), abs=0.01)
    assert (cos[58, 32], sin[58, 32]) == pytest.approx((1, 0), abs=0.03)


def test_directions_are_taught_on_and_beside_roofs_alone(tmp_path):
    batch = batch_from(tmp_path, Sample(key="barn", chance=1))
    outputs = {name: torch.zeros_like(target, requires_grad=True) for name, target in batch.targets.items()}
    segmentation_loss(outputs, batch, DRAWN_HEADS).backward()
    taught = outputs["direction"].grad.abs().sum(1, keepdim=True) > 0
    assert taught[batch.targets["building"] > 0.5].all()
    assert not taught[batch.targets["building"] + batch.targets["edge"] == 0].any()
