"""A frozen encoder's features of whole patches, computed once."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from mapgen.model.card import ModelCard
from mapgen.networks import dinov2
from mapgen.networks.device import fast_dtype
from mapgen.networks.tensors import normalise
from mapgen.store.files import fingerprint
from mapgen.training.arrays import ArrayFolder, Bytes
from mapgen.training.variants import content_key


class FeatureCache:
    def __init__(self, cache: Path, card: ModelCard, device: torch.device) -> None:
        name = fingerprint(dinov2.REVISION, dinov2.FEATURE_VERSION, card.mean, card.std)
        self.arrays = ArrayFolder(cache / f"features-{name}")
        self._card, self._device, self._dtype = card, device, fast_dtype(device, training=False)

    def features(self, pixels: Bytes) -> NDArray[np.float16]:
        """(H / 8, W / 8, C) features of (H, W, 4) pixels."""
        key = content_key(pixels)
        if not self.arrays.has(key):
            tensor = torch.tensor(pixels, device=self._device).permute(2, 0, 1)[None]
            with torch.inference_mode():
                features = self._encoder(
                    normalise(tensor[:, :3], tensor[:, 3] > 0, self._card).to(self._dtype)
                )
            self.arrays.write(key, features[0].permute(1, 2, 0).half().cpu().numpy())
        return self.arrays.read(key)

    @cached_property
    def _encoder(self) -> dinov2.Dinov2Encoder:
        return dinov2.Dinov2Encoder().to(self._device, self._dtype)
