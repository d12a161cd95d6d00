"""Which files a map is written to, and what its report says."""

import os
from typing import Literal

from pydantic import Field

from mapgen.config.base import Settings

Format = Literal["geoparquet", "flatgeobuf"]


class OutputSettings(Settings):
    formats: tuple[Format, ...] = ()
    title: str = "Buildings and roads from aerial imagery"
    note: str | None = None  # shown at the top of the report
    # How the QGIS project finds imagery outside the output folder. "absolute" lets the folder move alone,
    # and "relative" lets it move with the imagery, as when both are volumes of a container.
    imagery_paths: Literal["absolute", "relative"] = Field(
        default_factory=lambda: (
            "relative" if os.environ.get("MAPGEN_IMAGERY_PATHS") == "relative" else "absolute"
        )
    )
