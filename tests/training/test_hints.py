from dataclasses import replace

import numpy as np
import pytest
import torch

from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError
from mapgen.model.card import ModelCard
from mapgen.networks.build import build_network
from mapgen.networks.dinov2 import FEATURE_CHANNELS
from mapgen.training.augment import random_affine, warp
from mapgen.training.hints import crop_hints
from mapgen.training.start import starting_models
from mapgen.training.task import SegmentationTask
from tests.support.tasks import batch_of


@pytest.mark.parametrize("seed", range(6))
def test_hints_lie_on_the_same_ground_as_the_crop(seed):
    places = np.dstack(np.mgrid[:240, :208]).astype(np.uint8)
    features = places.reshape(30, 8, 26, 8, 2).mean(axis=(1, 3)).astype(np.float16)
    affine = random_affine((240, 208), 160, 1.0, np.random.default_rng(seed))
    hints = crop_hints(features, affine, 160)
    middles = warp(places, affine, 160).reshape(10, 16, 10, 16, 2)[:, 7:9, :, 7:9].mean(axis=(1, 3))
    known = hints.any(axis=2)
    assert known.mean() > 0.7
    assert np.abs(hints - middles)[known].max() < 1


def test_hints_alone_teach_the_encoder():
    torch.manual_seed(0)
    network, pixels = build_network(ModelCard()), torch.randn(2, 3, 64, 64)
    task = SegmentationTask(network, ModelCard(), torch.device("cpu"), learning_rate=0.02, hint_weight=1)
    hints = torch.randn(2, FEATURE_CHANNELS, 4, 4)
    hints[1] = 0
    batch = replace(batch_of(pixels, torch.zeros_like(pixels), torch.zeros(2, 1, 64, 64)), hints=hints)
    before = network.stages[0][0].conv1.weight.clone()
    losses = [float(task.step(batch, Strategy())) for _ in range(8)]
    assert losses[-1] < 0.7 * losses[0]
    assert not torch.allclose(before, network.stages[0][0].conv1.weight, atol=1e-4)
    assert float(task.step(replace(batch, hints=0 * hints), Strategy())) == 0


@pytest.mark.parametrize("models", [{}, {"teacher": "large", "init": "large"}])
def test_hints_need_a_frozen_encoder_in_the_teacher_alone(models):
    with pytest.raises(InputError, match="feature_distillation"):
        starting_models(TrainingSettings(feature_distillation=1, **models))
