"""Batches of augmented crops, made ahead of the training step that needs them."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mapgen.config.training import TrainingSettings
from mapgen.model.card import ModelCard
from mapgen.model.heads import BUILDING, EDGE, orientation_matrix
from mapgen.networks.dinov2 import FEATURE_STRIDE_PX
from mapgen.networks.tensors import normalise
from mapgen.training.arrays import ArrayFolder, Bytes, as_channels, with_fields
from mapgen.training.augment import aligned_affine, random_affine, relight, warp
from mapgen.training.dataset import PatchDataset, Sample, weight_name
from mapgen.training.hints import crop_hints, forget_hints, no_hints
from mapgen.training.pasted_ground import paste_ground
from mapgen.training.variants import orient

_GPU_READERS = 8


@dataclass(frozen=True)
class Batch:
    """All (N, C, H, W). A weight of zero marks unknown ground, which is not the same as background."""

    pixels: Tensor
    valid: Tensor
    # By the name of their head, and by class.
    targets: dict[str, Tensor]
    weights: dict[str, Tensor]
    # Of a frozen encoder, at its own scale.
    features: Tensor | None = None
    # What the teacher's frozen encoder sees, at 1/16 scale. Zero is unknown.
    hints: Tensor | None = None


class Crop(NamedTuple):
    pixels: Bytes
    targets: NDArray[np.void]
    features: NDArray[np.float16] | None = None
    hints: NDArray[np.float32] | None = None


class BatchLoader:
    def __init__(self, dataset: PatchDataset, card: ModelCard, settings: TrainingSettings) -> None:
        self._dataset, self._card, self._settings = dataset, card, settings
        self._pixels, self._targets = ArrayFolder(dataset.pixels), ArrayFolder(dataset.targets)
        chances = [np.array([sample.chance for sample in pool.samples]) for pool in dataset.pools]
        self._chances = [values / values.sum() for values in chances]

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

    def crops(self, seed: Sequence[int]) -> list[Crop]:
        random = np.random.default_rng(seed)
        picks = [
            pool.samples[index]
            for pool, chances in zip(self._dataset.pools, self._chances, strict=True)
            for index in random.choice(len(chances), pool.crops, p=chances)
        ]
        crops = [(self._variant_crop if pick.variant_key else self._crop)(pick, random) for pick in picks]
        share = self._settings.pasted_ground_share
        for crop in crops:
            # Cached features would still show the ground as it was.
            if share and crop.features is None and random.random() < share:
                source = crops[random.integers(len(crops))]
                changed = paste_ground((crop.pixels, crop.targets), (source.pixels, source.targets), random)
                if crop.hints is not None:
                    forget_hints(crop.hints, changed)
        return crops

    def on_device(self, crops: Sequence[Crop], device: torch.device) -> Batch:
        def upload(arrays: Sequence[NDArray[Any]]) -> Tensor:
            tensor = torch.from_numpy(np.stack([np.atleast_3d(array) for array in arrays]))
            if device.type == "cuda":
                tensor = tensor.pin_memory()
            return tensor.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)

        def target(name: str, scale: float, offset: float = 0) -> Tensor:
            return (upload([crop.targets[name] for crop in crops]).contiguous() - offset) / scale

        pixels, heads = upload([crop.pixels for crop in crops]), self._card.heads
        valid = pixels[:, 3:] == 255
        features = [crop.features for crop in crops if crop.features is not None]
        hints = [crop.hints for crop in crops if crop.hints is not None]
        return Batch(
            normalise(pixels[:, :3], valid[:, 0], self._card),
            valid,
            {head.name: target(head.name, *head.byte_scale) for head in heads},
            {kind: target(weight_name(kind), 255) * valid for kind in {head.kind for head in heads}},
            upload(features).float() if features else None,
            upload(hints) if hints else None,
        )

    def _crop(self, sample: Sample, random: np.random.Generator) -> Crop:
        size, targets = self._settings.crop_px, self._targets.read(sample.key)
        share = self._settings.building_crop_share
        around = _building_pixel(targets, random) if share and random.random() < share else None
        if sample.around:
            around = np.array(sample.around)
        shape = targets.shape[0], targets.shape[1]
        if sample.as_mapped and around is not None:
            affine = aligned_affine(shape, size, self._card.stride_px, random, around=around)
        else:
            affine = random_affine(shape, size, self._settings.augmentation, random, around=around)
        pixels = self._relit(warp(self._pixels.read(sample.key), affine, size), random)
        cropped = with_fields(warp(as_channels(targets), affine, size), targets.dtype)
        return Crop(pixels, self._turned(cropped, affine[:, :2]), hints=self._hints(sample, affine))

    def _hints(self, sample: Sample, affine: NDArray[np.float64]) -> NDArray[np.float32] | None:
        if not self._dataset.features:
            return None
        if not sample.hint_key:
            return no_hints(self._settings.crop_px)
        features = ArrayFolder(self._dataset.features).read(sample.hint_key)
        return crop_hints(features, affine, self._settings.crop_px)

    def _variant_crop(self, sample: Sample, random: np.random.Generator) -> Crop:
        """Cached features cannot be turned or scaled, so the crop lies on their grid."""
        assert sample.variant_key
        assert self._dataset.features
        features = ArrayFolder(self._dataset.features).read(sample.variant_key)
        side = self._settings.crop_px // FEATURE_STRIDE_PX
        # Drawn from a wider range and clipped, so that the sides are seen nearly as often as the middle.
        slack = np.maximum(np.array(features.shape[:2]) - side, 0)
        lowest, highest = np.zeros_like(slack), slack
        if sample.around:
            lowest = highest = np.array(sample.around) // FEATURE_STRIDE_PX - side // 2
        corner = random.integers(lowest - side // 4, highest + side // 4, endpoint=True).clip(0, slack)

        def cut(array: NDArray[Any], scale: int) -> NDArray[Any]:
            (top, left), size = corner * scale, side * scale
            part = array[top : top + size, left : left + size]
            return np.pad(part, ((0, size - part.shape[0]), (0, size - part.shape[1]), (0, 0)))

        targets = self._targets.read(sample.key)
        cropped = cut(orient(as_channels(targets), sample.orientation), FEATURE_STRIDE_PX)
        to_patch = orientation_matrix(sample.orientation % 4, mirrored=sample.orientation >= 4)
        return Crop(
            self._relit(cut(self._pixels.read(sample.variant_key), FEATURE_STRIDE_PX), random),
            self._turned(with_fields(cropped, targets.dtype), to_patch),
            cut(features, 1),
        )

    def _relit(self, pixels: Bytes, random: np.random.Generator) -> Bytes:
        pixels[..., :3] = relight(pixels[..., :3], self._settings.augmentation, random)
        return pixels

    def _turned(self, targets: NDArray[np.void], to_patch: NDArray[np.float64]) -> NDArray[np.void]:
        """Turn the values of directions as their places were turned."""
        for head in self._card.heads:
            if head.rotation_order:
                matrix, zero = head.channel_matrix(np.linalg.inv(to_patch)), head.byte_scale[1]
                affine = np.column_stack([matrix, zero * (1 - matrix.sum(axis=1))])
                targets[head.name] = cv2.transform(np.ascontiguousarray(targets[head.name]), affine)
        return targets


def _building_pixel(targets: NDArray[np.void], random: np.random.Generator) -> NDArray[np.intp] | None:
    """A row and a column on an outline. By area, large roofs would crowd out sheds."""
    found = np.argwhere((targets[EDGE.name] > 127) & (targets[weight_name(BUILDING.kind)] > 0))
    return found[random.integers(len(found))] if len(found) else None
