"""How imagery is mapped, and how probabilities become vectors."""

from typing import Literal

from pydantic import PositiveInt

from mapgen.config.base import Settings

Quality = Literal["fast", "best"]


class VectorSettings(Settings):
    pass


class MappingSettings(Settings):
    quality: Quality = "fast"
    workers: PositiveInt | None = None
    scheduler: str | None = None
    windows_per_cell: PositiveInt = 4
    vectors: VectorSettings = VectorSettings()
