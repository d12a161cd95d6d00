"""Running a model with torch, as fast as the hardware allows."""

import threading
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mapgen.config.mapping import Quality
from mapgen.model.folder import Model
from mapgen.model.heads import Head, orientation_matrix
from mapgen.model.predictor import Prediction
from mapgen.networks.build import load_encoder, load_network
from mapgen.networks.device import fast_dtype, pick_device
from mapgen.networks.tensors import activate, normalise, run_heads
from mapgen.store.files import fingerprint

GPU_BATCH = 8

# Threads would each hold a batch's memory on the GPU, and MPS is not safe for several at all.
_gpu_lock = threading.Lock()


class TorchPredictor:
    def __init__(
        self,
        model: Model,
        *,
        quality: Quality = "fast",
        device: str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.card = model.card
        self._quality = quality
        self._device = pick_device(device)
        self._dtype = dtype or fast_dtype(self._device, training=False)
        self.device_type = self._device.type
        self.precision = str(self._dtype).removeprefix("torch.")
        self.batch_size = 1 if self.device_type == "cpu" else GPU_BATCH
        self.fingerprint = fingerprint(model.fingerprint(), "torch", self.precision, quality)
        self._network = load_network(model).requires_grad_(False)
        _fold_batch_norms(self._network)
        self._encoder = load_encoder(model) if self.card.architecture.foundation else None
        with self._hold_device():  # the service opens a new model while the last one maps
            self._network.to(self._device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
            if self._encoder is not None:
                self._encoder.to(self._device, self._dtype)

    def _hold_device(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.device_type == "cpu" else _gpu_lock

    @torch.inference_mode()
    def __call__(
        self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], *, features: NDArray[np.float16] | None = None
    ) -> Prediction:
        """`features` are the frozen encoder's, if the caller has them already."""
        with self._hold_device():
            return self._predict(rgb, valid, features)

    def _predict(
        self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], features: NDArray[np.float16] | None
    ) -> Prediction:
        mask = self._upload(valid)
        pixels = normalise(self._upload(rgb), mask, self.card).to(self._dtype)
        if self._quality == "fast":
            values = self._values(
                pixels, None if features is None else self._upload(features).to(self._dtype)
            )
        else:
            views = [
                self._from_view(pixels, turns, mirrored) for turns in range(4) for mirrored in (False, True)
            ]
            values = {name: torch.stack([view[name] for view in views]).mean(0) for name in views[0]}
        return {head.name: _to_bytes(head, values[head.name].mul_(mask[:, None])) for head in self.card.heads}

    def _upload(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self.device_type == "cuda":
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)

    def _values(self, pixels: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        if self._encoder is not None and features is None:
            features = self._encoder(pixels)
        outputs = run_heads(self._network, self.card, pixels, features)
        return {head.name: activate(head, outputs[head.name]) for head in self.card.heads}

    def _from_view(self, pixels: Tensor, turns: int, mirrored: bool) -> dict[str, Tensor]:
        """The answer for the image turned and mirrored, put back the right way up."""
        axes = [3] if mirrored else []
        values = self._values(pixels.rot90(turns, (2, 3)).flip(axes))
        back = orientation_matrix(turns, mirrored=mirrored)
        for head in self.card.heads:
            placed = values[head.name].flip(axes).rot90(-turns, (2, 3))
            values[head.name] = torch.einsum(
                "oc,nchw->nohw", placed.new_tensor(head.channel_matrix(back)), placed
            )
        return values


def dtype_of(precision: str | None) -> torch.dtype | None:
    return torch.float32 if precision == "float32" else None


def choose_device(name: str | None, index: int) -> str:
    return str(pick_device(name, index=index))


def set_threads(count: int) -> int:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    return before


def _to_bytes(head: Head, values: Tensor) -> NDArray[np.uint8]:
    scale, offset = head.byte_scale
    levels = values.mul_(scale).add_(offset).round_().to(torch.uint8).squeeze(1)
    return np.asarray(levels.contiguous().cpu().numpy(), np.uint8)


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
