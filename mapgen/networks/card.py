"""Everything that is needed to use a model's weights."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from mapgen.config.base import Settings

FORMAT_VERSION = 1

# The order of a network's output channels.
BUILDING, EDGE, ROAD = range(3)


class Thresholds(Settings):
    building: float = Field(0.5, gt=0, le=1)
    edge: float = Field(0.5, gt=0, le=1)
    road: float = Field(0.5, gt=0, le=1)


class ModelCard(Settings):
    format_version: int = FORMAT_VERSION
    bands: tuple[Literal["red"], Literal["green"], Literal["blue"]] = ("red", "green", "blue")
    resolution_m: PositiveFloat = 0.6
    thresholds: Thresholds = Thresholds()
    # Windows lie on a lattice of this size, and the network sees the halo around each.
    window_px: PositiveInt = 512
    halo_px: int = 32
    stride_px: PositiveInt = 16
