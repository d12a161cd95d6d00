"""How networks are built and trained, and how labels are repaired."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from mapgen.config.architecture import Architecture
from mapgen.config.base import Settings
from mapgen.config.device import DeviceName

StrategyName = Literal[
    "allreduce", "horovod", "adpsgd", "ring", "random-ring", "delay-by-one", "hierarchical"
]

FRESH_STARTS = ("imagenet", "random")
# The shipped models besides the default one. Their names go wherever a model folder does.
SHIPPED_MODELS = ("small", "large")

# `partial` labels have gaps and offsets, as OSM's do, and are repaired. `complete` ones are taken as they
# are, and all other ground is background. `unknown` ground teaches nothing, unless a teacher labels it.
Completeness = Literal["partial", "complete", "unknown"]


class Subset(Settings):
    """Images of one kind of ground, which are sampled and validated apart from the others."""

    # Files, folders or globs, from among the job's imagery.
    imagery: tuple[str, ...] = ()
    buildings: Completeness = "partial"
    roads: Completeness = "partial"
    # Crops are shared out among the subsets in proportion to this.
    weight: PositiveFloat = 1
    # None is training.max_patches.
    max_patches: PositiveInt | None = None
    # A model on a frozen encoder trains on this many patches as they are, and on this many that are turned,
    # relit or blurred. Each takes the encoder about a CPU-second, and 2 MB. With complete labels, feature
    # distillation has hints on this many patches.
    encoded_patches: NonNegativeInt = 300
    encoded_variants: NonNegativeInt = 100

    def completeness(self, kind: Literal["building", "road"]) -> Completeness:
        return self.buildings if kind == "building" else self.roads


class TrainingSettings(Settings):
    rounds: int = Field(2, ge=0, le=50)
    steps: PositiveInt = 2400
    seed: NonNegativeInt = 0
    # "imagenet", "random", a shipped model or a model folder. None is the default model.
    init: str | None = None
    strategy: StrategyName | None = None
    workers: PositiveInt | None = None
    # None is the fastest that works.
    device: DeviceName | None = None

    # For a fresh start. A model brings its own, and is reshaped in the keys that the recipe sets.
    architecture: Architecture = Architecture()
    wall_directions: bool = True
    # The context around each window when the model maps.
    halo_px: int = Field(32, ge=0, le=256, multiple_of=16)
    # For a fresh start only.
    resolution_m: float = Field(0.6, ge=0.05, le=5)

    # By name. An image belongs to the first that lists it, and the others form one more.
    subsets: dict[str, Subset] = Field(default_factory=dict)
    # Polygons that override the labels: of unknown ground, and of background for one class.
    ignore: tuple[Path, ...] = ()
    no_buildings: tuple[Path, ...] = ()
    no_roads: tuple[Path, ...] = ()

    # The folder of a reviewed map. Its decisions are learned in place of labels.
    review: Path | None = None

    # A shipped model or a model folder. It corrects the labels in every round, and labels unknown ground.
    teacher: str | None = None
    # The share of the teacher's probabilities in the targets on partly labelled ground.
    # With 0, the teacher only corrects.
    distillation: float = Field(0.6, ge=0, le=1)
    # The weight of a loss for predicting the features of the teacher's frozen encoder.
    feature_distillation: float = Field(0.0, ge=0, le=10)
    # Train the low-rank updates of `architecture.adapted_blocks`. The encoder then runs at every step.
    adapt_encoder: bool = False
    # More imagery, for the teacher to label, and its weight among the subsets.
    unlabelled: tuple[str, ...] = ()
    unlabelled_weight: PositiveFloat = 0.3
    # Where labels are complete or a teacher's, draw patches more often that the starting model gets wrong.
    hard_example_mining: bool = False
    # The share of crops that are placed on a building, if their patch has one.
    building_crop_share: float = Field(0.4, ge=0, le=1)
    # The share of crops into which a piece of bare ground from another crop is pasted, as background.
    pasted_ground_share: float = Field(0.0, ge=0, le=1)

    # Steps for a new screen, which lets mapping skip empty ground. With 0, the starting model's is kept.
    screen_steps: NonNegativeInt = 0
    # Without `screen_steps`, take the default model's screen in place of the starting model's.
    default_screen: bool = False

    batch_size: int = Field(8, ge=2, le=1024)
    crop_px: int = Field(128, ge=64, le=320, multiple_of=32)
    # The share by which a step changes each convolution's weights.
    learning_rate: float = Field(0.02, gt=0, le=0.2)
    # 0 only turns and mirrors. 1 is the most haze, darkness, colour cast, blur, shadow and change of scale.
    augmentation: float = Field(0.4, ge=0, le=1)
    # A model learns a band along each centreline. Wider, carriageways merge; narrower, alleys are missed.
    min_road_width_m: float = Field(5.5, gt=0, le=60)
    max_road_width_m: float = Field(7, gt=0, le=60)
    validation_share: float = Field(0.1, gt=0, le=0.5)
    # Bounds the cache on disk, at about 3.5 MB a patch with two rounds. A larger area is sampled evenly.
    max_patches: PositiveInt = 2000
    # Keeps patches, targets and features for other runs. Without it they are deleted after training.
    cache: Path | None = None
    checkpoint_every_s: PositiveFloat = 60


class RefineSettings(Settings):
    max_shift_m: float = Field(5, ge=0, le=20)
    # Confidences are relative to the model's usual confidence on labelled ground.
    add_confidence: float = Field(0.8, gt=0, le=1)
    set_aside_confidence: float = Field(0.08, ge=0, lt=1)
    cyclegan: bool = True
    cyclegan_step_share: float = Field(0.1, gt=0, le=0.5)
