"""A model's prediction on a whole patch."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from mapgen.geo import KINDS, Kind, Window
from mapgen.inference.backends.pytorch import TorchPredictor
from mapgen.model.folder import Model
from mapgen.model.heads import orientation_matrix
from mapgen.model.predictor import Prediction
from mapgen.training.arrays import Bytes, pad_to_stride
from mapgen.training.features import FeatureCache


@dataclass(frozen=True)
class PatchPrediction:
    window: Window
    valid: NDArray[np.bool_]
    heads: Prediction
    # The model's median probability on labelled pixels. Gaps in its training labels lower it.
    usual: dict[Kind, float]

    def confidence(self, kind: Kind) -> NDArray[np.float32]:
        """The probability of a class, divided by the model's usual one on labelled pixels."""
        scaled = self.heads[kind] * np.float32(1 / (255 * self.usual[kind]))
        return np.asarray(np.minimum(scaled, 1), np.float32)

    def mean_confidence(
        self, kind: Kind, where: tuple[NDArray[np.intp], NDArray[np.intp]]
    ) -> tuple[float, int]:
        """On some rows and columns, with the number of them that are valid."""
        values = self.heads[kind][where][self.valid[where]]
        mean = float(values.mean()) if len(values) else 0.0
        return min(1.0, mean / (255 * self.usual[kind])), len(values)

    def averaged(self, other: "PatchPrediction") -> "PatchPrediction":
        heads = {
            name: ((values.astype(np.uint16) + other.heads.get(name, values)) // 2).astype(np.uint8)
            for name, values in self.heads.items()
        }
        usual = {kind: (value + other.usual[kind]) / 2 for kind, value in self.usual.items()}
        return replace(self, heads=heads, usual=usual)


class PatchPredictor:
    """A frozen encoder's features come from the cache, and are added to it."""

    def __init__(
        self, model: Model, device: torch.device, cache: Path, *, usual: dict[Kind, float] | None = None
    ) -> None:
        self._predictor = TorchPredictor(model, device=str(device))
        self._features = FeatureCache(cache, model, device) if model.card.architecture.foundation else None
        self._usual = usual or dict.fromkeys(KINDS, 1.0)

    def predict_patch(self, pixels: Bytes, window: Window, *, turned: bool = False) -> PatchPrediction:
        """From (H, W, 4) pixels. `turned` shows them after a quarter turn, which gives other errors."""
        shown = np.rot90(pixels, turned)
        height, width, _ = shown.shape
        padded = pad_to_stride(shown, self._predictor.card.stride_px)
        features = self._features.features(padded).transpose(2, 0, 1)[None] if self._features else None
        planes = padded.transpose(2, 0, 1)[None]
        found = self._predictor(planes[:, :3], planes[:, 3] > 0, features=features)
        heads = {}
        for head in self._predictor.card.heads:
            values = np.rot90(found[head.name][0, ..., :height, :width], -turned, (-2, -1))
            if turned and head.rotation_order:
                matrix, zero = head.channel_matrix(orientation_matrix(1, mirrored=False)), head.byte_scale[1]
                values = np.rint(np.tensordot(matrix, values - zero, 1) + zero)
            heads[head.name] = np.ascontiguousarray(values, np.uint8)
        return PatchPrediction(window, pixels[..., 3] > 0, heads, self._usual)
