"""Writing an output folder. Its files change together, and only once all of them are ready."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mapgen.config.outputs import OutputSettings
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.geo import Feature, Kind
from mapgen.geo.vectors import split_spec
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic
from mapgen.labels.compare import Comparison, is_from_osm
from mapgen.outputs.basemap import BASEMAP_FILES, write_basemap
from mapgen.outputs.geojson import OSM_CREDIT, write_geojson
from mapgen.outputs.ground import summarise_coverage
from mapgen.outputs.layers import PLURAL
from mapgen.outputs.map_files import GEOPACKAGE_FILE, LAYER_FILES, write_map
from mapgen.outputs.report import MapPictures, earlier_training_section, write_report
from mapgen.outputs.report_training import training_section
from mapgen.outputs.staging import check_replaceable, finish_swap, staged
from mapgen.outputs.summary import TrainingSummary
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.run import RUN_FILE, ImageRecord, MapRecord, RunRecord, read_run

REPORT_FILE = "report.html"

# The record goes in last, so that it never describes files that are not there yet.
_MAP_FILES = (*LAYER_FILES, REPORT_FILE, RUN_FILE)
_LABEL_FILES = tuple(f"labels/{stem}.geojson" for stem in PLURAL.values())
_TRAINING_SETTINGS = ("training", "refine", "cluster")


def check_outputs(out: Path) -> None:
    """Fail before long work starts if a file that a run replaces is not ours, or another program holds it."""
    finish_swap(out, _MAP_FILES)
    if not (out / RUN_FILE).exists():
        # Training saves its model and then its labels before there is a record.
        for path in _replaced(out, with_labels=not (out / "model" / "model.json").exists()):
            raise InputError(
                f"A run would replace or delete {path}, and no {RUN_FILE} beside it says that mapgen "
                "wrote it. Move it, or give another --out."
            )
    check_replaceable(out, _MAP_FILES + _LABEL_FILES)


def check_inputs(recipe: Recipe, out: Path, *, trains: bool) -> None:
    """Refuse labels or an area that the run's own results would replace."""
    replaced = _replaced(out, with_labels=trains)
    for spec in (*recipe.osm, recipe.area):
        if spec and spec != "auto" and any(map(split_spec(spec)[0].samefile, replaced)):
            raise InputError(
                f"{spec} is an input, and this run would replace it. Move it, or give another --out."
            )


def _replaced(out: Path, *, with_labels: bool) -> list[Path]:
    named = (out / name for name in _MAP_FILES + (_LABEL_FILES if with_labels else ()))
    return [path for path in (*named, *sorted(out.glob(BASEMAP_FILES))) if path.is_file()]


def write_outputs(
    out: Path,
    found: FeatureFile,
    *,
    coverage: Coverage,
    record: RunRecord,
    mosaic: Mosaic,
    settings: OutputSettings,
    comparison: Comparison | None = None,
    training: TrainingSummary | None = None,
) -> RunRecord:
    """Write the map and its report, and return the record with its totals.

    `found` is the map as it was stitched, also when there is a comparison.
    `record` is `RunRecord.of(recipe, map=MapRecord(...), timings_s=...)`.
    """
    started, record = time.monotonic(), record.model_copy(deep=True)
    record.map = record.map or MapRecord()
    record.map.images = [_describe(image) for image in mosaic.images]
    record.map.references = dict.fromkeys(comparison.kinds if comparison else (), _reference_name(record))
    record.training = training.record if training else None
    with staged(out, _MAP_FILES, patterns=[BASEMAP_FILES]) as folder:
        wanted = mosaic.area or mosaic.footprint
        ground = Coverage.write(folder / "coverage.sqlite", summarise_coverage(coverage, wanted))
        recipe = Recipe.model_validate(record.settings).model_copy(update={"outputs": settings})
        record.map.basemap = write_basemap(folder, out, mosaic.images, recipe)
        pictures = write_map(
            folder, found, comparison, ground, record=record.map, mosaic=mosaic, settings=settings
        )
        section = training_section(training, mosaic) if training else ""
        record.timings_s["writing"] = round(time.monotonic() - started, 3)
        return _close(folder, record, settings, pictures=pictures, section=section)


def rewrite_outputs(
    out: Path,
    found: FeatureFile,
    comparison: Comparison,
    *,
    ground: Coverage,
    record: RunRecord,
    mosaic: Mosaic | None,
    settings: OutputSettings,
) -> RunRecord:
    """Write a folder's own map again with another comparison. Its imagery is only for the pictures."""
    record = record.model_copy(deep=True)
    record.map = record.map or MapRecord()
    with staged(out, _MAP_FILES) as folder:
        pictures = write_map(
            folder, found, comparison, ground, record=record.map, mosaic=mosaic, settings=settings
        )
        section = earlier_training_section(out / REPORT_FILE)
        return _close(folder, record, settings, pictures=pictures, section=section)


def write_labels(out: Path, labels: FeatureFile) -> None:
    """Write `labels/`, without the labels that were set aside."""
    uses_osm = any(is_from_osm(label) for kind in PLURAL for label in islice(_kept(labels, kind), 1000))
    with staged(out, _LABEL_FILES) as folder:
        for kind, name in zip(PLURAL, _LABEL_FILES, strict=True):
            write_geojson(folder / name, _kept(labels, kind), attribution=OSM_CREDIT if uses_osm else None)


def write_training_report(
    out: Path, training: TrainingSummary, *, record: RunRecord, mosaic: Mosaic, settings: OutputSettings
) -> RunRecord:
    """Write `report.html` and `run.json` for training that made no map.

    A map that the folder already holds stays, and so do its part of the record and its settings.
    """
    earlier = _earlier_map(out)
    record = record.model_copy(update={"training": training.record, "map": earlier.map if earlier else None})
    with staged(out, [REPORT_FILE, RUN_FILE]) as folder:
        record = _close(folder, record, settings, pictures=None, section=training_section(training, mosaic))
        if earlier and earlier.map:  # `compare` and `serve` go by the settings that the map was made with
            own = {key: value for key, value in record.settings.items() if key in _TRAINING_SETTINGS}
            record.settings = earlier.settings | own
            _write_record(folder, record)
        return record


def _close(
    folder: Path,
    record: RunRecord,
    settings: OutputSettings,
    *,
    pictures: MapPictures | None,
    section: str,
) -> RunRecord:
    """Add the record and the report to the staged files."""
    record = record.public()
    _write_record(folder, record)
    files = [path.name for path in folder.iterdir()]
    files += ["labels", "model"] if record.training else []
    write_report(
        folder / REPORT_FILE, record, settings, pictures=pictures, training_section=section, files=files
    )
    return record


def _write_record(folder: Path, record: RunRecord) -> None:
    (folder / RUN_FILE).write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8", newline="\n")


def _describe(image: Image) -> ImageRecord:
    date = image.date.isoformat() if image.date else None
    return ImageRecord(id=image.id, uri=image.uri, date=date, resolution_m=round(image.resolution_m, 4))


def _reference_name(record: RunRecord) -> str:
    given = record.settings.get("osm")
    names = [str(name) for name in given if name != "auto"] if isinstance(given, list) else []
    return ", ".join(Path(name).name for name in names) or "OpenStreetMap"


def _earlier_map(out: Path) -> RunRecord | None:
    try:
        return read_run(out) if (out / GEOPACKAGE_FILE).exists() else None
    except InputError:  # a record that cannot be read has nothing to keep
        return None


def _kept(labels: FeatureFile, kind: Kind) -> Iterator[Feature]:
    for label in labels.read(kind):
        properties = {"class": kind, "source": "osm"} | label.properties
        if properties["source"] != "set_aside":
            yield Feature(kind, label.geometry, properties)
