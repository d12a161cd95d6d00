"""A stitched map on disk, in the parts that workers encoded. Its files are joined from them unparsed."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from mapgen.geo import Bounds, Feature, Kind
from mapgen.store.features import FeatureFile
from mapgen.store.files import connect_immutable
from mapgen.store.rows import RowBatch, column_definitions, decode_rows, enclosing, insert_rows
from mapgen.store.rtree import Boxes
from mapgen.store.schema import FOUND_FIELDS

_BATCH = 2000


@dataclass(frozen=True)
class Summary:
    """Of one class in one part."""

    count: int
    bounds: Bounds | None
    # The number and the summed size of the features, by the groups that a run's totals have.
    totals: dict[str, tuple[int, float]]


@dataclass(frozen=True)
class Part:
    """`stem` with a suffix names its files. The database has a table for each class, and one of boxes."""

    stem: Path
    summaries: Mapping[Kind, Summary]

    @property
    def database(self) -> Path:
        return self.stem.with_suffix(".sqlite")

    def geojson(self, kind: Kind) -> Path:
        """The features as they stand in a FeatureCollection."""
        return self.stem.with_suffix(f".{kind}")

    def boxes(self, kind: Kind) -> Boxes:
        with connect_immutable(self.database) as database:
            (blob,) = database.execute("SELECT boxes FROM boxes WHERE kind = ?", (kind,)).fetchone()
        return np.frombuffer(blob, "<f4").reshape(-1, 4)

    def read(self, kind: Kind, places: Iterable[int] | None = None) -> Iterator[Feature]:
        """All of a class, or those at some places, counted from 0."""
        where = "" if places is None else f"WHERE fid IN ({','.join(str(place + 1) for place in places)})"
        with connect_immutable(self.database) as database:
            rows = database.execute(f"SELECT * FROM {kind} {where} ORDER BY fid")
            while batch := rows.fetchmany(_BATCH):
                yield from decode_rows(kind, batch, FOUND_FIELDS[kind])


@dataclass(frozen=True)
class EncodedPart:
    """A part on its way from a worker, which has no access to the output folder."""

    database: bytes
    geojson: dict[Kind, bytes]
    summaries: dict[Kind, Summary]

    def save(self, stem: Path) -> Part:
        part = Part(stem, self.summaries)
        part.database.write_bytes(self.database)
        for kind, text in self.geojson.items():
            part.geojson(kind).write_bytes(text)
        return part


def encode_database(rows: Mapping[Kind, Iterable[RowBatch]]) -> tuple[bytes, dict[Kind, Bounds | None]]:
    """A part's database, and the bounds of each class."""
    bounds: dict[Kind, Bounds | None] = {}
    # Not every build of SQLite can hand over a database that is in memory.
    with TemporaryDirectory() as folder:
        with closing(sqlite3.connect(Path(folder, "part"))) as database:
            database.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TABLE boxes (kind, boxes);"
            )
            for kind, batches in rows.items():
                columns = ", ".join(column_definitions(FOUND_FIELDS[kind]))
                database.execute(f"CREATE TABLE {kind} (fid INTEGER PRIMARY KEY, geom BLOB, {columns})")
                boxes = bytearray()
                for batch in batches:
                    insert_rows(database, kind, FOUND_FIELDS[kind], batch)
                    boxes += batch.boxes.astype("<f4").tobytes()
                    bounds[kind] = enclosing([bounds.get(kind), batch.bounds])
                database.execute("INSERT INTO boxes VALUES (?, ?)", (kind, boxes))
            database.commit()
        return Path(folder, "part").read_bytes(), bounds


@dataclass(frozen=True)
class MapParts(FeatureFile):
    """Reads as one file of features. `path` is the folder of the parts."""

    parts: Sequence[Part]

    def holding(self, kind: Kind) -> list[Part]:
        return [part for part in self.parts if kind in part.summaries]

    def read(self, kind: Kind | None = None) -> Iterator[Feature]:
        for part, own in self._tables:
            if kind in (None, own):
                yield from part.read(own)

    def near(self, bounds: Bounds, kind: Kind | None = None) -> list[Feature]:
        found = list[Feature]()
        for part, own in (self._tables[index] for index in _meeting(self._extents, bounds)):
            if kind in (None, own) and (places := _meeting(part.boxes(own), bounds)):
                found += part.read(own, places)
        return found

    def count(self, kind: Kind | None = None) -> int:
        return sum(part.summaries[own].count for part, own in self._tables if kind in (None, own))

    def bounds(self) -> Bounds | None:
        return enclosing(part.summaries[kind].bounds for part, kind in self._tables)

    def every(self, kind: Kind, first: int, stride: int) -> Iterator[Feature]:
        """Every nth feature of a class."""
        for part in self.holding(kind):
            if places := range(first, part.summaries[kind].count, stride):
                yield from part.read(kind, places)
            first = (first - part.summaries[kind].count) % stride

    @cached_property
    def _tables(self) -> list[tuple[Part, Kind]]:
        return [(part, kind) for part in self.parts for kind in part.summaries]

    @cached_property
    def _extents(self) -> NDArray[np.float64]:
        return np.array([part.summaries[kind].bounds for part, kind in self._tables]).reshape(-1, 4)


def _meeting(boxes: Boxes | NDArray[np.float64], bounds: Bounds) -> list[int]:
    west, south, east, north = np.array(bounds, np.float64)
    meets = (boxes[:, 2] >= west) & (boxes[:, 3] >= south) & (boxes[:, 0] <= east) & (boxes[:, 1] <= north)
    return list(np.flatnonzero(meets).tolist())
