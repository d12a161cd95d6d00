"""The probabilities above which a pixel counts."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from mapgen.vectorize.arrays import Bytes


class ThresholdsLike(Protocol):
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


def resolve_overlaps(prediction: Mapping[str, Bytes], thresholds: ThresholdsLike) -> dict[str, Bytes]:
    """A pixel that passes as a roof is either roof or road, whichever is more probable."""
    building, road = prediction["building"], prediction["road"]
    is_roof = above(building, thresholds.building).view(np.bool_)
    road_wins = is_roof & (road > building) & above(road, thresholds.road).view(np.bool_)
    return {**prediction, "building": building * ~road_wins, "road": road * (road_wins | ~is_roof)}
