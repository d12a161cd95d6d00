"""Batches of augmented crops, made ahead of the training step that needs them."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

from mapgen.config.training import TrainingSettings
from mapgen.networks.card import ModelCard
from mapgen.networks.predictor import normalise
from mapgen.training.augment import Bytes, crop, random_view, relight
from mapgen.training.patches import Patch, PatchArrays

# A patch's targets are the network's three channels, then a weight for buildings and one for roads.
BUILDING_WEIGHT, ROAD_WEIGHT = 3, 4
TARGET_CHANNELS = 5

_GPU_READERS = 8


@dataclass(frozen=True)
class Batch:
    """All (N, C, H, W). A weight of zero marks unknown ground, which is not the same as background."""

    pixels: Tensor
    valid: Tensor
    targets: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Pool:
    """Patches that supply some of the crops of each batch."""

    patches: Sequence[Patch]
    chances: Sequence[float]
    crops: int


@dataclass(frozen=True)
class Batches:
    pools: Sequence[Pool]
    pixels: PatchArrays
    targets: PatchArrays
    card: ModelCard
    settings: TrainingSettings

    def stream(self, seed: Sequence[int], first: int, device: torch.device) -> Generator[Batch]:
        """Each batch depends on the seed and its number alone, so a resumed run sees the same ones."""
        readers = 1 if device.type == "cpu" else _GPU_READERS
        numbers = count(first)
        with ThreadPoolExecutor(readers) as executor:
            ahead = deque(executor.submit(self.crops, [*seed, next(numbers)]) for _ in range(readers))
            while True:
                crops = ahead.popleft().result()
                ahead.append(executor.submit(self.crops, [*seed, next(numbers)]))
                yield self.on_device(crops, device)

    def crops(self, seed: Sequence[int]) -> Bytes:
        random = np.random.default_rng(seed)
        picks = [
            pool.patches[index]
            for pool in self.pools
            for index in random.choice(
                len(pool.patches), pool.crops, p=np.divide(pool.chances, sum(pool.chances))
            )
        ]
        return np.stack([self._crop(patch, random) for patch in picks])

    def on_device(self, crops: Bytes, device: torch.device) -> Batch:
        tensor = torch.from_numpy(crops)
        if device.type == "cuda":
            tensor = tensor.pin_memory()
        tensor = tensor.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)
        valid = tensor[:, 3] == 255
        labels = tensor[:, 4:].contiguous() / 255
        weights = labels[:, [BUILDING_WEIGHT, BUILDING_WEIGHT, ROAD_WEIGHT]] * valid[:, None]
        return Batch(normalise(tensor[:, :3], valid, self.card), valid[:, None], labels[:, :3], weights)

    def _crop(self, patch: Patch, random: np.random.Generator) -> Bytes:
        size, strength = self.settings.crop_px, self.settings.augmentation
        view = random_view(patch.window.shape, size, strength, random)
        pixels = crop(self.pixels.read(patch), view, size)
        pixels[..., :3] = relight(pixels[..., :3], strength, random)
        return np.dstack([pixels, crop(self.targets.read(patch), view, size)])
