"""Writing an output folder. Its files change together, and only once all of them are ready."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from mapgen.config.outputs import OutputSettings
from mapgen.geo import Feature, Kind
from mapgen.imagery.mosaic import Mosaic
from mapgen.labels.compare import Comparison
from mapgen.outputs.geojson import OSM_CREDIT, write_geojson
from mapgen.outputs.ground import summarise_coverage
from mapgen.outputs.layers import PLURAL, map_layers
from mapgen.outputs.staging import check_replaceable, staged
from mapgen.outputs.summary import TrainingSummary
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.run import RUN_FILE, RunRecord

REPORT_FILE = "report.html"
_MAP_FILES = (*(f"{n}.geojson" for n in ("buildings", "roads", "unconfirmed", "coverage")), RUN_FILE)


def check_outputs(out: Path) -> None:
    """Fail before long work starts if another program holds one of the folder's files."""
    check_replaceable(out, _MAP_FILES)


def write_outputs(
    out: Path,
    found: FeatureFile,
    *,
    coverage: Coverage,
    record: RunRecord,
    mosaic: Mosaic | None,
    settings: OutputSettings,
    comparison: Comparison | None = None,
    training: TrainingSummary | None = None,
) -> RunRecord:
    """Write the map and its report, and return the record with its totals.

    `found` is the map as it was stitched, also when there is a comparison.
    `record` is `RunRecord.of(recipe, map=MapRecord(...), timings_s=...)`.
    """
    with staged(out, _MAP_FILES) as folder:
        wanted = None if mosaic is None else mosaic.area or mosaic.footprint
        ground = Coverage.write(folder / "coverage.sqlite", summarise_coverage(coverage, wanted))
        layers = map_layers(found, ground, comparison)
        for name in ("buildings", "roads", "coverage"):
            write_geojson(
                folder / f"{name}.geojson", layers[name].read(), attribution=layers[name].attribution
            )
        if comparison:
            write_geojson(folder / "unconfirmed.geojson", chain(comparison.unconfirmed.read()))
        record = record.public()
        (folder / RUN_FILE).write_text(record.model_dump_json(indent=2), encoding="utf-8")
    return record


def write_labels(out: Path, labels: FeatureFile) -> None:
    """Write `labels/`, without the labels that were set aside."""
    with staged(out, [f"labels/{name}.geojson" for name in PLURAL.values()]) as folder:
        for kind, name in PLURAL.items():
            write_geojson(folder / "labels" / f"{name}.geojson", _kept(labels, kind), attribution=OSM_CREDIT)


def write_training_report(
    out: Path, training: TrainingSummary, *, record: RunRecord, mosaic: Mosaic, settings: OutputSettings
) -> RunRecord:
    """Write `report.html` and `run.json` for training that made no map."""
    with staged(out, [RUN_FILE]) as folder:
        record = record.model_copy(update={"training": training.record}).public()
        (folder / RUN_FILE).write_text(record.model_dump_json(indent=2), encoding="utf-8")
    return record


def _kept(labels: FeatureFile, kind: Kind) -> Iterator[Feature]:
    return (label for label in labels.read(kind) if label.properties.get("source") != "set_aside")
