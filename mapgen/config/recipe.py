"""A recipe: every input and setting of a job."""

from pathlib import Path

from mapgen.config.base import Settings
from mapgen.config.cluster import ClusterSettings
from mapgen.config.labels import LabelRules
from mapgen.config.mapping import MappingSettings
from mapgen.config.outputs import OutputSettings
from mapgen.config.sources import SourceSettings
from mapgen.config.training import RefineSettings, TrainingSettings


class Recipe(Settings):
    imagery: tuple[str, ...] = ()
    bbox: tuple[float, float, float, float] | None = None
    area: Path | None = None
    year: int | None = None
    bands: str | None = None
    osm: tuple[str, ...] = ()
    model: Path | None = None
    out: Path | None = None

    sources: SourceSettings = SourceSettings()
    labels: LabelRules = LabelRules()
    training: TrainingSettings = TrainingSettings()
    refine: RefineSettings = RefineSettings()
    cluster: ClusterSettings = ClusterSettings()
    mapping: MappingSettings = MappingSettings()
    outputs: OutputSettings = OutputSettings()
