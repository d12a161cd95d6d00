"""Muon for the convolutions, AdamW for the rest.

Muon (Jordan et al., 2024) makes each step's singular values equal, and learns roads in far fewer steps.
torch's own takes matrices only and computes in bfloat16, which many processors emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mapgen.networks.device import fast_dtype

_MOMENTUM = 0.9
# A polynomial that drives singular values towards 1 when it is applied a few times.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_ITERATIONS = 4
_ADAM_RATE_RATIO = 0.12
# First and last layers have few inputs or outputs, and their scale matters.
_MIN_CHANNELS = 16


class Muon(torch.optim.Optimizer):
    """Keeps each weight's norm, so that the learning rate is the share of the weight that a step changes."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                    # Remembered, because averaging the weights of several workers shrinks them.
                    self.state[weight]["norm"] = weight.norm()
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                # Channels last, as the weights are stored, so that flattening copies nothing.
                ahead = weight.grad.lerp(momentum, _MOMENTUM).movedim(1, -1)
                direction = _orthogonalise(ahead.reshape(len(weight), -1)).reshape(ahead.shape).movedim(-1, 1)
                # Only a floor. A late exchange also removes differences of norm between workers, and
                # removing them twice, from both sides, makes them swing ever wider.
                norm = torch.maximum(self.state[weight]["norm"], weight.norm())
                weight.sub_(direction * (group["lr"] * norm / (direction.norm() + 1e-12)))
                weight.mul_(norm / (weight.norm() + 1e-12))


def _orthogonalise(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    if fast_dtype(matrix.device, training=True) == torch.bfloat16:
        # The shortcut below is unstable in bfloat16, where the plain iteration is faster still.
        half = matrix.bfloat16()
        for _ in range(_ITERATIONS):
            half = _polynomial(half @ half.T) @ half
        return half.to(matrix.dtype)
    # Iterating on the small square Gram matrix touches the wide one only twice.
    gram = matrix @ matrix.T
    total: Tensor | None = None
    for remaining in reversed(range(_ITERATIONS)):
        factor = _polynomial(gram)
        total = factor if total is None else factor @ total
        if remaining:
            gram = factor @ gram @ factor
    return matrix if total is None else total @ matrix


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
    factor.diagonal().add_(_LINEAR)
    return factor


def unet_optimisers(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    def is_inner_convolution(weight: Tensor) -> bool:
        return weight.ndim == 4 and min(weight.shape[:2]) >= _MIN_CHANNELS

    weights = [weight for weight in network.parameters() if weight.requires_grad]
    inner = [weight for weight in weights if is_inner_convolution(weight)]
    rest = [weight for weight in weights if not is_inner_convolution(weight)]
    return [Muon(inner, learning_rate), torch.optim.AdamW(rest, learning_rate * _ADAM_RATE_RATIO)]
