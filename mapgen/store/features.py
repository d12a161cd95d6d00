"""Features on disk with a spatial index, so that no stage holds a whole map."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import shapely

from mapgen.geo import Bounds, Feature, Kind
from mapgen.store.files import atomic, connect_immutable, disk_full
from mapgen.store.rtree import PackedRTree, outer_boxes

_BATCH = 2000
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE features (id INTEGER PRIMARY KEY, kind TEXT, geometry BLOB, properties TEXT);
    CREATE VIRTUAL TABLE boxes USING rtree (id, west, east, south, north);
"""


@dataclass(frozen=True)
class FeatureFile:
    """Written once and never changed. Safe to share between threads and to send to other processes."""

    path: Path

    @classmethod
    def write(cls, path: Path, features: Iterable[Feature]) -> "FeatureFile":
        stream, count = iter(features), 0
        with atomic(path) as draft, closing(sqlite3.connect(draft)) as database:
            try:
                database.executescript(_SCHEMA)
                tree = PackedRTree(database, "boxes", first_id=0)
                while batch := list(islice(stream, _BATCH)):
                    _insert(database, tree, batch, count)
                    count += len(batch)
                tree.finish()
                database.commit()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                    raise disk_full(path) from error
                raise
        return cls(path)

    def read(self, kind: Kind | None = None) -> Iterator[Feature]:
        """Stream the features in the order in which they were written."""
        return self._select("features WHERE coalesce(?, kind) = kind", (kind,))

    def near(self, bounds: Bounds, kind: Kind | None = None) -> list[Feature]:
        """The whole features whose boxes meet the bounds, in the order in which they were written."""
        source = """boxes CROSS JOIN features USING (id)
            WHERE east >= ? AND north >= ? AND west <= ? AND south <= ? AND coalesce(?, kind) = kind"""
        return list(self._select(source, (*bounds, kind)))

    def count(self, kind: Kind | None = None) -> int:
        with connect_immutable(self.path) as database:
            query = "SELECT count(*) FROM features WHERE coalesce(?, kind) = kind"
            return int(database.execute(query, (kind,)).fetchone()[0])

    def bounds(self) -> Bounds | None:
        with connect_immutable(self.path) as database:
            query = "SELECT min(west), min(south), max(east), max(north) FROM boxes"
            west, south, east, north = database.execute(query).fetchone()
        return None if west is None else (west, south, east, north)

    def _select(self, source: str, values: tuple[object, ...]) -> Iterator[Feature]:
        with connect_immutable(self.path) as database:
            rows = database.execute(f"SELECT kind, geometry, properties FROM {source} ORDER BY id", values)
            while batch := rows.fetchmany(_BATCH):
                geometries = shapely.from_wkb([row[1] for row in batch])
                for (kind, _, properties), geometry in zip(batch, geometries, strict=True):
                    yield Feature(kind, geometry, json.loads(properties))


def _insert(database: sqlite3.Connection, tree: PackedRTree, batch: list[Feature], first_id: int) -> None:
    geometries = [feature.geometry for feature in batch]
    ids = range(first_id, first_id + len(batch))
    rows = zip(ids, batch, shapely.to_wkb(geometries), strict=True)
    database.executemany(
        "INSERT INTO features VALUES (?, ?, ?, ?)",
        ((number, feature.kind, wkb, json.dumps(feature.properties)) for number, feature, wkb in rows),
    )
    tree.add(outer_boxes(shapely.bounds(geometries)))
