"""How networks are built and trained, and how labels are repaired."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from mapgen.config.architecture import Architecture
from mapgen.config.base import Settings

StrategyName = Literal[
    "allreduce", "horovod", "adpsgd", "ring", "random-ring", "delay-by-one", "hierarchical"
]

FRESH_STARTS = ("imagenet", "random")


class TrainingSettings(Settings):
    rounds: int = Field(2, ge=0, le=50)
    steps: PositiveInt = 2400
    seed: NonNegativeInt = 0
    # "imagenet", "random" or a model folder. None is the shipped model.
    init: str | None = None
    strategy: StrategyName | None = None
    workers: PositiveInt | None = None

    # For a fresh start. A model folder brings its own.
    architecture: Architecture = Architecture()
    resolution_m: float = Field(0.6, ge=0.05, le=5)

    batch_size: int = Field(8, ge=2, le=1024)
    crop_px: int = Field(128, ge=64, le=320, multiple_of=32)
    # The share by which a step changes each convolution's weights.
    learning_rate: float = Field(0.02, gt=0, le=0.2)
    # 0 turns and mirrors only. 1 adds all the haze, colour cast, blur, shadow and scale that we know of.
    augmentation: float = Field(0.4, ge=0, le=1)
    # A model learns a band along each centreline. Wider, carriageways merge; narrower, alleys are missed.
    min_road_width_m: float = Field(5.5, gt=0, le=60)
    max_road_width_m: float = Field(7, gt=0, le=60)
    validation_share: float = Field(0.1, gt=0, le=0.5)
    # Bounds the cache on disk, at about 3.5 MB a patch with two rounds. A larger area is sampled evenly.
    max_patches: PositiveInt = 2000
    checkpoint_every_s: PositiveFloat = 60


class RefineSettings(Settings):
    max_shift_m: float = Field(5, ge=0, le=20)
    # Confidences are relative to the model's usual confidence on labelled ground.
    add_confidence: float = Field(0.8, gt=0, le=1)
    set_aside_confidence: float = Field(0.08, ge=0, lt=1)
    cyclegan: bool = True
    cyclegan_step_share: float = Field(0.1, gt=0, le=0.5)
