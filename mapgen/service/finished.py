"""The map of an output folder, read by the spatial index of its GeoPackage."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import shapely

from mapgen.errors import InputError
from mapgen.export.geojson import OSM_CREDIT
from mapgen.geo import Bounds, Feature, Kind
from mapgen.service.source import MapInfo
from mapgen.service.xyz import MARGIN_PX, Tile
from mapgen.store.files import sqlite_uri
from mapgen.store.run import MapRecord
from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL

# A GeoPackage geometry is a header of 8 bytes, an envelope whose size the header gives, and WKB.
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)


class FinishedMap:
    """Holds no file open, so that a later run can replace the map while it is served."""

    def __init__(self, folder: Path, record: MapRecord) -> None:
        self._path = folder / GEOPACKAGE_FILE
        bounds = record.bounds or MapInfo.bounds
        with self._connect() as database:
            self._columns = dict(
                database.execute("SELECT table_name, column_name FROM gpkg_geometry_columns")
            )
            notes = [note for (note,) in database.execute("SELECT description FROM gpkg_contents")]
            places = [self._sample_point(database, layer) for layer in PLURAL.values()]
        self.info = MapInfo(
            "finished",
            f"A finished map of {record.area_km2:,.1f} km²: "
            f"buildings {record.total('building').count:,}, roads {record.total('road').count:,}.",
            bounds=bounds,
            centre=next(filter(None, places), ((bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2)),
            compared=bool(record.references),
            attribution=OSM_CREDIT if OSM_CREDIT in notes else None,
        )

    def version(self) -> object:
        return self._path.stat().st_mtime_ns if self._path.exists() else None

    def needs_inference(self, tile: Tile) -> bool:
        return False

    def features(self, tile: Tile, *, limit: int) -> tuple[list[Feature], bool]:
        bounds = tile.bounds(margin_px=MARGIN_PX)
        with self._connect() as database:
            layers = [self._largest(database, kind, bounds, limit + 1) for kind in PLURAL]
        kept = [feature for layer in layers for feature in layer[:limit]]
        return kept, any(len(layer) > limit for layer in layers)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(sqlite_uri(self._path.absolute(), "mode=ro"), uri=True)) as database:
                yield database
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {self._path}: {error}. Make the map again.") from error

    def _index(self, layer: str) -> str:
        return '"' + f"rtree_{layer}_{self._columns.get(layer)}".replace('"', '""') + '"'

    def _sample_point(self, database: sqlite3.Connection, layer: str) -> tuple[float, float] | None:
        query = f"""SELECT minx, miny FROM {self._index(layer)}
            WHERE id = (SELECT (max(rowid) + 1) / 2 FROM {layer})"""
        place: tuple[float, float] | None = database.execute(query).fetchone()
        return place

    def _largest(self, database: sqlite3.Connection, kind: Kind, bounds: Bounds, count: int) -> list[Feature]:
        layer = PLURAL[kind]
        # The index alone chooses, so that a tile of a whole state reads no more rows than it shows.
        cursor = database.execute(
            f"""SELECT layer.* FROM (
                    SELECT id, maxx - minx + maxy - miny AS size FROM {self._index(layer)}
                    WHERE maxx >= ? AND maxy >= ? AND minx <= ? AND miny <= ? ORDER BY size DESC, id LIMIT ?
                ) AS chosen CROSS JOIN {layer} AS layer ON layer.rowid = chosen.id
                ORDER BY chosen.size DESC, chosen.id""",
            (*bounds, count),
        )
        names = [column[0] for column in cursor.description]
        rows = [dict(zip(names[1:], row[1:], strict=True)) for row in cursor]  # the first is the row's number
        blobs = [row.pop(self._columns[layer]) for row in rows]
        geometries = shapely.from_wkb([blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :] for blob in blobs])
        return [Feature(kind, geometry, row) for geometry, row in zip(geometries, rows, strict=True)]
