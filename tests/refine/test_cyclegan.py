import copy

import torch

from mapgen.distributed.strategy import Strategy
from mapgen.refine.cyclegan import CycleGanTask
from mapgen.training.batches import Batch
from tests.support.tasks import tiny_network


def batch_of(weight):
    maps = torch.zeros(3, 3, 32, 32)
    maps[:, 0, 8:20, 4:24] = 1
    return Batch(
        maps * 3 - 1, torch.ones(3, 1, 32, 32, dtype=torch.bool), maps, torch.full_like(maps, weight)
    )


def test_all_four_networks_learn_without_one_trusted_label_and_the_unet_is_left_alone():
    unet = tiny_network()
    task = CycleGanTask(unet, torch.device("cpu"), learning_rate=0.05, real_maps=1)
    before = copy.deepcopy(task.networks)
    losses = [float(task.step(batch_of(0.0), Strategy())) for _ in range(25)]
    assert losses[-1] < 0.8 * losses[0]
    for name in ("to_map", "to_image", "map_critic", "image_critic"):
        assert not torch.equal(next(task.networks[name].parameters()), next(before[name].parameters()))
    torch.testing.assert_close(unet.state_dict(), tiny_network().state_dict())
