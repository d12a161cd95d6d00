"""`review.gpkg`: every decision that was made on a map. Rows are added or marked undone, never deleted."""

import json
import logging
import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, get_args

import pyarrow as pa
import pyogrio
import shapely
from filelock import FileLock
from pyogrio.errors import DataLayerError, DataSourceError
from shapely import Geometry

from mapgen.errors import InputError, OutputError
from mapgen.geo import KINDS, LONLAT, Kind, Value
from mapgen.geo.feature import GEOMETRY_TYPES, geometry_id
from mapgen.store.files import atomic, file_stamp
from mapgen.store.schema import GEOPACKAGE_OPTIONS, PLURAL, REVIEW_FILE

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

Verdict = Literal["accepted", "rejected", "reshaped", "drawn"]

_TEXT_COLUMNS = ("id", "decision", "time", "undone", "image_id", "image_date", "key", "replaces", "fields")
_SCHEMA = pa.schema([*((name, pa.string()) for name in _TEXT_COLUMNS), ("geometry", pa.binary())])
_VERSION_KEY = "mapgen_review_format"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True, kw_only=True)
class Decision:
    kind: Kind
    verdict: Verdict
    feature_id: str
    # The shape that was judged, or the drawn one. It ties the decision to the ground.
    geometry: Geometry
    # The shape before, if reshaped.
    replaces: Geometry | None = None
    # The image that the map had there.
    image_id: str | None = None
    image_date: str | None = None
    # The feature's fields when it was judged.
    properties: dict[str, Value] = field(default_factory=dict)
    time: str = field(default_factory=now)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def review(self) -> str:
        """What the decision makes of the feature: `accepted`, `edited` or `rejected`."""
        if self.verdict == "rejected":
            return "rejected"
        is_edited = self.verdict != "accepted" or self.properties.get("review") == "edited"
        return "edited" if is_edited else "accepted"


def read_decisions(folder: Path) -> list[Decision]:
    """Those that were not undone, oldest first. A later one overrides an earlier one on the same ground."""
    return DecisionLog(folder / REVIEW_FILE).standing()


def latest_by_feature(decisions: Iterable[Decision]) -> list[Decision]:
    return list({decision.feature_id: decision for decision in decisions}.values())


class DecisionLog:
    """Several processes may write to one file. An instance is for one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._standing: list[Decision] = []
        self._stamp: object = None

    def standing(self) -> list[Decision]:
        if (stamp := self._file_stamp()) != self._stamp:
            self._standing, self._stamp = self._read(), stamp
        return list(self._standing)

    def record(self, decisions: Sequence[Decision] = (), *, undo: Sequence[Decision] = ()) -> None:
        """Return once the change is on disk."""
        if not decisions and not undo:
            return
        with self._locked():
            is_current = self._file_stamp() == self._stamp
            if not self._path.exists():
                with atomic(self._path) as draft:
                    for kind in KINDS:
                        _write_rows(draft, kind, [], append=False)
            elif not self._is_a_log():
                raise InputError(
                    f"Decisions go into {self._path}, which is another file of yours. Rename it."
                )
            if undo:
                self._mark_undone(undo)
            for kind in KINDS:
                if own := [decision for decision in decisions if decision.kind == kind]:
                    _write_rows(self._path, kind, own, append=True)
            with self._path.open("rb+") as file:
                os.fsync(file.fileno())
            if is_current:  # reading a long log again would take longer than the write
                undone = {decision.key for decision in undo}
                self._standing = _in_order(d for d in (*self._standing, *decisions) if d.key not in undone)
                self._stamp = self._file_stamp()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with FileLock(self._path.with_name(f".{self._path.stem}.lock")):
                yield
        except (OSError, sqlite3.Error, RuntimeError) as error:
            raise OutputError(
                f"Cannot use {self._path}: {error}. Check the free space and that no program is editing it."
            ) from error

    def _file_stamp(self) -> object:
        # While QGIS has the file open, changes go to a write-ahead log beside it.
        return file_stamp(self._path), file_stamp(self._path.with_name(f"{self._path.name}-wal"))

    def _mark_undone(self, decisions: Sequence[Decision]) -> None:
        with closing(sqlite3.connect(self._path)) as database, database:
            for kind, layer in PLURAL.items():
                keys = json.dumps([decision.key for decision in decisions if decision.kind == kind])
                database.execute(
                    f"UPDATE {layer} SET undone = ? "
                    f"WHERE coalesce(key, '{layer}/' || fid) IN (SELECT value FROM json_each(?))",
                    (now(), keys),
                )

    def _read(self) -> list[Decision]:
        if not self._path.exists():
            return []
        # SQLite's own locks do not keep GDAL's copy of it apart from Python's within one process.
        with self._locked() if os.access(self._path.parent, os.W_OK) else nullcontext():
            if not self._is_a_log():
                log.warning("%s is not a file of mapgen's decisions, so it is left alone.", self._path)
                return []
            tables = {
                kind: pyogrio.read_arrow(self._path, layer=layer, return_fids=True)
                for kind, layer in PLURAL.items()
            }
        return _in_order(
            self._decision(kind, row, shapely.from_wkb(row[layer["geometry_name"]]))
            for kind, (layer, table) in tables.items()
            for row in table.to_pylist()
            if not row.get("undone")
        )

    def _is_a_log(self) -> bool:
        """False for a sound GeoPackage that the user gave this name."""
        if self._path.with_name(f"{self._path.name}-journal").exists():
            # A writer was killed. GDAL cannot roll back a file that it opens to read.
            with closing(sqlite3.connect(self._path)) as database:
                database.execute("PRAGMA schema_version")
        try:
            about = pyogrio.read_info(self._path, layer=PLURAL["building"])
        except DataLayerError:
            return False
        except DataSourceError as error:
            raise self._unreadable("it is damaged, or is no GeoPackage") from error
        version = (about["dataset_metadata"] or {}).get(_VERSION_KEY, str(FORMAT_VERSION))
        if version != str(FORMAT_VERSION):
            raise InputError(
                f"{self._path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade mapgen."
            )
        return set(_TEXT_COLUMNS) <= set(about["fields"])

    def _decision(self, kind: Kind, row: dict[str, Any], geometry: Geometry | None) -> Decision:
        """A row that the user added in a GIS has only its geometry."""
        verdict, where = row.get("decision") or "drawn", f"row {row['fid']} of {PLURAL[kind]}"
        if verdict not in get_args(Verdict):
            raise self._unreadable(f"{where} has the unknown decision `{verdict}`")
        if geometry is None or geometry.is_empty or not geometry.is_valid:
            raise self._unreadable(f"{where} has no valid geometry")
        try:
            return Decision(
                kind=kind,
                verdict=verdict,  # type: ignore[arg-type]
                feature_id=row["id"] or geometry_id(kind, geometry.wkb),
                geometry=geometry,
                replaces=shapely.from_wkt(row["replaces"]),
                image_id=row["image_id"],
                image_date=row["image_date"],
                properties=json.loads(row["fields"] or "{}"),
                time=row["time"] or "",
                key=row["key"] or f"{PLURAL[kind]}/{row['fid']}",
            )
        except (KeyError, ValueError, shapely.errors.GEOSException) as error:
            raise self._unreadable(f"{where} is damaged ({error})") from error

    def _unreadable(self, cause: str) -> InputError:
        return InputError(f"Cannot read the decisions in {self._path}: {cause}. Repair it, or move it away.")


def _in_order(decisions: Iterable[Decision]) -> list[Decision]:
    return sorted(decisions, key=lambda decision: (decision.time, decision.kind))


def _write_rows(path: Path, kind: Kind, decisions: Sequence[Decision], *, append: bool) -> None:
    rows = [
        {
            "id": decision.feature_id,
            "decision": decision.verdict,
            "time": decision.time,
            "image_id": decision.image_id,
            "image_date": decision.image_date,
            "key": decision.key,
            "replaces": decision.replaces and decision.replaces.wkt,
            "fields": json.dumps(decision.properties),
            "geometry": decision.geometry.wkb,
        }
        for decision in decisions
    ]
    pyogrio.write_arrow(
        pa.Table.from_pylist(rows, _SCHEMA),
        path,
        layer=PLURAL[kind],
        driver="GPKG",
        geometry_name="geometry",
        geometry_type=GEOMETRY_TYPES[kind],
        crs=LONLAT,
        append=append,
        dataset_metadata=None if append else {_VERSION_KEY: str(FORMAT_VERSION)},
        dataset_options=None if append else GEOPACKAGE_OPTIONS,
        # The index's triggers call GDAL's functions, so plain SQLite could not mark a row undone.
        layer_options=None if append else {"SPATIAL_INDEX": "NO"},
    )
