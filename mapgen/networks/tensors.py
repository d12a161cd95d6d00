"""What goes into a network and what comes out, by name."""

import torch
from torch import Tensor, nn

from mapgen.model.card import ModelCard
from mapgen.model.heads import Head, channel_slices


def normalise(rgb: Tensor, valid: Tensor, card: ModelCard) -> Tensor:
    """A network's input from (N, 3, H, W) bytes. Blank ground is zero, like a convolution's padding."""
    mean, std = (torch.tensor(values, device=rgb.device).view(3, 1, 1) for values in (card.mean, card.std))
    pixels = rgb.float().sub_(mean).div_(std).mul_(valid[:, None])
    return pixels.contiguous(memory_format=torch.channels_last)


def run_heads(
    network: nn.Module, card: ModelCard, pixels: Tensor, features: Tensor | None = None
) -> dict[str, Tensor]:
    """Each head's float32 output before its activation. `features` are those of a frozen encoder."""
    outputs = (network(pixels) if features is None else network(pixels, features)).float()
    names, sizes = channel_slices(card.heads), [head.channels for head in card.heads]
    return dict(zip(names, outputs.split(sizes, 1), strict=True))


def activate(head: Head, output: Tensor) -> Tensor:
    return output.sigmoid() if head.activation == "sigmoid" else output.clamp(-1, 1)
