"""Where imagery and OSM are downloaded from."""

from mapgen.config.base import Settings


class SourceSettings(Settings):
    stac_url: str = "https://planetarycomputer.microsoft.com/api/stac/v1"
    overpass_url: str = "https://overpass-api.de/api/interpreter"
    geofabrik_url: str = "https://download.geofabrik.de/index-v1.json"
