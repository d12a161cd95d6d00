"""Running a model as fast as the hardware allows."""

import copy
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mapgen.config.mapping import Quality
from mapgen.networks.card import ModelCard
from mapgen.networks.device import fast_dtype, pick_device
from mapgen.networks.model import Model
from mapgen.store.files import fingerprint

GPU_BATCH = 8


def normalise(rgb: Tensor, valid: Tensor, card: ModelCard) -> Tensor:
    """A network's input from (N, 3, H, W) bytes. Blank ground is zero, like a convolution's padding."""
    mean, std = (torch.tensor(values, device=rgb.device).view(3, 1, 1) for values in (card.mean, card.std))
    pixels = rgb.float().sub_(mean).div_(std).mul_(valid[:, None])
    return pixels.contiguous(memory_format=torch.channels_last)


class Predictor:
    """A frozen copy of a model, which any number of threads may call at once."""

    def __init__(
        self,
        model: Model,
        *,
        quality: Quality = "fast",
        device: str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.card = model.card
        self.quality = quality
        self.device = torch.device(device) if device else pick_device()
        self.dtype = dtype or fast_dtype(self.device, training=False)
        self.batch_size = 1 if self.device.type == "cpu" else GPU_BATCH
        self.fingerprint = fingerprint(model.fingerprint(), quality)
        self._network = copy.deepcopy(model.network).eval().requires_grad_(False)
        _fold_batch_norms(self._network)
        self._network.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> NDArray[np.uint8]:
        """Probabilities as (N, 3, H, W) bytes, zero on blank ground. H and W are multiples of the stride."""
        mask = self._upload(valid)
        pixels = normalise(self._upload(rgb), mask, self.card).to(self.dtype)
        if self.quality == "fast":
            probabilities = self._probabilities(pixels)
        else:
            views = [(turns, mirrored) for turns in range(4) for mirrored in (False, True)]
            probabilities = torch.stack([self._seen_from(pixels, *view) for view in views]).mean(0)
        levels = probabilities.mul_(255).round_().to(torch.uint8).mul_(mask[:, None])
        return np.asarray(levels.contiguous().cpu().numpy(), np.uint8)

    def _upload(self, array: NDArray[np.uint8] | NDArray[np.bool_]) -> Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def _probabilities(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self._network(pixels.contiguous(memory_format=torch.channels_last))
        return logits.float().sigmoid_()

    def _seen_from(self, pixels: Tensor, turns: int, mirrored: bool) -> Tensor:
        axes = [3] if mirrored else []
        seen = self._probabilities(pixels.rot90(turns, (2, 3)).flip(axes))
        return seen.flip(axes).rot90(-turns, (2, 3))


def _fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution before it, where the order of layers is certain."""
    for module in list(network.modules()):
        if not isinstance(module, nn.Sequential) and type(module).__name__ not in (
            "BasicBlock",
            "Bottleneck",
        ):
            continue
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
