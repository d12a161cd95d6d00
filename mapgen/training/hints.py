"""Feature distillation: the student also predicts what its teacher's frozen encoder sees.

These are the hints of FitNets (Romero et al., 2015). Labels say that a boat is no building. Hints say that it
is a boat, which carries over to marinas that training never saw.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from mapgen.networks.dinov2 import FEATURE_CHANNELS, FEATURE_STRIDE_PX
from mapgen.networks.unet import LeanUNet

# That of the student's deepest features.
HINT_STRIDE_PX = 16
_MAX_DEVIATIONS = 4.0


def crop_hints(
    features: NDArray[np.float16], affine: NDArray[np.float64], crop_px: int
) -> NDArray[np.float32]:
    """A patch's (H / 8, W / 8, C) features at the middle of each cell of a crop. Outside it they are zero."""
    middles = np.arange(0, crop_px, HINT_STRIDE_PX) + (HINT_STRIDE_PX - 1) / 2
    in_patch = np.dstack(np.meshgrid(middles, middles)) @ affine[:, :2].T + affine[:, 2]
    place = (in_patch[..., ::-1] + 0.5) / FEATURE_STRIDE_PX - 0.5
    last = np.array(features.shape[:2]) - 1
    first, share = np.floor(place).astype(np.intp), (place % 1).astype(np.float32)
    hints = np.zeros((*place.shape[:2], features.shape[2]), np.float32)
    for step in np.ndindex(2, 2):
        rows, cols = np.moveaxis((first + step).clip(0, last), 2, 0)
        hints += features[rows, cols] * np.where(step, share, 1 - share).prod(axis=2, keepdims=True)
    return np.asarray(hints * ((place >= 0) & (place <= last)).all(axis=2, keepdims=True), np.float32)


def no_hints(crop_px: int) -> NDArray[np.float32]:
    return np.zeros((crop_px // HINT_STRIDE_PX, crop_px // HINT_STRIDE_PX, FEATURE_CHANNELS), np.float32)


def forget_hints(hints: NDArray[np.float32], changed: NDArray[np.bool_]) -> None:
    """Make the cells unknown in which any of a crop's pixels has changed since the encoder saw it."""
    hints[changed.reshape(len(hints), HINT_STRIDE_PX, -1, HINT_STRIDE_PX).any(axis=(1, 3))] = 0


class HintRegressor(nn.Module):
    """Reads the deepest stage and the context of the network's last pass. It is no part of the model."""

    def __init__(self, network: LeanUNet) -> None:
        super().__init__()
        self._seen: dict[nn.Module, Tensor] = {}
        for layer in (network.stages[2], network.context):
            layer.register_forward_hook(lambda layer, _, output: self._seen.update({layer: output}))
        self.linear = nn.Linear(network.deepest_width, FEATURE_CHANNELS)
        self.statistics = nn.BatchNorm1d(FEATURE_CHANNELS, affine=False, momentum=None)
        # From zero, its first guesses send no noise into a trained network.
        for values in self.linear.parameters():
            nn.init.zeros_(values)

    def forward(self, hints: Tensor) -> Tensor:
        """The share of the (N, C, H, W) hints' variance that the network does not explain."""
        wanted = hints.permute(0, 2, 3, 1)
        known = wanted.any(dim=3)
        if known.sum() < 2:
            return 0 * self.linear.weight.sum() + 0 * self.linear.bias.sum()
        seen = torch.cat(list(self._seen.values()), 1).permute(0, 2, 3, 1)[known].float()
        return functional.mse_loss(self.linear(seen), self._standardised(wanted[known]))

    def _standardised(self, hints: Tensor) -> Tensor:
        """By all batches so far. A few of a transformer's channels would otherwise drown out the rest."""
        self.statistics(hints)
        scaled = functional.batch_norm(hints, self.statistics.running_mean, self.statistics.running_var)
        return scaled.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
