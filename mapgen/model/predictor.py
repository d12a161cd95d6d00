"""What a backend makes of a model: bytes in, named arrays out."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from mapgen.model.card import ModelCard

# Bytes by the name of their head: (..., H, W) for a head of one channel, else (..., C, H, W).
Prediction = dict[str, NDArray[np.uint8]]


class Predictor(Protocol):
    """Any number of threads may call it at once."""

    card: ModelCard
    # Such as cpu or cuda, and float32 or bfloat16.
    device_type: str
    precision: str
    batch_size: int
    # Of all that its answers depend on: the model, the backend, the precision and the quality.
    fingerprint: str

    def __call__(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> Prediction:
        """From (N, 3, H, W) and (N, H, W), whose sides are multiples of the card's stride.

        Every head's value is zero on blank ground.
        """
