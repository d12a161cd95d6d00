"""The probabilities above which a pixel counts."""

from typing import Protocol

import numpy as np

from mapgen.vectorize.arrays import Bytes


class Thresholds(Protocol):
    """As a model's card gives them."""

    @property
    def building(self) -> float: ...

    @property
    def edge(self) -> float: ...

    @property
    def road(self) -> float: ...

    @property
    def usual_building(self) -> float: ...


def above(probability: Bytes, threshold: float) -> Bytes:
    """A mask of ones and zeros, as OpenCV takes it."""
    return (probability > int(threshold * 255)).view(np.uint8)
