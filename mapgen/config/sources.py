"""Where imagery and OSM are downloaded from, and how patiently."""

from pathlib import Path

from platformdirs import user_cache_path
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mapgen.config.base import Settings

PLANETARY_COMPUTER = "https://planetarycomputer.microsoft.com/api/stac/v1"


class SourceSettings(Settings):
    stac_url: str = PLANETARY_COMPUTER
    collection: str = "naip"
    asset: str = "image"
    # The service that signs assets. Planetary Computer's own is known, and other catalogues need none.
    token_url: str | None = None

    # Whether files get a contrast stretch. By default, only those do that are plainly dark or hazy.
    stretch: bool | None = None

    # For imagery services: the most requests that a job may need, how many run at once on one machine, and
    # the side of an image that the server draws, if its own limit is not lower.
    max_requests: PositiveInt = 10_000
    service_connections: int = Field(4, ge=1, le=10)
    request_px: int = Field(1024, ge=64, le=2048)

    overpass_url: str = "https://overpass-api.de/api/interpreter"
    geofabrik_url: str = "https://download.geofabrik.de/index-v1.json"
    # Larger areas come from a Geofabrik extract.
    overpass_max_km2: NonNegativeFloat = 100.0
    # Overpass asks for this pause after it has turned a query away.
    overpass_wait_s: NonNegativeFloat = 30.0

    # `{layer}` stands for place, county, state and cousub.
    census_url: str = "https://www2.census.gov/geo/tiger/GENZ2025/shp/cb_2025_us_{layer}_500k.zip"

    cache: Path | None = None
    retries: int = Field(4, ge=0, le=20)
    # The pause doubles with each retry.
    retry_wait_s: NonNegativeFloat = 1.0
    timeout_s: PositiveFloat = 60.0
    # The speed of the connection, from which `plan` works out the time of downloads.
    download_mbit_s: PositiveFloat = 100.0

    @property
    def cache_folder(self) -> Path:
        return self.cache.expanduser() if self.cache else user_cache_path("mapgen", appauthor=False)
