"""Features as the rows of a GeoPackage table: a geometry in the standard's binary form, then the fields."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.geo import Bounds, Feature, Kind, Value
from mapgen.store.rtree import Boxes, outer_boxes
from mapgen.store.schema import Fields

SRS_ID = 4326

_SQL_TYPES: dict[type, str] = {str: "TEXT", float: "REAL", int: "MEDIUMINT", bool: "BOOLEAN"}
_HEADER = np.dtype([("start", "S4"), ("srs_id", "<i4"), ("envelope", "<f8", 4)])
# The magic number, version 1, and flags that say little-endian with an envelope in x and y.
_START = b"GP\x00\x03"


class RowBatch(NamedTuple):
    columns: list[list[object]]
    boxes: Boxes
    bounds: Bounds | None


def column_definitions(fields: Fields) -> list[str]:
    return [f'"{name}" {_SQL_TYPES[kind]}' for name, kind in fields.items()]


def encode_rows(
    properties: Sequence[Mapping[str, Value]], geometries: NDArray[np.object_], fields: Fields
) -> RowBatch:
    bounds = shapely.bounds(geometries).reshape(-1, 4)
    headers = np.zeros(len(geometries), _HEADER)
    headers["start"], headers["srs_id"], headers["envelope"] = _START, SRS_ID, bounds[:, [0, 2, 1, 3]]
    pairs = zip(headers.view(f"V{_HEADER.itemsize}").tolist(), shapely.to_wkb(geometries), strict=True)
    columns: list[list[object]] = [[header + wkb for header, wkb in pairs]]
    columns += [
        [None if (value := row.get(name)) is None else kind(value) for row in properties]
        for name, kind in fields.items()
    ]
    extent = (
        (*bounds[:, :2].min(axis=0).tolist(), *bounds[:, 2:].max(axis=0).tolist()) if len(bounds) else None
    )
    return RowBatch(columns, outer_boxes(bounds), extent)


def decode_rows(kind: Kind, rows: Sequence[tuple[Any, ...]], fields: Fields) -> list[Feature]:
    """Of rows that `insert_rows` wrote."""
    geometries = shapely.from_wkb([row[1][_HEADER.itemsize :] for row in rows])
    properties = [dict(zip(fields, row[2:], strict=True)) for row in rows]
    for name in (name for name, of_type in fields.items() if of_type is bool):
        for own in properties:
            own[name] = own[name] if own[name] is None else bool(own[name])
    return [Feature(kind, *pair) for pair in zip(geometries, properties, strict=True)]


def insert_rows(database: sqlite3.Connection, table: str, fields: Fields, batch: RowBatch) -> None:
    """The table's first column numbers its rows."""
    database.executemany(
        f'INSERT INTO "{table}" VALUES (NULL, ?{", ?" * len(fields)})', zip(*batch.columns, strict=True)
    )


def enclosing(extents: Iterable[Bounds | None]) -> Bounds | None:
    if not (known := [extent for extent in extents if extent]):
        return None
    west, south, east, north = zip(*known, strict=True)
    return min(west), min(south), max(east), max(north)
