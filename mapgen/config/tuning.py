"""The search for a network within a budget of mapping time."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from mapgen.config.architecture import Depth, Dilations, ExtraDepth, Width
from mapgen.config.base import Settings

MAX_NETWORKS = 200_000

_SOME = Field(min_length=1)


class SearchSpace(Settings):
    """The choices on each axis, from small to large. The defaults hold the default model's shape."""

    # The encoder's channels at 1/4 scale, and at 1/8 and 1/16 scale. Together they are its `widths`.
    first_width: Annotated[tuple[Width, ...], _SOME] = (24, 32, 48, 64, 96)
    deep_widths: Annotated[tuple[tuple[Width, Width], ...], _SOME] = (
        (48, 96),
        (64, 128),
        (96, 192),
        (128, 256),
        (192, 384),
    )
    # The rest are keys of the architecture.
    blocks: Annotated[tuple[tuple[Depth, Depth, Depth], ...], _SOME] = (
        (1, 1, 1),
        (1, 1, 2),
        (1, 2, 2),
        (2, 2, 4),
    )
    dilations: Annotated[tuple[Dilations, ...], _SOME] = ((2,), (2, 3), (2, 3, 4), (2, 3, 4, 5))
    decoder_widths: Annotated[tuple[tuple[Width, Width, Width], ...], _SOME] = (
        (32, 24, 16),
        (48, 32, 16),
        (64, 32, 32),
        (96, 48, 32),
        (128, 64, 48),
    )
    decoder_blocks: Annotated[tuple[tuple[ExtraDepth, ExtraDepth], ...], _SOME] = (
        (0, 0),
        (1, 0),
        (1, 1),
        (2, 1),
        (3, 2),
    )

    @model_validator(mode="after")
    def _is_searchable(self) -> Self:
        for name, choices in self:
            if len(set(choices)) < len(choices):
                raise ValueError(f"`{name}` lists a choice twice. Remove one")
        if math.prod(len(choices) for _, choices in self) > MAX_NETWORKS:
            raise ValueError(f"The choices combine to over {MAX_NETWORKS:,} networks. List fewer")
        return self


class TuningSettings(Settings):
    trials: int = Field(16, ge=1, le=500)
    # A network's time for a pixel, as a share of the default model's.
    max_cost: PositiveFloat = 1.0
    # `random` is the baseline that the spline has to beat.
    method: Literal["spline", "random"] = "spline"
    space: SearchSpace = SearchSpace()

    # The proxy that trials run on: their steps, the most patches of each subset, and other imagery.
    steps: PositiveInt = 300
    max_patches: PositiveInt = 300
    imagery: tuple[str, ...] = ()

    # Trials run side by side in this many local processes, or on a Dask cluster.
    workers: PositiveInt | None = None
    scheduler: str | None = None
