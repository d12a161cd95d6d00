"""The labels of a job: found or downloaded, then indexed once for its imagery."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from shapely import Geometry

from mapgen.config.labels import LabelRules
from mapgen.config.recipe import Recipe
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError
from mapgen.geo.vectors import split_spec
from mapgen.labels.osm import osm_format
from mapgen.labels.read import read_labels, require_labels
from mapgen.sources.osm import download_area
from mapgen.store.features import FeatureFile
from mapgen.store.files import fingerprint, write_text

if TYPE_CHECKING:
    from mapgen.imagery.mosaic import Mosaic

log = logging.getLogger(__name__)

AUTO = "auto"

_SHAPEFILE_PARTS = (".shp", ".dbf", ".prj", ".cpg")


@dataclass(frozen=True)
class OpenLabels:
    features: FeatureFile
    # What was left out or repaired, by reason.
    skipped: dict[str, int]
    # Changes with the files' contents, the rules and the imagery's footprint.
    fingerprint: str
    # Whether any file was in one of OSM's own formats, which hold both classes.
    is_extract: bool


def open_labels(recipe: Recipe, mosaic: "Mosaic", folder: Path) -> OpenLabels | None:
    """The recipe's labels near the imagery, kept in `folder` for the next run. None if it names none."""
    if not recipe.osm:
        return None
    ground = mosaic.footprint
    given = [spec for spec in recipe.osm if spec != AUTO]
    for spec in given:
        split_spec(spec)  # a mistyped path is reported before a long download
    downloaded = download_osm(ground, recipe.sources, rules=recipe.labels) if AUTO in recipe.osm else []
    specs = [*given, *map(str, downloaded)]
    sources = [(_digests(path), layer) for path, layer in map(split_spec, specs)]
    only_osm = all(osm_format(split_spec(spec)[0]) for spec in specs)
    rules = recipe.labels.model_dump(exclude={"class_column", "classes"} if only_osm else None)
    name = fingerprint(sources, rules, hashlib.sha256(ground.wkb).hexdigest())
    index, account = folder / f"labels-{name}.sqlite", folder / f"labels-{name}.account.json"
    # Training workers start together. One reads the files, and the others wait for its index.
    with FileLock(folder / f"labels-{name}.lock"):
        if not (index.exists() and account.exists()):
            log.info("Reading labels from %s.", ", ".join(specs))
            labels = read_labels(specs, near=ground, rules=recipe.labels, path=index)
            if not downloaded:  # what was downloaded lies in the right place, even if OSM has nothing there
                require_labels(labels, specs, ground)
            write_text(account, json.dumps({"skipped": labels.skipped, "is_extract": labels.is_extract}))
    facts = json.loads(account.read_text(encoding="utf-8"))
    opened = OpenLabels(FeatureFile(index), facts["skipped"], name, facts["is_extract"])
    log.info(
        "Labels: %d buildings and %d roads%s.",
        opened.features.count("building"),
        opened.features.count("road"),
        "".join(f"; {reason}: {count}" for reason, count in opened.skipped.items()),
    )
    return opened


def download_osm(area: Geometry, settings: SourceSettings, *, rules: LabelRules | None = None) -> list[Path]:
    return download_area(area, settings, building_keys=(rules or LabelRules()).building_keys)


def _digests(path: Path) -> list[str]:
    """Hashes of the contents, so that a copy of the same labels does not restart training."""
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.is_file() and file.suffix != ".lock"]
    elif path.suffix.lower() == ".shp":
        siblings = (file for file in path.parent.iterdir() if file.stem == path.stem)
        files = [file for file in siblings if file.suffix.lower() in _SHAPEFILE_PARTS]
    else:
        # A GeoPackage that QGIS holds open has its latest edits in a file beside it.
        edits = path.with_name(f"{path.name}-wal")
        files = [path, edits] if edits.is_file() and edits.stat().st_size else [path]
    return [_digest(file) for file in sorted(files)]


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error
