"""What is known of a raster without reading its pixels."""

import datetime
from dataclasses import dataclass, field

from shapely import Geometry


@dataclass(frozen=True, slots=True)
class Image:
    id: str
    # A path or URL that is safe to show and to store: it holds no token.
    uri: str
    # The day of the flight, if the file or its catalogue states it.
    date: datetime.date | None
    # In longitude and latitude.
    footprint: Geometry = field(compare=False, repr=False)
    resolution_m: float
    # Changes when the pixels or their place may have changed.
    version: str = ""
    # The URL as the user gave it, if it holds a query or a login.
    private_uri: str | None = field(default=None, compare=False, repr=False)

    @property
    def location(self) -> str:
        """What is opened."""
        return self.private_uri or self.uri
