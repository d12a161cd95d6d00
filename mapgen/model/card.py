"""Everything that is needed to use a model's weights."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mapgen.config.architecture import Architecture
from mapgen.config.base import Settings
from mapgen.config.mapping import ThresholdSettings
from mapgen.model.heads import DIRECTION, REQUIRED_HEADS, Head

FORMAT_VERSION = 2


class Thresholds(Settings):
    """A threshold of 1 is never passed: the model has not learned that class."""

    building: float = Field(0.5, gt=0, le=1)
    edge: float = Field(0.5, gt=0, le=1)
    road: float = Field(0.5, gt=0, le=1)
    # The median probability on labelled roofs. Gaps in the training labels lower it.
    usual_building: float = Field(1.0, gt=0, le=1)


class ModelCard(Settings):
    format_version: int = FORMAT_VERSION
    architecture: Architecture = Architecture()
    # In the order of the network's output channels.
    heads: tuple[Head, ...] = REQUIRED_HEADS
    bands: tuple[Literal["red"], Literal["green"], Literal["blue"]] = ("red", "green", "blue")
    resolution_m: PositiveFloat = 0.6
    # The network sees (value - mean) / std, for values from 0 to 255.
    mean: tuple[float, float, float] = (123.7, 116.3, 103.5)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (58.4, 57.1, 57.4)
    thresholds: Thresholds = Thresholds()
    # Windows lie on a lattice of this size, and the network sees the halo around each.
    window_px: PositiveInt = 768
    halo_px: NonNegativeInt = 32

    @property
    def stride_px(self) -> int:
        return self.architecture.stride_px

    def with_thresholds(self, given: ThresholdSettings) -> Self:
        thresholds = self.thresholds.model_copy(update=given.model_dump(exclude_none=True))
        return self.model_copy(update={"thresholds": thresholds})

    @model_validator(mode="after")
    def _windows_fit_the_stride(self) -> Self:
        if self.window_px % self.stride_px or self.halo_px % self.stride_px:
            raise ValueError(f"window_px and halo_px must be multiples of {self.stride_px}")
        return self

    @model_validator(mode="after")
    def _heads_are_usable(self) -> Self:
        if len({head.name for head in self.heads}) < len(self.heads):
            raise ValueError("two heads have the same name")
        if not set(REQUIRED_HEADS) <= set(self.heads):
            raise ValueError("heads must include building, edge and road, each one sigmoid channel")
        if any(head.name == DIRECTION.name and head != DIRECTION for head in self.heads):
            raise ValueError("the direction head must be two linear channels of rotation_order 4")
        return self
