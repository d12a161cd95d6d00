"""How imagery is mapped, and how probabilities become vectors."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mapgen.config.base import Settings
from mapgen.config.device import DeviceName

Quality = Literal["fast", "best"]
Precision = Literal["float32", "int8"]


class VectorSettings(Settings):
    min_building_m2: PositiveFloat = 12.0
    min_courtyard_m2: PositiveFloat = 15.0
    # How far a building's mean probability must lie from the model's threshold towards its usual one.
    min_building_margin: float = Field(0.45, ge=0, lt=1)
    # A step in a wall is straightened if it is shallower or smaller than this.
    min_step_m: NonNegativeFloat = 0.9
    min_step_m2: NonNegativeFloat = 4.0
    # An outline that strays further from its squared walls (root mean square) keeps its own angles.
    max_wall_error_m: NonNegativeFloat = 1.6

    # A road is followed down to this share of the model's threshold, if it comes out clear again.
    faint_road_share: float = Field(0.15, gt=0, le=1)
    # The upper limits keep each repair within the ground that the stitch holds at one time.
    max_faint_m: float = Field(90.0, ge=0, le=100)
    max_gap_m: float = Field(45.0, ge=0, le=50)
    min_spur_m: float = Field(18.0, ge=0, le=50)
    min_junction_spacing_m: float = Field(10.0, ge=0, le=25)
    min_island_m: float = Field(40.0, ge=0, le=100)


class ThresholdSettings(Settings):
    """None is the model's own."""

    building: float | None = Field(None, gt=0, le=1)
    edge: float | None = Field(None, gt=0, le=1)
    road: float | None = Field(None, gt=0, le=1)


class MappingSettings(Settings):
    quality: Quality = "fast"
    # None is the fastest that works.
    device: DeviceName | None = None
    precision: Precision | None = None
    # Whether the model's screen, if it has one, may keep the network off empty ground.
    skip_empty: bool = True
    workers: PositiveInt | None = None
    scheduler: str | None = None
    # The side of a cell. It sets how much work a kill loses, and has no effect on the map.
    windows_per_cell: int = Field(4, ge=1, le=32)
    # Whether to write the probabilities as a raster, and to keep them for vectorizing again.
    probabilities: bool = False
    thresholds: ThresholdSettings = ThresholdSettings()
    vectors: VectorSettings = VectorSettings()

    @property
    def wanted_device(self) -> str | None:
        """Only the CPU has int8."""
        return self.device or ("cpu" if self.precision == "int8" else None)
