"""`run.json`: what made an output folder, and what came of it."""

import json
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel, Field, JsonValue, ValidationError

from mapgen import installation
from mapgen.config.network import redact
from mapgen.config.recipe import Recipe
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError
from mapgen.geo import Bounds, Kind
from mapgen.store.accuracy import Accuracy, GroundScores
from mapgen.store.history import TrainingRecord
from mapgen.store.schema import CHANGE_RUN_FILE, RUN_FILE
from mapgen.store.staging import finish_swap

FORMAT_VERSION = 1
# Features below this are false far more often than the others.
LOW_CONFIDENCE = 0.8

# How Python keeps the bytes of a file name that is not UTF-8. JSON cannot hold them.
_SURROGATES = re.compile("[\ud800-\udfff]")
_LIBRARIES = (
    "onnxruntime",
    "torch",
    "segmentation-models-pytorch",
    "rasterio",
    "shapely",
    "pyproj",
    "pyogrio",
)


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "mapgen": installation.version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # mapgen-lite has no torch
            versions[name] = metadata.version(name)
    return versions


class FailedCell(BaseModel):
    cell: str
    bounds: Bounds  # in longitude and latitude
    error: str


class UnreadableFile(BaseModel):
    path: str
    error: str


class ImageRecord(BaseModel):
    id: str
    uri: str
    date: str | None = None
    resolution_m: float


class BasemapLayer(BaseModel):
    """Imagery in the QGIS project: a virtual raster in the output folder."""

    name: str
    file: str
    crs: str
    # As the images state it. `crs` is the same with NAD83 read as WGS 84.
    imagery_crs: str | None = None


class Totals(BaseModel):
    """Features of one class and status. Buildings have an area, and roads a length."""

    count: int = 0
    area_m2: float = 0.0
    length_m: float = 0.0


class ReviewCounts(BaseModel):
    """Features of one class, by their latest decision."""

    accepted: int = 0
    edited: int = 0
    rejected: int = 0
    # Those of them that were decided on an older flight than the map's.
    outdated: int = 0


class MapRecord(BaseModel):
    """The mapping stage. The writer fills in the fields from `images` on."""

    model: str = ""  # the fingerprint of its weights and card
    accuracy: Accuracy | None = None  # of that model
    truth: GroundScores | None = None  # of this map, where the true one is known
    resolution_m: float = 0.6
    finished_cells: int = 0
    reused_cells: int = 0  # those of them that an earlier run had mapped
    failed_cells: list[FailedCell] = []
    unreadable: list[UnreadableFile] = []

    images: list[ImageRecord] = []
    basemap: list[BasemapLayer] = []
    area_km2: float = 0.0
    bounds: Bounds | None = None
    # By class, then "all", each status, "not_compared" for ground that the reference does not cover, and
    # "low_confidence" for those of low confidence that have not been reviewed.
    totals: dict[Kind, dict[str, Totals]] = {}
    # The name of the layer that each class was compared with.
    references: dict[Kind, str] = {}
    # Where that layer seems to cover only part of the map: how many new features lie beyond it.
    beyond_reference: dict[Kind, int] = {}
    # Empty until there is a decision.
    review: dict[Kind, ReviewCounts] = {}

    def total(self, kind: Kind, status: str = "all") -> Totals:
        return self.totals.get(kind, {}).get(status, Totals())


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    versions: dict[str, str] = Field(default_factory=library_versions)
    # The recipe with its inputs, as plain data, so that a release with other settings can read it.
    settings: dict[str, JsonValue] = {}
    timings_s: dict[str, float] = {}
    skipped_labels: dict[str, int] = {}
    training: TrainingRecord | None = None
    map: MapRecord | None = None

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        *,
        map: MapRecord | None = None,
        timings_s: Mapping[str, float] | None = None,
        skipped_labels: Mapping[str, int] | None = None,
    ) -> "RunRecord":
        return cls(
            settings=recipe.model_dump(mode="json"),
            map=map,
            timings_s={stage: round(seconds, 3) for stage, seconds in (timings_s or {}).items()},
            skipped_labels=dict(skipped_labels or {}),
        )

    @property
    def bands(self) -> str | None:
        bands = self.settings.get("bands")
        return bands if isinstance(bands, str) else None

    @property
    def sources(self) -> SourceSettings:
        """Only what changes the pixels of local files, so that they can be read as the run read them."""
        sources = self.settings.get("sources")
        stretch = sources.get("stretch") if isinstance(sources, dict) else None
        return SourceSettings(stretch=stretch if isinstance(stretch, bool) else None)

    def public(self) -> "RunRecord":
        """A copy that can be handed on: no URL in it carries a token."""
        return self.model_validate(_scrub(self.model_dump(mode="json")))


def read_run(folder: Path) -> RunRecord:
    """The record of a folder. If a run was killed while it moved its files in, that is finished first."""
    finish_swap(folder)
    path = folder / RUN_FILE
    if (folder / CHANGE_RUN_FILE).is_file():
        raise InputError(f"{folder} holds changes, not a map. Give a folder that `run` or `predict` wrote.")
    if not path.is_file():
        raise InputError(f"{folder} has no {RUN_FILE}. Give a folder that `mapgen run` or `predict` wrote.")
    try:
        data = json.loads(path.read_bytes())
        version = data["format_version"]
        if version <= FORMAT_VERSION:
            return RunRecord.model_validate(data)
    except (OSError, ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or is not mapgen's. Make the map again.") from error
    raise InputError(
        f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade mapgen."
    )


def _scrub(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: _scrub(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrub(item) for item in value]
    return _SURROGATES.sub("\ufffd", redact(value)) if isinstance(value, str) else value
