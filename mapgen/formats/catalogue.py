"""The formats that a map is exported in, by the ending of the file's name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mapgen.errors import InputError
from mapgen.formats import gis_files, osm_files, vector_tiles
from mapgen.formats.layer import ExportLayer
from mapgen.formats.projection import Projection
from mapgen.geo import LONLAT
from mapgen.store.schema import PLURAL


@dataclass(frozen=True)
class FileFormat:
    name: str
    write: Callable[[Path, Sequence[ExportLayer], Projection], None]
    has_file_per_layer: bool = False
    # The one CRS that the format allows.
    fixed_crs: str | None = None
    # For OSM's editors: which of the features that OSM lacks it holds.
    additions: Literal["accepted", "unreviewed"] | None = None

    def files(self, path: Path) -> list[Path]:
        """Those that a user opens."""
        if self.has_file_per_layer:
            return [gis_files.file_of_layer(path, name) for name in PLURAL.values()]
        return [path]


# The first ending that fits counts.
FORMATS = {
    ".gpkg": FileFormat("GeoPackage", gis_files.write_geopackage),
    ".shp": FileFormat("Shapefile", gis_files.write_shapefiles, has_file_per_layer=True),
    ".shp.zip": FileFormat("Shapefile", gis_files.write_zipped_shapefiles),
    ".gdb": FileFormat("File Geodatabase", gis_files.write_file_geodatabase),
    ".fgb": FileFormat("FlatGeobuf", gis_files.write_flatgeobuf, has_file_per_layer=True),
    ".parquet": FileFormat("GeoParquet", gis_files.write_geoparquet, has_file_per_layer=True),
    ".pmtiles": FileFormat("PMTiles", vector_tiles.write_pmtiles, fixed_crs="EPSG:3857"),
    ".osm": FileFormat("A JOSM file", osm_files.write_josm, fixed_crs=LONLAT, additions="accepted"),
    ".maproulette.geojson": FileFormat(
        "A MapRoulette challenge", osm_files.write_challenge, fixed_crs=LONLAT, additions="unreviewed"
    ),
    ".geojson": FileFormat("GeoJSON", gis_files.write_geojson, has_file_per_layer=True, fixed_crs=LONLAT),
}


def format_of(path: Path) -> FileFormat:
    name = path.name.lower()
    for ending, file_format in FORMATS.items():
        if name.endswith(ending) and name != ending:
            return file_format
    raise InputError(f"The name {path} does not say which format to write. End it in {', '.join(FORMATS)}.")
