"""GeoPackage 1.2, written with SQLite alone, in the layout that GDAL gives it.

Without GDAL and Arrow a small map starts sooner, and rows that workers encoded are copied as they are.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from pyproj import CRS

from mapgen.errors import OutputError
from mapgen.geo import LONLAT, Bounds, Kind
from mapgen.store.files import sqlite_uri
from mapgen.store.parts import Part
from mapgen.store.rows import SRS_ID, RowBatch, column_definitions, enclosing, encode_rows, insert_rows
from mapgen.store.rtree import Boxes, PackedRTree
from mapgen.store.schema import Fields
from mapgen.writers.geojson import normalised_batches
from mapgen.writers.layers import OutputLayer

_APPLICATION_ID, _VERSION = int.from_bytes(b"GPKG"), 10200
# A reviewer's decision names its feature by id, and the review queues go by the other two.
_INDEXED = {"id", "confidence", "osm_status"}
# The standard prescribes these tables and the R-tree's triggers. gpkg_ogr_contents is GDAL's count of rows.
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {_VERSION};
    CREATE TABLE gpkg_spatial_ref_sys (
        srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
        organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
    CREATE TABLE gpkg_contents (
        table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
        description TEXT DEFAULT '',
        last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
        min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER,
        CONSTRAINT fk_gc_r_srs_id FOREIGN KEY (srs_id) REFERENCES gpkg_spatial_ref_sys(srs_id));
    CREATE TABLE gpkg_geometry_columns (
        table_name TEXT NOT NULL, column_name TEXT NOT NULL, geometry_type_name TEXT NOT NULL,
        srs_id INTEGER NOT NULL, z TINYINT NOT NULL, m TINYINT NOT NULL,
        CONSTRAINT pk_geom_cols PRIMARY KEY (table_name, column_name),
        CONSTRAINT uk_gc_table_name UNIQUE (table_name),
        CONSTRAINT fk_gc_tn FOREIGN KEY (table_name) REFERENCES gpkg_contents(table_name),
        CONSTRAINT fk_gc_srs FOREIGN KEY (srs_id) REFERENCES gpkg_spatial_ref_sys (srs_id));
    CREATE TABLE gpkg_extensions (
        table_name TEXT, column_name TEXT, extension_name TEXT NOT NULL, definition TEXT NOT NULL,
        scope TEXT NOT NULL, CONSTRAINT ge_tce UNIQUE (table_name, column_name, extension_name));
    CREATE TABLE gpkg_ogr_contents (table_name TEXT NOT NULL PRIMARY KEY, feature_count INTEGER DEFAULT NULL);
    INSERT INTO gpkg_spatial_ref_sys VALUES
        ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined', NULL),
        ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined', NULL);
"""
_RTREE_EXTENSION = ("gpkg_rtree_index", "http://www.geopackage.org/spec120/#extension_rtree", "write-only")


class LayerWriter:
    """Appends to a layer that `open_layer` made."""

    def __init__(self, database: sqlite3.Connection, name: str, fields: Fields) -> None:
        self._database, self._name, self._fields = database, name, fields
        self._tree = PackedRTree(database, f"rtree_{name}_geom", first_id=1)
        self.count = 0
        self.bounds: Bounds | None = None

    def add(self, batch: RowBatch) -> None:
        insert_rows(self._database, self._name, self._fields, batch)
        self._index(batch.boxes, batch.bounds)

    def copy(self, part: Part, kind: Kind) -> None:
        """The layer must have the fields of the part."""
        self._database.execute("ATTACH ? AS part", (sqlite_uri(part.database.absolute(), "immutable=1"),))
        columns = ", ".join(f'"{name}"' for name in ("geom", *self._fields))
        self._database.execute(f'INSERT INTO "{self._name}" ({columns}) SELECT {columns} FROM part.{kind}')
        self._database.commit()
        self._database.execute("DETACH part")
        self._index(part.boxes(kind), part.summaries[kind].bounds)

    def finish(self) -> None:
        self._tree.finish()

    def _index(self, boxes: Boxes, bounds: Bounds | None) -> None:
        self._tree.add(boxes)
        self.count += len(boxes)
        self.bounds = enclosing([self.bounds, bounds])


@contextmanager
def open_layer(path: Path, layer: OutputLayer) -> Iterator[LayerWriter]:
    """Add a layer to the file, which is made if it is missing. An error leaves the file unusable."""
    name, geometry_type = layer.name, layer.geometry_type.upper()
    with _open(path) as database:
        _create_table(database, name, f"geom {geometry_type}", *column_definitions(layer.fields))
        database.execute(f'CREATE VIRTUAL TABLE "rtree_{name}_geom" USING rtree(id, minx, maxx, miny, maxy)')
        writer = LayerWriter(database, name, layer.fields)
        yield writer
        writer.finish()
        for field in sorted(layer.fields.keys() & _INDEXED):
            database.execute(f'CREATE INDEX "{name}_{field}" ON "{name}" ({field})')
        _register(database, name, "features", writer.count, layer.attribution, writer.bounds, SRS_ID)
        database.execute(
            "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)", (name, geometry_type, SRS_ID)
        )
        database.execute("INSERT INTO gpkg_extensions VALUES (?, 'geom', ?, ?, ?)", (name, *_RTREE_EXTENSION))
        for trigger in _rtree_triggers(name):
            database.execute(trigger)


def add_to_geopackage(path: Path, layer: OutputLayer) -> None:
    with open_layer(path, layer) as writer:
        for features, geometries in normalised_batches(layer.read()):
            writer.add(encode_rows([feature.properties for feature in features], geometries, layer.fields))


def add_table_to_geopackage(path: Path, name: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Add a table that has no geometry. The first row gives the fields and their types."""
    fields = {field: type(value) for field, value in rows[0].items()}
    with _open(path) as database:
        _create_table(database, name, *column_definitions(fields))
        database.executemany(
            f'INSERT INTO "{name}" VALUES (NULL{", ?" * len(fields)})',
            ([row[field] for field in fields] for row in rows),
        )
        _register(database, name, "attributes", len(rows), None, None, 0)


def unwritable(path: Path, error: Exception) -> OutputError:
    return OutputError(
        f"Cannot write {path.name}: {error}. Check the free space and run the same command again."
    )


@contextmanager
def _open(path: Path) -> Iterator[sqlite3.Connection]:
    is_new = not path.exists()
    try:
        with closing(sqlite3.connect(sqlite_uri(path.absolute(), "mode=rwc"), uri=True)) as database:
            # The file is a draft until its folder is swapped in, which also syncs it.
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
            if is_new:
                database.executescript(f"BEGIN; {_SCHEMA}")
                database.execute(
                    "INSERT INTO gpkg_spatial_ref_sys VALUES ('WGS 84 geodetic', ?, 'EPSG', ?, ?, NULL)",
                    (SRS_ID, SRS_ID, CRS(LONLAT).to_wkt("WKT1_GDAL", output_axis_rule=True)),
                )
            yield database
            database.commit()
    except sqlite3.OperationalError as error:
        raise unwritable(path, error) from error


def _create_table(database: sqlite3.Connection, name: str, *columns: str) -> None:
    key = "fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL"
    database.execute(f'CREATE TABLE "{name}" ({", ".join([key, *columns])})')


def _register(
    database: sqlite3.Connection,
    name: str,
    data_type: str,
    count: int,
    description: str | None,
    bounds: Bounds | None,
    srs_id: int,
) -> None:
    database.execute(
        """INSERT INTO gpkg_contents
            (table_name, data_type, identifier, description, min_x, min_y, max_x, max_y, srs_id)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (name, data_type, name, description or "", *(bounds or [None] * 4), srs_id),
    )
    database.execute("INSERT INTO gpkg_ogr_contents VALUES (?, ?)", (name, count))
    for event, sign in (("insert", "+"), ("delete", "-")):
        database.execute(
            f'CREATE TRIGGER "trigger_{event}_feature_count_{name}" AFTER {event.upper()} ON "{name}" BEGIN '
            f"UPDATE gpkg_ogr_contents SET feature_count = feature_count {sign} 1 "
            f"WHERE lower(table_name) = lower('{name}'); END"
        )


def _rtree_triggers(name: str) -> Iterable[str]:
    """They keep the index right when a GIS edits the layer. The GIS supplies the ST_ functions."""
    tree = f"rtree_{name}_geom"
    corners = ", ".join(f"ST_{corner}(NEW.geom)" for corner in ("MinX", "MaxX", "MinY", "MaxY"))
    insert = f'INSERT OR REPLACE INTO "{tree}" VALUES (NEW.fid, {corners});'
    delete = f'DELETE FROM "{tree}" WHERE id = OLD.fid;'
    filled, empty = (
        "NEW.geom NOTNULL AND NOT ST_IsEmpty(NEW.geom)",
        "(NEW.geom ISNULL OR ST_IsEmpty(NEW.geom))",
    )
    triggers = {
        "insert": ("INSERT", filled, insert),
        "update1": ("UPDATE OF geom", f"OLD.fid = NEW.fid AND {filled}", insert),
        "update2": ("UPDATE OF geom", f"OLD.fid = NEW.fid AND {empty}", delete),
        "update3": ("UPDATE", f"OLD.fid != NEW.fid AND {filled}", delete + insert),
        "update4": (
            "UPDATE",
            f"OLD.fid != NEW.fid AND {empty}",
            f'DELETE FROM "{tree}" WHERE id IN (OLD.fid, NEW.fid);',
        ),
        "delete": ("DELETE", "OLD.geom NOTNULL", delete),
    }
    return [
        f'CREATE TRIGGER "{tree}_{suffix}" AFTER {event} ON "{name}" WHEN {condition} BEGIN {action} END'
        for suffix, (event, condition, action) in triggers.items()
    ]
