"""A frozen encoder's features of whole patches, computed once."""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from mapgen.model.folder import Model
from mapgen.networks import dinov2
from mapgen.networks.build import load_encoder
from mapgen.networks.device import fast_dtype
from mapgen.networks.tensors import normalise
from mapgen.store.files import fingerprint
from mapgen.training.arrays import ArrayFolder, Bytes
from mapgen.training.variants import content_key


class FeatureCache:
    def __init__(self, cache: Path, model: Model, device: torch.device) -> None:
        card = model.card
        name = fingerprint(dinov2.REVISION, dinov2.FEATURE_VERSION, card.mean, card.std, *_adaptation(model))
        self.arrays = ArrayFolder(cache / f"features-{name}")
        self._model, self._device, self._dtype = model, device, fast_dtype(device, training=False)

    def features(self, pixels: Bytes) -> NDArray[np.float16]:
        """(H / 8, W / 8, C) features of (H, W, 4) pixels."""
        key = content_key(pixels)
        if not self.arrays.has(key):
            tensor = torch.tensor(pixels, device=self._device).permute(2, 0, 1)[None]
            with torch.inference_mode():
                features = self._encoder(
                    normalise(tensor[:, :3], tensor[:, 3] > 0, self._model.card).to(self._dtype)
                )
            self.arrays.write(key, features[0].permute(1, 2, 0).half().cpu().numpy())
        return self.arrays.read(key)

    @cached_property
    def _encoder(self) -> dinov2.Dinov2Encoder:
        return load_encoder(self._model).to(self._device, self._dtype)


def _adaptation(model: Model) -> list[str]:
    """Digests of the low-rank updates. Untrained ones leave the published encoder's features as they are."""
    weights = safetensors.torch.load(model.weights)
    updates = {name: weights[name] for name in sorted(weights) if name.startswith("encoder_updates.")}
    if not any(values.any() for name, values in updates.items() if ".up." in name):
        return []
    return [hashlib.sha256(values.numpy().tobytes()).hexdigest() for values in updates.values()]
