"""What the training loop asks of a task, and the U-Net's answer."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from mapgen.distributed.strategy import Strategy
from mapgen.networks.device import fast_dtype
from mapgen.training.batches import Batch
from mapgen.training.optimiser import unet_optimisers


class Task(Protocol):
    networks: nn.ModuleDict
    optimisers: list[Optimizer]
    device: torch.device

    def step(self, batch: Batch, strategy: Strategy) -> Tensor:
        """Learn from one batch, and return the loss."""


class UNetTask:
    def __init__(self, network: nn.Module, device: torch.device, *, learning_rate: float) -> None:
        self.device = device
        self.networks = place(nn.ModuleDict({"unet": network}), device)
        self.optimisers = unet_optimisers(network, learning_rate)

    def step(self, batch: Batch, strategy: Strategy) -> Tensor:
        with mixed_precision(self.device):
            logits = self.networks["unet"](batch.pixels)
        loss = segmentation_loss(logits.float(), batch.targets, batch.weights)
        descend(loss, self.optimisers, strategy)
        return loss.detach()


def place(networks: nn.ModuleDict, device: torch.device) -> nn.ModuleDict:
    networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return networks


def mixed_precision(device: torch.device) -> torch.autocast:
    enabled = fast_dtype(device, training=True) == torch.bfloat16
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled=enabled)


def segmentation_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy and Dice, over known ground only."""

    def total(values: Tensor) -> Tensor:
        return (values * weights).sum((0, 2, 3))

    probabilities = logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights)
    dice = (2 * total(probabilities * targets) + 1) / (total(probabilities + targets) + 1)
    return entropy + (1 - dice).mean()


def descend(loss: Tensor, optimisers: Sequence[Optimizer], strategy: Strategy) -> None:
    """One step down the loss, for the optimisers' own parameters alone."""
    parameters = list(_parameters_of(optimisers))
    for optimiser in optimisers:
        optimiser.zero_grad()
    loss.backward(inputs=parameters)
    strategy.reduce_gradients(parameters)
    for optimiser in optimisers:
        optimiser.step()


def _parameters_of(optimisers: Iterable[Optimizer]) -> Iterable[nn.Parameter]:
    return (
        weight for optimiser in optimisers for group in optimiser.param_groups for weight in group["params"]
    )
