"""Learning a few labels without forgetting the rest (Li and Hoiem, 2016, "Learning without Forgetting")."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mapgen.distributed.strategy import Strategy
from mapgen.model.card import ModelCard
from mapgen.model.folder import Model
from mapgen.networks.build import load_network
from mapgen.networks.tensors import activate, run_heads
from mapgen.training.batches import Batch
from mapgen.training.task import SegmentationTask, descend, mixed_precision, place, segmentation_loss

# A label of full weight counts this many times as much as the teacher. Roads have far more pixels.
_LABEL_WEIGHTS = {"building": 20.0, "road": 5.0}


class SelfDistillationTask(SegmentationTask):
    """The targets are the teacher's answers, mixed with the labels by their weight.

    The teacher is the model before any tuning. It sees the very crop that is trained on, so only the labels
    pull the weights away from it.
    """

    def __init__(
        self,
        network: nn.Module,
        card: ModelCard,
        device: torch.device,
        *,
        teacher: Model,
        learning_rate: float,
    ) -> None:
        super().__init__(network, card, device, learning_rate=learning_rate)
        self._teacher = load_network(teacher).eval().requires_grad_(False)
        place(nn.ModuleDict({"teacher": self._teacher}), device)

    def step(self, batch: Batch, strategy: Strategy) -> Tensor:
        # Batch norms keep their statistics. Those of a few chosen crops would change every answer.
        self.network.eval()
        with mixed_precision(self._device):
            taught, outputs = (
                run_heads(network, self._card, batch.pixels, batch.features)
                for network in (self._teacher, self.network)
            )
        weights = {kind: 1 + _LABEL_WEIGHTS[kind] * weight for kind, weight in batch.weights.items()}
        targets = {
            head.name: batch.targets[head.name].lerp(
                activate(head, taught[head.name]), 1 / weights[head.kind]
            )
            for head in self._card.heads
        }
        weights = {kind: weight * batch.valid for kind, weight in weights.items()}
        # Dice would sharpen the teacher's probabilities, and the thresholds would no longer fit.
        loss = segmentation_loss(
            outputs, replace(batch, targets=targets, weights=weights), self._card.heads, dice_weight=0
        )
        descend(loss, self.optimisers, strategy)
        return loss.detach()
