"""The CycleGAN, which learns what a complete map looks like and needs no label under the image."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from mapgen.distributed.strategy import Strategy
from mapgen.model.card import ModelCard
from mapgen.model.heads import REQUIRED_HEADS
from mapgen.networks.tensors import run_heads
from mapgen.networks.translation import ImageGenerator, patch_discriminator
from mapgen.store.files import atomic
from mapgen.training.batches import Batch
from mapgen.training.optimiser import unet_optimisers
from mapgen.training.task import descend, mixed_precision, place, segmentation_loss

_ADVERSARIAL, _IMAGE_CYCLE, _MAP_CYCLE, _PAIRED_IMAGE = 0.03, 0.1, 0.1, 2.0
# How much more a building or road pixel counts in the cycle losses than the ground around it.
_FEATURE_WEIGHT = 4.0
# Labels are crisp and predictions are soft. Noise keeps the map discriminator from judging by that alone.
_MAP_NOISE = 0.2
# The image-to-map generator starts from a trained U-Net, and must not be shaken out of it.
_TO_MAP_RATE_SHARE = 0.35
_ADAM_RATE, _ADAM_BETAS = 2e-3, (0.5, 0.99)


class CycleGanTask:
    """A batch ends with `real_maps` crops of well-mapped ground. The crops before them come from anywhere."""

    def __init__(
        self, unet: nn.Module, card: ModelCard, device: torch.device, *, learning_rate: float, real_maps: int
    ) -> None:
        self.network, self._card, self._device = unet, card, device
        self._real_maps = real_maps
        networks = {
            "to_map": unet,
            "to_image": ImageGenerator(),
            "map_critic": patch_discriminator(),
            "image_critic": patch_discriminator(),
        }
        self.networks = place(nn.ModuleDict(networks), device)
        self._generators = [
            *unet_optimisers(networks["to_map"], learning_rate * _TO_MAP_RATE_SHARE),
            self._adam("to_image"),
        ]
        self._critics = [self._adam("map_critic", "image_critic")]
        self.optimisers = [*self._generators, *self._critics]

    def step(self, batch: Batch, strategy: Strategy) -> Tensor:
        real_maps, their_images, their_valid = (
            part[-self._real_maps :] for part in (_as_map(batch.targets), batch.pixels, batch.valid)
        )
        outputs = self._to_map(batch.pixels)
        maps = _as_map(outputs).sigmoid() * batch.valid
        painted = self._run("to_image", real_maps) * their_valid
        # Painted images must not leave their mark on the batch-norm statistics that real ones will meet.
        self.networks["to_map"].eval()
        maps_again = _as_map(self._to_map(painted))
        self.networks["to_map"].train()

        image_error = (self._run("to_image", maps) - batch.pixels).abs() * batch.valid
        map_error = functional.binary_cross_entropy_with_logits(maps_again, real_maps, reduction="none")
        loss = (
            # Without paired terms on trusted ground, one generator settles on a map of something else,
            # and the other paints whatever noise makes the first draw the map again.
            segmentation_loss(outputs, batch, self._card.heads)
            + _PAIRED_IMAGE * (painted - their_images).abs().mean()
            + _IMAGE_CYCLE * _feature_weighted_mean(image_error, maps.detach())
            + _MAP_CYCLE * _feature_weighted_mean(map_error, real_maps)
            + _ADVERSARIAL
            * (self._critic_error("map_critic", maps, 1) + self._critic_error("image_critic", painted, 1))
        )
        descend(loss, self._generators, strategy)

        critic_loss = (
            self._critic_error("map_critic", real_maps, 1)
            + self._critic_error("map_critic", maps.detach(), 0)
            + self._critic_error("image_critic", batch.pixels, 1)
            + self._critic_error("image_critic", painted.detach(), 0)
        )
        descend(critic_loss, self._critics, strategy)
        return loss.detach()

    @torch.no_grad()
    def save_translations(self, batch: Batch, path: Path) -> None:
        """Both cycles on a few crops, as pictures for the report."""

        def picture(values: Tensor) -> NDArray[np.uint8]:
            return values.clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()

        def photo(pixels: Tensor) -> NDArray[np.uint8]:
            mean, std = (
                pixels.new_tensor(values).view(3, 1, 1) for values in (self._card.mean, self._card.std)
            )
            return picture((pixels * std + mean) * batch.valid)

        def chart(maps: Tensor) -> NDArray[np.uint8]:
            building, edge, road = maps.unbind(1)
            return picture(255 * torch.stack([building, edge / 3, road], 1))

        maps, labels = _as_map(self._to_map(batch.pixels)).sigmoid() * batch.valid, _as_map(batch.targets)
        with atomic(path) as draft:
            np.savez_compressed(
                draft,
                image=photo(batch.pixels),
                map_from_image=chart(maps),
                image_again=photo(self._run("to_image", maps)),
                label_map=chart(labels),
                image_from_map=photo(self._run("to_image", labels)),
            )

    def _adam(self, *names: str) -> Optimizer:
        weights = [weight for name in names for weight in self.networks[name].parameters()]
        return torch.optim.Adam(weights, _ADAM_RATE, _ADAM_BETAS)

    def _to_map(self, pixels: Tensor) -> dict[str, Tensor]:
        with mixed_precision(self._device):
            return run_heads(self.network, self._card, pixels.contiguous(memory_format=torch.channels_last))

    def _run(self, name: str, values: Tensor) -> Tensor:
        with mixed_precision(self._device):
            result: Tensor = self.networks[name](values.contiguous(memory_format=torch.channels_last))
        return result.float()

    def _critic_error(self, critic: str, pictures: Tensor, wanted: float) -> Tensor:
        """The least-squares distance of a discriminator's scores from the wanted one."""
        if critic == "map_critic":
            pictures = pictures + _MAP_NOISE * torch.randn_like(pictures)
        return (self._run(critic, pictures) - wanted).square().mean()


def _as_map(heads: Mapping[str, Tensor]) -> Tensor:
    """The three channels that the image generator and the map discriminator take."""
    return torch.cat([heads[head.name] for head in REQUIRED_HEADS], 1)


def _feature_weighted_mean(error: Tensor, maps: Tensor) -> Tensor:
    weights = 1 + (_FEATURE_WEIGHT - 1) * maps.amax(1, keepdim=True)
    return (error * weights).mean() / weights.mean()
