"""What `fit` asks of a task, and the task of segmentation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from mapgen.distributed.strategy import Strategy
from mapgen.model.card import ModelCard
from mapgen.model.heads import BUILDING, EDGE, Head
from mapgen.networks.device import fast_dtype
from mapgen.networks.dinov2 import Dinov2Encoder
from mapgen.networks.tensors import run_heads
from mapgen.networks.unet import LeanUNet
from mapgen.training.batches import Batch
from mapgen.training.hints import HintRegressor
from mapgen.training.optimiser import unet_optimisers

_DIRECTION_LOSS_WEIGHT = 0.15


class Task(Protocol):
    networks: nn.ModuleDict
    optimisers: list[Optimizer]
    # The one of `networks` that is the model's.
    network: nn.Module

    def step(self, batch: Batch, strategy: Strategy) -> Tensor:
        """Learn from one batch, and return the loss."""


# Builds a task around a model's network, on a device.
TaskFactory = Callable[[nn.Module, ModelCard, torch.device], Task]


class SegmentationTask:
    def __init__(
        self,
        network: nn.Module,
        card: ModelCard,
        device: torch.device,
        *,
        learning_rate: float,
        hint_weight: float = 0,
    ) -> None:
        self.network, self._card, self._device = network, card, device
        self._hint_weight = hint_weight
        self.networks = nn.ModuleDict({"unet": network})
        if hint_weight:
            assert isinstance(network, LeanUNet)
            self.networks["hints"] = HintRegressor(network)
        self.optimisers = unet_optimisers(place(self.networks, device), learning_rate)
        self._encoder = _adapting_encoder(network, device)

    def step(self, batch: Batch, strategy: Strategy) -> Tensor:
        with mixed_precision(self._device):
            features = self._encoder(batch.pixels) if self._encoder else batch.features
            outputs = run_heads(self.network, self._card, batch.pixels, features)
        loss = segmentation_loss(outputs, batch, self._card.heads)
        if self._hint_weight:
            loss = loss + self._hint_weight * self.networks["hints"](batch.hints)
        descend(loss, self.optimisers, strategy)
        return loss.detach()


def _adapting_encoder(network: nn.Module, device: torch.device) -> Dinov2Encoder | None:
    """If the network's updates are being trained. Its own weights stay out of checkpoints and exchanges."""
    updates = network.encoder_updates if isinstance(network, LeanUNet) else None
    if updates is None or not any(weight.requires_grad for weight in updates.parameters()):
        return None
    encoder = Dinov2Encoder().to(device, fast_dtype(device, training=True))
    updates.attach_to(encoder)
    return encoder


def place(networks: nn.ModuleDict, device: torch.device) -> nn.ModuleDict:
    networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return networks


def mixed_precision(device: torch.device) -> torch.autocast:
    enabled = fast_dtype(device, training=True) == torch.bfloat16
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled=enabled)


def segmentation_loss(
    outputs: Mapping[str, Tensor], batch: Batch, heads: Sequence[Head], *, dice_weight: float = 1.0
) -> Tensor:
    """Cross-entropy and Dice for probabilities and squared error for directions, over known ground only."""
    masks, directions = [], []
    for head in heads:
        output, target, weight = outputs[head.name], batch.targets[head.name], batch.weights[head.kind]
        if head.activation == "sigmoid":
            probability = output.sigmoid() * weight
            dice = (2 * (probability * target).sum() + 1) / (probability.sum() + (target * weight).sum() + 1)
            entropy = functional.binary_cross_entropy_with_logits(output, target, weight)
            masks.append(entropy + dice_weight * (1 - dice))
        else:
            # Walls have a direction only on and beside roofs. The mean of several is a short vector.
            weight = weight * torch.maximum(batch.targets[BUILDING.name], batch.targets[EDGE.name])
            directions.append(((output - target).square() * weight).sum() / (weight.sum() + 1))
    return torch.stack(masks).mean() + _DIRECTION_LOSS_WEIGHT * sum(directions)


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
