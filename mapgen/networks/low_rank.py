"""Low-rank updates (LoRA; Hu et al., 2021), which adapt a published encoder without shipping its weights."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

_RANK = 16
_SCALE = 2.0


class LowRankUpdate(nn.Module):
    """What is added to a linear layer. It starts at zero, so a trained network keeps its answers."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(inputs, _RANK, bias=False), nn.Linear(_RANK, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def add_to_output(self, _layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return torch.add(output, self.up(self.down(inputs[0])), alpha=_SCALE)

    def matrix(self) -> Tensor:
        return _SCALE * (self.up.weight @ self.down.weight).detach()


class LowRankUpdates(nn.Module):
    """For an encoder's linear layers, which are given by name, with their inputs and outputs."""

    def __init__(self, layers: Mapping[str, tuple[int, int]]) -> None:
        super().__init__()
        self._layers = list(layers)
        for name, sizes in layers.items():
            self.add_module(name.replace(".", "_"), LowRankUpdate(*sizes))

    def attach_to(self, encoder: nn.Module) -> None:
        """For training. The updates run beside their layers, whose own gradients are never computed."""
        for name, update in self._by_layer():
            encoder.get_submodule(name).register_forward_hook(update.add_to_output)

    def merge_into(self, encoder: nn.Module) -> None:
        """For mapping, where they then cost nothing."""
        for name, update in self._by_layer():
            encoder.get_parameter(f"{name}.weight").data += update.matrix()

    def _by_layer(self) -> Iterator[tuple[str, LowRankUpdate]]:
        for name, update in zip(self._layers, self.children(), strict=True):
            assert isinstance(update, LowRankUpdate)
            yield name, update
