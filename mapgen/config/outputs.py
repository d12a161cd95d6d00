"""Which files a map is written to, beside the standard ones."""

from typing import Literal

from mapgen.config.base import Settings


class OutputSettings(Settings):
    formats: tuple[Literal["geoparquet", "flatgeobuf"], ...] = ()
