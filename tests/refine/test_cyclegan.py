import copy

import pytest
import torch

from mapgen.distributed.strategy import Strategy
from mapgen.model.card import ModelCard
from mapgen.refine import cyclegan
from tests.support.tasks import batch_of, tiny_network

UNPAIRED_TERMS = ("_ADVERSARIAL", "_IMAGE_CYCLE", "_MAP_CYCLE")


def untrusted_batch():
    maps = torch.zeros(3, 3, 32, 32)
    maps[:, 0, 8:20, 4:24] = 1
    return batch_of(maps * 3 - 1, maps, torch.zeros(3, 1, 32, 32))


def new_task():
    return cyclegan.CycleGanTask(
        tiny_network(), ModelCard(), torch.device("cpu"), learning_rate=0.05, real_maps=1
    )


def test_all_four_networks_learn_without_one_trusted_label():
    task = new_task()
    before = copy.deepcopy(task.networks)
    losses = [float(task.step(untrusted_batch(), Strategy())) for _ in range(25)]
    assert losses[-1] < 0.8 * losses[0]
    for name in ("to_map", "to_image", "map_critic", "image_critic"):
        assert not torch.equal(next(task.networks[name].parameters()), next(before[name].parameters()))


def gradient_of_the_unet():
    # Weight decay moves weights without any gradient, so moved weights would prove nothing.
    task = new_task()
    task.step(untrusted_batch(), Strategy())
    return sum(float(weight.grad.abs().sum()) for weight in task.network.parameters())


@pytest.mark.parametrize("term", UNPAIRED_TERMS)
def test_each_unpaired_term_teaches_the_unet_and_nothing_else_does(term, monkeypatch):
    for other in set(UNPAIRED_TERMS) - {term}:
        monkeypatch.setattr(cyclegan, other, 0)
    assert gradient_of_the_unet() > 0
    monkeypatch.setattr(cyclegan, term, 0)
    assert gradient_of_the_unet() == 0
