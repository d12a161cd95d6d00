import numpy as np
import pytest
import torch

from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError, MapgenError, StoppedError
from mapgen.labels.draw import Shape
from mapgen.networks.card import ModelCard
from mapgen.networks.device import pick_device
from mapgen.progress import Monitor
from mapgen.refine.targets import plain_targets
from mapgen.training.batches import Batches, Pool
from mapgen.training.loop import train
from mapgen.training.patches import Patch, PatchArrays
from mapgen.training.task import segmentation_loss
from tests.support.scenes import paint, window_of
from tests.support.tasks import tiny_task
from tests.support.village import HOUSES, in_metres

CPU = torch.device("cpu")


@pytest.fixture
def batches(tmp_path):
    window = window_of((128, 128))
    patch, pixels, targets = (
        Patch(None, 0, window, window),
        PatchArrays(tmp_path / "p"),
        PatchArrays(tmp_path / "t"),
    )
    pixels.write(patch, np.dstack([*paint(window.shape, HOUSES), np.full(window.shape, 255, np.uint8)]))
    shapes = [Shape("building", in_metres(house)) for house in HOUSES]
    targets.write(patch, plain_targets(shapes, window, {"building": 1, "road": 1}))
    return Batches([Pool([patch], [1], 2)], pixels, targets, ModelCard(), TrainingSettings(crop_px=64))


def fit(task, batches, path, strategy=None, steps=12):
    train(task, batches, strategy or Strategy(), phase="test", steps=steps, checkpoint=path)
    return task.networks.state_dict()


@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_training_learns_the_houses(batches, tmp_path, kind):
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    device = pick_device() if kind == "cuda" else CPU
    task = tiny_task(device)
    fit(task, batches, tmp_path / "checkpoint", steps=400)
    batch = batches.on_device(batches.crops([1]), device)
    found, wanted = task.networks["unet"](batch.pixels)[:, 0] > 0, batch.targets[:, 0] > 0.5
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
    logits, weights = torch.zeros(1, 3, 4, 4, requires_grad=True), torch.ones(1, 3, 4, 4)
    weights[..., 2:] = 0
    segmentation_loss(logits, torch.ones(1, 3, 4, 4), weights).backward()
    assert (logits.grad[..., :2] < 0).all()
    assert (logits.grad[..., 2:] == 0).all()
