"""Training the screen, which lets mapping skip empty ground."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.model.card import ModelCard
from mapgen.model.exports import SCREEN_BLOCK_PX
from mapgen.model.heads import BUILDING, ROAD
from mapgen.networks.onnx_graphs import screen_graph
from mapgen.networks.screen import ScreenNetwork
from mapgen.training.batches import Batch, BatchLoader
from mapgen.training.dataset import PatchDataset
from mapgen.training.fit import run_steps
from mapgen.training.optimiser import unet_optimisers
from mapgen.training.task import descend, place

_LEARNING_RATE = 0.02


class ScreenTask:
    def __init__(self, network: ScreenNetwork, device: torch.device) -> None:
        self.network: nn.Module = network
        self.networks = place(nn.ModuleDict({"screen": network}), device)
        self.optimisers = unet_optimisers(network, _LEARNING_RATE)

    def step(self, batch: Batch, strategy: Strategy) -> Tensor:
        def any_in_block(flags: Tensor) -> Tensor:
            return functional.max_pool2d(flags.float(), SCREEN_BLOCK_PX)

        known = [batch.weights[head.kind] > 0 for head in (BUILDING, ROAD)]
        roofs, roads = (batch.targets[head.name] > 0.4 for head in (BUILDING, ROAD))
        busy = any_in_block(roofs & known[0] | roads & known[1])
        unsure = any_in_block(batch.valid & ~(known[0] & known[1]))
        weight = torch.maximum(busy, 1 - unsure)
        loss = functional.binary_cross_entropy_with_logits(self.network(batch.pixels), busy, weight)
        descend(loss, self.optimisers, strategy)
        return loss.detach()


def train_screen(
    dataset: PatchDataset, card: ModelCard, settings: TrainingSettings, device: torch.device, checkpoint: Path
) -> bytes:
    """The graph of a new screen. It is so small that one worker trains it."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        network = ScreenNetwork()
    loader = BatchLoader(dataset.model_copy(update={"features": None}), card, settings)
    task, steps = ScreenTask(network, device), settings.screen_steps
    run_steps(task, loader, Strategy(), settings, device, phase="Screen", steps=steps, checkpoint=checkpoint)
    return screen_graph(network)
