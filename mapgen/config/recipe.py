"""A recipe: every input and setting of a job."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationInfo, field_validator

from mapgen.config.base import Settings, Typed
from mapgen.config.bbox import parse_bbox
from mapgen.config.changes import ChangeSettings, Years
from mapgen.config.cluster import ClusterSettings
from mapgen.config.labels import LabelRules
from mapgen.config.mapping import MappingSettings
from mapgen.config.outputs import OutputSettings
from mapgen.config.sources import SourceSettings
from mapgen.config.training import RefineSettings, TrainingSettings
from mapgen.config.tuning import TuningSettings


class Recipe(Settings):
    imagery: tuple[str, ...] = ()
    bbox: tuple[float, float, float, float] | None = None
    area: Path | None = None
    place: str | None = None
    year: int | None = None
    # The two flights of `mapgen change`: imagery, or years of NAIP.
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    years: Years | None = None
    bands: str | None = None
    osm: tuple[str, ...] = ()
    model: Path | None = None
    out: Path | None = None
    # How the command line reports. A call from Python has its `Monitor` instead.
    progress: Literal["text", "json"] = "text"

    sources: SourceSettings = SourceSettings()
    labels: LabelRules = LabelRules()
    training: TrainingSettings = TrainingSettings()
    refine: RefineSettings = RefineSettings()
    tuning: TuningSettings = TuningSettings()
    cluster: ClusterSettings = ClusterSettings()
    mapping: MappingSettings = MappingSettings()
    changes: ChangeSettings = ChangeSettings()
    outputs: OutputSettings = OutputSettings()

    @field_validator("place", mode="before")
    @classmethod
    def _join_place(cls, place: object) -> object:
        """In YAML's flow style, the comma of `[Chico, CA]` makes a list."""
        return ", ".join(map(str, place)) if isinstance(place, list | tuple) else place

    @field_validator("bbox", mode="before")
    @classmethod
    def _read_typed_bbox(cls, box: object, info: ValidationInfo) -> object:
        if not isinstance(info.context, Typed):
            return box
        return parse_bbox(", ".join(map(str, box)) if isinstance(box, list | tuple) else str(box))
