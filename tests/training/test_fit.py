import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError, MapgenError, StoppedError
from mapgen.labels.draw import Label
from mapgen.model.card import ModelCard
from mapgen.model.folder import load_model
from mapgen.model.heads import REQUIRED_HEADS
from mapgen.networks.device import pick_device
from mapgen.progress import Monitor
from mapgen.training.arrays import ArrayFolder, interleave
from mapgen.training.batches import BatchLoader
from mapgen.training.dataset import PatchDataset, Pool, Sample
from mapgen.training.fit import run_steps
from mapgen.training.targets import draw_targets
from mapgen.training.task import segmentation_loss
from tests.support.models import colour_model
from tests.support.scenes import paint, window_of
from tests.support.tasks import batch_of, tiny_task
from tests.support.village import HOUSES, in_metres

CPU = torch.device("cpu")
SETTINGS = TrainingSettings(crop_px=64)

FIT_WITHOUT_GIS = """
import sys
from functools import partial
from pathlib import Path

sys.modules.update(dict.fromkeys(["rasterio", "pyogrio", "pyproj", "shapely", "osmium"]))
from mapgen.model.folder import load_model
from mapgen.training.dataset import PatchDataset
from mapgen.training.fit import fit
from mapgen.training.task import SegmentationTask

folder = Path(sys.argv[1])
dataset, start = PatchDataset.load(folder / "moved/dataset.json"), load_model(folder / "start")
task = partial(SegmentationTask, learning_rate=0.01)
fit(dataset, start, task, steps=1, checkpoint=folder / "checkpoint").save(folder / "end")
"""


@pytest.fixture
def dataset(tmp_path):
    window, pixels, targets = window_of((128, 128)), tmp_path / "cache/pixels", tmp_path / "cache/targets"
    ArrayFolder(pixels).write(
        "a", np.dstack([*paint(window.shape, HOUSES), np.full(window.shape, 255, np.uint8)])
    )
    labels = [Label("building", in_metres(house)) for house in HOUSES]
    ArrayFolder(targets).write("a", interleave(draw_targets(labels, window, {"building": 1, "road": 1})))
    return PatchDataset(
        pixels=pixels, targets=targets, pools=[Pool(samples=[Sample(key="a", chance=1)], crops=2)]
    )


@pytest.fixture
def batches(dataset):
    return BatchLoader(dataset, ModelCard(), SETTINGS)


def fit(task, batches, path, strategy=None, steps=12, device=CPU):
    run_steps(
        task, batches, strategy or Strategy(), SETTINGS, device, phase="test", steps=steps, checkpoint=path
    )
    return task.networks.state_dict()


def test_a_moved_dataset_is_fitted_without_any_gis_library(dataset, tmp_path):
    dataset.save(tmp_path / "cache/dataset.json")
    shutil.move(tmp_path / "cache", tmp_path / "moved")
    start = load_model(colour_model(tmp_path / "start"))
    subprocess.run([sys.executable, "-c", FIT_WITHOUT_GIS, tmp_path], check=True)
    end = load_model(tmp_path / "end")
    assert end.card == start.card
    assert end.weights != start.weights


@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_training_learns_the_houses(batches, tmp_path, kind):
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    device = pick_device() if kind == "cuda" else CPU
    task = tiny_task(device)
    fit(task, batches, tmp_path / "checkpoint", steps=400, device=device)
    batch = batches.on_device(batches.crops([1]), device)
    found, wanted = task.networks["unet"](batch.pixels)[:, 0] > 0, batch.targets["building"][:, 0] > 0.5
    assert (found & wanted).sum() / (found | wanted).sum() > 0.8


def test_a_stopped_run_resumes_to_the_same_weights(batches, tmp_path):
    whole = fit(tiny_task(), batches, tmp_path / "whole")
    monitor = Monitor(lambda progress: progress.done == 5 and monitor.cancel())
    with monitor.watching(), pytest.raises(StoppedError, match="step 5 of 12"):
        fit(tiny_task(), batches, tmp_path / "parts")
    strategy = Strategy()
    resumed = fit(tiny_task(), batches, tmp_path / "parts", strategy)
    assert strategy.workers()[0].steps == 7
    torch.testing.assert_close(resumed, whole)


def test_a_damaged_checkpoint_is_named(batches, tmp_path):
    (tmp_path / "checkpoint").write_bytes(b"half a file")
    with pytest.raises(InputError, match=r"checkpoint .* is damaged"):
        fit(tiny_task(), batches, tmp_path / "checkpoint")


def test_divergence_is_an_error_and_is_not_saved(batches, tmp_path):
    task = tiny_task()
    task.networks["unet"][-1].bias.data[0] = torch.nan
    with pytest.raises(MapgenError, match="diverged"):
        fit(task, batches, tmp_path / "checkpoint", steps=2)
    assert not (tmp_path / "checkpoint").exists()


def test_unknown_ground_teaches_nothing():
    logits, weights = torch.zeros(1, 3, 4, 4, requires_grad=True), torch.ones(1, 1, 4, 4)
    weights[..., 2:] = 0
    outputs, batch = batch_of(None, logits, weights).targets, batch_of(None, torch.ones(1, 3, 4, 4), weights)
    segmentation_loss(outputs, batch, REQUIRED_HEADS).backward()
    assert (logits.grad[..., :2] < 0).all()
    assert (logits.grad[..., 2:] == 0).all()


def test_crops_can_be_placed_on_a_lone_building(dataset):
    window, shed = window_of((384, 384)), HOUSES[0]
    ArrayFolder(dataset.pixels).write("a", np.full((*window.shape, 4), 255, np.uint8))
    targets = draw_targets([Label("building", in_metres(shed))], window, {"building": 1, "road": 1})
    ArrayFolder(dataset.targets).write("a", interleave(targets))

    def share_with_building(**settings):
        loader = BatchLoader(dataset, ModelCard(), TrainingSettings(crop_px=64, **settings))
        return np.mean(
            [crop.targets["building"].any() for seed in range(30) for crop in loader.crops([seed])]
        )

    assert share_with_building(building_crop_share=0) < 0.2
    assert share_with_building(building_crop_share=1) > 0.95


def test_pasted_ground_changes_pixels_and_no_roof(dataset):
    dataset.pools[0].crops = 16
    plain, pasted = (
        BatchLoader(dataset, ModelCard(), SETTINGS.model_copy(update={"pasted_ground_share": share})).crops(
            [0]
        )
        for share in (0, 1)
    )
    changed = [(a.pixels != b.pixels).any(axis=2) for a, b in zip(plain, pasted, strict=True)]
    assert any(where.any() for where in changed)
    assert all(
        crop.targets["building"][where].max(initial=0) < 128
        for crop, where in zip(pasted, changed, strict=True)
    )
