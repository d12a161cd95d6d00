"""The tensors of several networks, read and written as one float32 vector."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn


class FlatTensors:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors
        self.size = sum(tensor.numel() for tensor in tensors)
        self.device = tensors[0].device if tensors else torch.device("cpu")

    def _pairs(self, vector: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        parts = vector.to(self.device).split([tensor.numel() for tensor in self._tensors])
        for tensor, part in zip(self._tensors, parts, strict=True):
            yield tensor.detach(), part.view(tensor.shape)

    def read(self) -> Tensor:
        vector = torch.empty(self.size, device=self.device)
        for tensor, part in self._pairs(vector):
            part.copy_(tensor)
        return vector

    def write(self, vector: Tensor) -> None:
        for tensor, part in self._pairs(vector):
            tensor.copy_(part if tensor.is_floating_point() else part.round())

    def add(self, vector: Tensor) -> None:
        for tensor, part in self._pairs(vector):
            tensor.add_(part)


class Weights:
    """Only parameters are exchanged between steps.

    Training does not read batch-norm statistics, and a late difference could make a variance negative,
    so those are averaged when the phase ends.
    """

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        together = nn.ModuleList(networks)  # lists a shared tensor once
        self.parameters = FlatTensors(list(together.parameters()))
        self.state = FlatTensors([*together.parameters(), *together.buffers()])

    def distance(self, state: Tensor, consensus: Tensor) -> float:
        """Between the parameters in two state vectors, relative to those of the consensus."""
        own, agreed = (vector[: self.parameters.size].cpu() for vector in (state, consensus))
        return float((own - agreed).norm() / agreed.norm().clamp_min(1e-12))
