"""Writing the folder of `mapgen change`, with the decisions that it holds. Its files change together."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from mapgen.changes.comparer import Flights
from mapgen.config.outputs import OutputSettings
from mapgen.config.recipe import Recipe
from mapgen.geo import KINDS, Bounds
from mapgen.geo.feature import GEOMETRY_TYPES
from mapgen.imagery.mosaic import Mosaic
from mapgen.pipeline.flights import local_flights
from mapgen.qgis.basemap import write_basemap
from mapgen.qgis.project import write_project
from mapgen.qgis.styles import store_styles
from mapgen.report.changes import flight_name, read_pictures, write_change_report
from mapgen.report.overview import cluster_extents
from mapgen.reviewing.changes import ChangeOverlay
from mapgen.reviewing.decisions import latest_by_feature, read_decisions
from mapgen.store.changes import (
    CHANGE_FIELDS,
    CHANGE_FILES,
    CHANGES,
    CHANGES_FILE,
    ChangeFolder,
    ChangeRun,
    ChangeTotal,
    read_change_run,
)
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.run import BasemapLayer, Totals
from mapgen.store.schema import (
    BASEMAP_FILES,
    CHANGE_RUN_FILE,
    COVERAGE_FIELDS,
    GEOPACKAGE_FILE,
    PLURAL,
    PROJECT_FILE,
    UNREVIEWED,
)
from mapgen.store.staging import staged
from mapgen.writers.coverage import area_m2, summarise_coverage
from mapgen.writers.geojson import write_geojson
from mapgen.writers.geopackage import add_to_geopackage
from mapgen.writers.layers import OutputLayer

log = logging.getLogger(__name__)


def write_changes(
    out: Path, found: FeatureFile, cells: Coverage, *, record: ChangeRun, flights: Flights, recipe: Recipe
) -> ChangeRun:
    """Return the record with its totals."""
    with staged(out, CHANGE_FILES, patterns=[BASEMAP_FILES]) as folder:
        wanted = flights.after.area or flights.after.footprint | flights.before.footprint
        coverage = Coverage.write(folder / "coverage.sqlite", summarise_coverage(cells, wanted))
        record.map.basemap = _write_basemaps(folder, out, flights, record, recipe)
        return _write(
            folder, out, found, coverage, record, lambda: (flights.before, flights.after), is_new=True
        )


def deliver_changes(out: Path, *, from_geojson: bool = False) -> ChangeRun:
    """Write a finished folder's files again, with all decisions so far."""
    with staged(out, CHANGE_FILES) as folder, ExitStack() as opened:
        record, stored = read_change_run(out), ChangeFolder(out, from_geojson)
        found = FeatureFile.write(folder / "found.sqlite", stored.as_found(compared=()))
        coverage = Coverage.write(folder / "coverage.sqlite", stored.coverage())

        @cache
        def imagery() -> tuple[Mosaic | None, Mosaic | None]:
            mosaics = local_flights(record)
            for mosaic in filter(None, mosaics):
                opened.callback(mosaic.close)
            return mosaics

        return _write(folder, out, found, coverage, record, imagery, is_new=False)


def _write(
    folder: Path,
    out: Path,
    found: FeatureFile,
    coverage: Coverage,
    record: ChangeRun,
    imagery: Callable[[], tuple[Mosaic | None, Mosaic | None]],
    *,
    is_new: bool,
) -> ChangeRun:
    decisions = read_decisions(out)
    review = ChangeOverlay(found.near, coverage.near, record.before).follow(decisions)
    held = sum(own.accepted + own.edited + own.rejected for own in review.counts.values())
    if idle := len(latest_by_feature(decisions)) - held:
        log.warning(
            "Decisions on other flights or other ground, which are kept but have no effect: %d.", idle
        )
    changes = FeatureFile.write(folder / "changes.sqlite", review.applied_to(found.read(), unconfirmed=False))

    write_geojson(folder / CHANGES_FILE, changes.read())
    write_geojson(folder / "coverage.geojson", coverage.read())
    layers = {"coverage": OutputLayer("coverage", "Polygon", COVERAGE_FIELDS, coverage.read)}
    for prefix, file in ({"": changes} | ({UNREVIEWED: found} if decisions else {})).items():
        for kind in KINDS:
            name = prefix + PLURAL[kind]
            layers[name] = OutputLayer(
                name, GEOMETRY_TYPES[kind], CHANGE_FIELDS[kind], partial(file.read, kind)
            )
    for layer in layers.values():
        add_to_geopackage(folder / GEOPACKAGE_FILE, layer)
    store_styles(folder, layers)

    record.totals, ground = _totals(changes), record.map
    ground.totals = {kind: {"all": Totals(count=record.count(kind))} for kind in KINDS}
    ground.review, ground.bounds = review.counts, coverage.file.bounds()
    ground.area_km2 = round(
        sum(area_m2(p.geometry) for p in coverage.read() if p.status == "mapped") / 1e6, 6
    )
    record = ChangeRun.model_validate(record.public().model_dump())
    settings = _output_settings(record)
    extents = cluster_extents([polygon.geometry.bounds for polygon in coverage.read()])
    busiest: Bounds | None = max(extents, key=lambda extent: len(changes.near(extent)), default=None)
    write_project(
        folder / PROJECT_FILE,
        layers,
        ground.basemap,
        title=settings.title,
        bounds=ground.bounds,
        view=busiest,
    )
    known = {} if is_new else read_pictures(out)
    write_change_report(
        folder, record, changes, coverage, extents=extents, settings=settings, imagery=imagery, known=known
    )
    (folder / CHANGE_RUN_FILE).write_text(record.model_dump_json(indent=2) + "\n", "utf-8", newline="\n")
    return record


def _totals(changes: FeatureFile) -> list[ChangeTotal]:
    totals = {
        (kind, str(change)): ChangeTotal(kind=kind, change=change)
        for kind in KINDS
        for change in CHANGES
        if (kind, change) != ("road", "enlarged")
    }
    for feature in changes.read():
        total = totals[feature.kind, str(feature.properties["change"])]
        total.count += 1
        total.size = round(total.size + feature.number("area_m2") + feature.number("length_m"), 1)
    return list(totals.values())


def _output_settings(record: ChangeRun) -> OutputSettings:
    settings = OutputSettings.model_validate(record.settings.get("outputs", {}))
    if settings.title != OutputSettings().title:
        return settings
    before, after = flight_name(record.before, ""), flight_name(record.map.images, "")
    between = f"{before} and {after}" if before and after and before != after else "two flights"
    return settings.model_copy(update={"title": f"What changed between {between}"})


def _write_basemaps(
    folder: Path, out: Path, flights: Flights, record: ChangeRun, recipe: Recipe
) -> list[BasemapLayer]:
    """The later flight lies on top, so that one tick in QGIS flips between the two."""
    layers, scratch = list[BasemapLayer](), folder / "basemaps"
    scratch.mkdir()
    for title, mosaic, images in (
        ("After", flights.after, record.map.images),
        ("Before", flights.before, record.before),
    ):
        for layer in write_basemap(scratch, out, mosaic, recipe):
            file = BASEMAP_FILES.replace("[0-9]*", str(len(layers) + 1))
            (scratch / layer.file).rename(folder / file)
            name = f"{title}, {flight_name(images, 'undated')}: {layer.name}"
            layers.append(layer.model_copy(update={"file": file, "name": name}))
    return layers
