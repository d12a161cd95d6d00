"""PMTiles with both layers. GDAL cuts the tiles of one layer at a time, and they are joined here."""

import gzip
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from heapq import merge
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from pmtiles.tile import Compression, TileType, zxy_to_tileid
from pmtiles.writer import write

from mapgen.formats.gis_files import write_with_gdal
from mapgen.formats.layer import ExportLayer
from mapgen.formats.projection import Projection
from mapgen.geo import Bounds, Kind

# A tile of this zoom has 4096 steps of 15 cm at the equator, a quarter of a NAIP pixel.
MAX_ZOOM = 16
# A house is under a pixel at lower zooms.
MIN_ZOOMS: dict[Kind, int] = {"building": 12, "road": 10}

_FIELD_TYPES = {str: "String", float: "Number", int: "Number", bool: "Boolean"}
_WORLD = (-180.0, -85.0, 180.0, 85.0)


def write_pmtiles(path: Path, layers: Sequence[ExportLayer], _: Projection) -> None:
    with TemporaryDirectory(dir=path.parent) as scratch, ExitStack() as stack:
        sets = [stack.enter_context(closing(_cut_tiles(Path(scratch), layer))) for layer in layers]
        archive = stack.enter_context(write(path))
        for tile_id, parts in groupby(merge(*map(_tiles_in_order, sets)), key=lambda tile: tile[0]):
            # A vector tile is a list of layers, so that one after another they are a tile with both.
            archive.write_tile(tile_id, gzip.compress(b"".join(data for _, data in parts), mtime=0))
        if not archive.addressed_tiles:  # the format has no way to say that there are none
            archive.write_tile(0, gzip.compress(b"", mtime=0))
        west, south, east, north = (round(degrees * 1e7) for degrees in _bounds(sets))
        header = {
            "tile_type": TileType.MVT,
            "tile_compression": Compression.GZIP,
            "min_lon_e7": west,
            "min_lat_e7": south,
            "max_lon_e7": east,
            "max_lat_e7": north,
            "center_lon_e7": (west + east) // 2,
            "center_lat_e7": (south + north) // 2,
            "center_zoom": MAX_ZOOM - 2 if any(map(_has_tiles, sets)) else 0,
        }
        archive.finalize(header, _metadata(path.stem, layers))


def _cut_tiles(folder: Path, layer: ExportLayer) -> sqlite3.Connection:
    """Where a tile of a low zoom would pass 500 kB, GDAL leaves out its smallest features."""
    path = folder / f"{layer.name}.mbtiles"
    zooms = {"MINZOOM": str(MIN_ZOOMS[layer.kind]), "MAXZOOM": str(MAX_ZOOM)}
    write_with_gdal(path, layer, Projection.of(None), "MBTiles", dataset=zooms)
    return sqlite3.connect(path)


def _tiles_in_order(tile_set: sqlite3.Connection) -> Iterator[tuple[int, bytes]]:
    # MBTiles counts rows from the south.
    tile_set.create_function("tile_id", 3, lambda z, x, row: zxy_to_tileid(z, x, 2**z - 1 - row))
    rows = tile_set.execute(
        "SELECT tile_id(zoom_level, tile_column, tile_row) AS number, tile_data FROM tiles ORDER BY number"
    )
    return ((number, gzip.decompress(data)) for number, data in rows)


def _has_tiles(tile_set: sqlite3.Connection) -> bool:
    return tile_set.execute("SELECT 1 FROM tiles").fetchone() is not None


def _bounds(sets: Sequence[sqlite3.Connection]) -> Bounds:
    query = "SELECT value FROM metadata WHERE name = 'bounds'"
    texts = (each.execute(query).fetchone()[0] for each in sets if _has_tiles(each))
    boxes = [tuple(map(float, text.split(","))) for text in texts]
    west, south, east, north = zip(*boxes or [_WORLD], strict=True)
    return min(west), min(south), max(east), max(north)


def _metadata(name: str, layers: Sequence[ExportLayer]) -> dict[str, object]:
    described = [
        {
            "id": layer.name,
            "minzoom": MIN_ZOOMS[layer.kind],
            "maxzoom": MAX_ZOOM,
            "fields": {field: _FIELD_TYPES[kind] for field, kind in layer.fields.items()},
        }
        for layer in layers
    ]
    credit = next((layer.attribution for layer in layers if layer.attribution), "")
    return {"name": name, "format": "pbf", "attribution": credit, "vector_layers": described}
