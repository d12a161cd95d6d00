"""Writing an output folder. Its files change together, and only once all of them are ready."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from mapgen.config.outputs import OutputSettings
from mapgen.config.recipe import Recipe
from mapgen.conflate.comparison import Comparison, is_from_osm
from mapgen.errors import InputError
from mapgen.geo import Feature, Kind
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic
from mapgen.pipeline.reviewed import apply_review
from mapgen.qgis.basemap import write_basemap
from mapgen.qgis.project import write_project
from mapgen.qgis.styles import write_styles
from mapgen.report.figures import TrainingFigures, read_training_figures
from mapgen.report.overview import cluster_extents
from mapgen.report.page import MapPictures, draw_map, write_report
from mapgen.report.reference_panels import ReferencePanels
from mapgen.report.summary import TrainingSummary
from mapgen.report.training import draw_training
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.run import ImageRecord, MapRecord, RunRecord, read_run
from mapgen.store.schema import (
    GEOPACKAGE_FILE,
    LABEL_FILES,
    MAP_FILES,
    MAP_PATTERNS,
    PLURAL,
    PROJECT_FILE,
    REPORT_FILE,
    RUN_FILE,
    TRAINING_FIGURES_FILE,
)
from mapgen.store.staging import staged
from mapgen.writers.coverage import area_m2, summarise_coverage
from mapgen.writers.geojson import OSM_CREDIT, write_geojson
from mapgen.writers.map_files import write_layers

_TRAINING_SETTINGS = ("training", "refine", "cluster")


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
    write_rasters: Callable[[Path], None] | None = None,
) -> RunRecord:
    """Write the map and its report, and return the record with its totals.

    `found` is the map as it was stitched, also when there is a comparison.
    `record` is `RunRecord.of(recipe, map=MapRecord(...), timings_s=...)`.
    """
    started, record = time.monotonic(), record.model_copy(deep=True)
    record.map = record.map or MapRecord()
    record.map.images = [_describe(image) for image in mosaic.images]
    record.map.references = dict.fromkeys(comparison.kinds if comparison else (), _reference_name(record))
    record.map.beyond_reference = comparison.beyond_reference if comparison else {}
    record.training = training.record if training else None
    with staged(out, MAP_FILES, patterns=MAP_PATTERNS) as folder:
        if write_rasters:
            write_rasters(folder)
        wanted = mosaic.area or mosaic.footprint
        dissolved = Coverage.write(folder / "coverage.sqlite", summarise_coverage(coverage, wanted))
        recipe = Recipe.model_validate(record.settings).model_copy(update={"outputs": settings})
        record.map.basemap = write_basemap(folder, out, mosaic, recipe)
        pictures = _write_map(
            folder, found, comparison, dissolved, out=out, record=record.map, mosaic=mosaic, settings=settings
        )
        figures = draw_training(training, mosaic) if training else None
        record.timings_s["writing"] = round(time.monotonic() - started, 3)
        return _write_report_and_record(folder, record, settings, pictures=pictures, figures=figures)


def rewrite_outputs(
    out: Path,
    found: FeatureFile,
    comparison: Comparison | None,
    *,
    coverage: Coverage,
    record: RunRecord,
    mosaic: Mosaic | None,
    settings: OutputSettings,
    reference_panels: ReferencePanels | None = None,
) -> RunRecord:
    """Write a folder's own map again, for a comparison or decisions. Its imagery is only for the pictures.

    `reference_panels` stand in for a reference that the comparison no longer has.
    """
    record = record.model_copy(deep=True)
    record.map = record.map or MapRecord()
    with staged(out, MAP_FILES) as folder:
        pictures = _write_map(
            folder,
            found,
            comparison,
            coverage,
            out=out,
            record=record.map,
            mosaic=mosaic,
            settings=settings,
            reference_panels=reference_panels,
        )
        figures = read_training_figures(out, record.training) if record.training else None
        return _write_report_and_record(folder, record, settings, pictures=pictures, figures=figures)


def write_labels(out: Path, labels: FeatureFile) -> None:
    """Write `labels/`, without the labels that were set aside."""
    uses_osm = any(is_from_osm(label) for kind in PLURAL for label in islice(_kept(labels, kind), 1000))
    with staged(out, LABEL_FILES) as folder:
        for kind, name in zip(PLURAL, LABEL_FILES, strict=True):
            write_geojson(folder / name, _kept(labels, kind), attribution=OSM_CREDIT if uses_osm else None)


def write_training_report(
    out: Path, training: TrainingSummary, *, record: RunRecord, mosaic: Mosaic, settings: OutputSettings
) -> RunRecord:
    """Write `report.html` and `run.json` for training that made no map.

    A map that the folder already holds stays, and so do its part of the record and its settings.
    """
    with staged(out, [TRAINING_FIGURES_FILE, REPORT_FILE, RUN_FILE]) as folder:
        earlier = _earlier_map(out)
        record = record.model_copy(update={"training": training.record, "map": earlier and earlier.map})
        record = _write_report_and_record(
            folder, record, settings, pictures=None, figures=draw_training(training, mosaic)
        )
        if earlier and earlier.map:  # `compare` and `serve` go by the settings that the map was made with
            own = {key: value for key, value in record.settings.items() if key in _TRAINING_SETTINGS}
            record.settings = earlier.settings | own
            _write_record(folder, record)
        return record


def _write_map(
    folder: Path,
    found: FeatureFile,
    comparison: Comparison | None,
    coverage: Coverage,
    *,
    out: Path,
    record: MapRecord,
    mosaic: Mosaic | None,
    settings: OutputSettings,
    reference_panels: ReferencePanels | None = None,
) -> MapPictures:
    """Write the layers and the project, put their totals in `record`, and draw them for the report."""
    delivered = apply_review(out, found, comparison, coverage, staging=folder)
    layers, record.review = delivered.layers, delivered.counts
    statistics = write_layers(folder, layers, settings)
    write_styles(folder, layers)
    record.area_km2 = round(
        sum(area_m2(p.geometry) for p in coverage.read() if p.status == "mapped") / 1e6, 6
    )
    record.bounds, record.totals = coverage.file.bounds(), statistics.totals()

    extents = cluster_extents([polygon.geometry.bounds for polygon in coverage.read()])
    write_project(
        folder / PROJECT_FILE,
        layers,
        record.basemap,
        title=settings.title,
        bounds=record.bounds,
        view=statistics.busiest(extents),
    )
    return draw_map(
        delivered.features,
        delivered.comparison,
        coverage,
        extents=extents,
        sample=statistics.sample.features,
        mosaic=mosaic,
        reference_panels=reference_panels,
    )


def _write_report_and_record(
    folder: Path,
    record: RunRecord,
    settings: OutputSettings,
    *,
    pictures: MapPictures | None,
    figures: TrainingFigures | None,
) -> RunRecord:
    """Add the record and the report to the staged files."""
    record = record.public()
    _write_record(folder, record)
    if figures:
        figures.write(folder)
    if pictures and pictures.reference_panels:
        pictures.reference_panels.write(folder)
    files = [path.name for path in folder.iterdir()]
    files += ["labels", "model"] if record.training else []
    write_report(folder / REPORT_FILE, record, settings, pictures=pictures, training=figures, files=files)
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
