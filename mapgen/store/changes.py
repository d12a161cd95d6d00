"""The folder that `mapgen change` writes: its names, its record, and reading its layers back.

Its GeoPackage has the layers of a map, which hold the changes alone. Its record has another name than a
map's, so that no command takes the changes for all that is there.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import Feature, Kind, Value
from mapgen.store.folder import MapFolder
from mapgen.store.run import ImageRecord, MapRecord, RunRecord
from mapgen.store.schema import (
    CHANGE_RUN_FILE,
    GEOPACKAGE_FILE,
    PLURAL,
    PROJECT_FILE,
    REPORT_FILE,
    SIZE_FIELDS,
    Fields,
)
from mapgen.store.staging import finish_swap

Change = Literal["new", "gone", "enlarged"]
CHANGES: tuple[Change, ...] = ("new", "gone", "enlarged")

CHANGES_FILE = "changes.geojson"
PICTURES_FILE = "report_changes.json"
# The record is last, so that it is moved in after the files that it describes.
CHANGE_FILES = (
    CHANGES_FILE,
    "coverage.geojson",
    GEOPACKAGE_FILE,
    PROJECT_FILE,
    PICTURES_FILE,
    REPORT_FILE,
    CHANGE_RUN_FILE,
)

FLIGHT_FIELDS = ("before_date", "after_date", "before_image", "after_image")
CHANGE_FIELDS: dict[Kind, Fields] = {
    kind: {
        "id": str,
        "class": str,
        "change": str,
        "confidence": float,
        **SIZE_FIELDS[kind],
        **dict.fromkeys(FLIGHT_FIELDS, str),
        "review": str,
    }
    for kind in PLURAL
}


class ChangeTotal(BaseModel):
    kind: Kind
    change: Change
    count: int = 0
    # Square metres of buildings, and metres of roads.
    size: float = 0.0


class ChangeRun(RunRecord):
    """`map` describes the ground that both flights cover, and its images are those of the later one."""

    map: MapRecord
    before: list[ImageRecord]
    # Found on that ground in the later flight, changed or not.
    buildings: int
    # As delivered, so after any review.
    totals: list[ChangeTotal] = Field(default_factory=list)

    def count(self, kind: Kind | None = None, change: Change | None = None) -> int:
        return sum(t.count for t in self.totals if kind in (None, t.kind) and change in (None, t.change))

    @property
    def is_suspect(self) -> bool:
        """No town both gains and loses this many buildings. Flights that lie far apart do."""
        fewer = min(self.count("building", "new") + self.count(change="enlarged"), self.count(change="gone"))
        return fewer >= max(5, self.buildings / 8)


def holds_changes(folder: Path) -> bool:
    finish_swap(folder)
    return (folder / CHANGE_RUN_FILE).is_file()


def read_change_run(folder: Path) -> ChangeRun:
    finish_swap(folder)
    path = folder / CHANGE_RUN_FILE
    try:
        record = ChangeRun.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise InputError(
            f"{path} is damaged, or is of a later release. Run `mapgen change` again."
        ) from error
    if record.format_version > 1:
        raise InputError(f"{path} has format version {record.format_version}. Upgrade mapgen.")
    return record


@dataclass(frozen=True)
class ChangeFolder(MapFolder):
    def as_found(self, *, compared: Collection[Kind]) -> Iterator[Feature]:
        for kind, layer in PLURAL.items():
            yield from self._unreviewed(layer, kind, CHANGE_FIELDS[kind])

    def _layers_of(self, kind: Kind) -> dict[str, Fields]:
        return {PLURAL[kind]: CHANGE_FIELDS[kind]}

    def _source(self, layer: str) -> tuple[Path, dict[str, Any]]:
        if self.from_geojson and layer in PLURAL.values():
            return self.path / CHANGES_FILE, {"DATE_AS_STRING": "YES"}
        return super()._source(layer)

    def _rows(self, layer: str, query: Any) -> Iterator[tuple[Geometry, dict[str, Value]]]:
        """The GeoJSON file holds both classes."""
        other = {"buildings": "road", "roads": "building"}.get(layer, "")
        return ((shape, row) for shape, row in super()._rows(layer, query) if row.get("class") != other)


def open_folder(path: Path, *, from_geojson: bool = False) -> MapFolder:
    """The layers of a map, or of a list of changes."""
    return (ChangeFolder if holds_changes(path) else MapFolder)(path, from_geojson)
