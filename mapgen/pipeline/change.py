"""`mapgen change`: the buildings and roads that are new, gone or enlarged between two flights."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mapgen.changes.comparer import Flights
from mapgen.changes.job import ChangeJob
from mapgen.changes.joining import join_changes
from mapgen.config.network import redact
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, SourceError
from mapgen.geo.vectors import split_spec
from mapgen.imagery.mosaic import Mosaic
from mapgen.model.folder import Model, load_model
from mapgen.pipeline.change_outputs import write_changes
from mapgen.pipeline.flights import open_flights
from mapgen.pipeline.folder import output_folder
from mapgen.progress import timed
from mapgen.reviewing.decisions import read_decisions
from mapgen.store.changes import CHANGE_FILES, ChangeRun, holds_changes
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.lock import WORK, lock_files, lock_folder
from mapgen.store.run import FailedCell, ImageRecord, MapRecord, UnreadableFile
from mapgen.store.schema import BASEMAP_FILES, REPORT_FILE, RUN_FILE
from mapgen.store.staging import check_replaceable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChangeResult:
    folder: Path
    report: Path
    # Of buildings, as the files hold them, so after any review.
    new: int
    gone: int
    enlarged: int
    # Stretches of road that are new or gone.
    roads: int
    # In the later flight, on the ground that both cover, changed or not.
    buildings: int
    # One sentence for each file that could not be read and each cell that could not be compared.
    failures: list[str]
    timings_s: dict[str, float] = field(default_factory=dict)

    def describe(self) -> str:
        return (
            f"Buildings: {self.new:,} new, {self.gone:,} gone, {self.enlarged:,} enlarged, among "
            f"{self.buildings:,}. Roads: {self.roads:,} new or gone. They are in {self.folder}"
        )


def change_job(recipe: Recipe) -> ChangeResult:
    out, timings = output_folder(recipe), dict[str, float]()
    model = load_model(recipe.model)
    with timed(timings, "open"):
        flights = open_flights(recipe)
    with closing(flights), _claim_folder(out, recipe):
        work = out / WORK / "changes"
        with timed(timings, "comparing"):
            job = ChangeJob(flights, model, recipe, out / WORK / "cells")
            job.run()
            findings = (change for cell in job.results() for change in cell.changes)
            found = FeatureFile.write(work / "changes.sqlite", join_changes(findings))
            cells = Coverage.write(work / "coverage.sqlite", (p for c in job.results() for p in c.coverage))
        if job.reused:
            log.info("Reused %s of %s cells from an earlier run.", f"{job.reused:,}", f"{job.total:,}")
        _refuse_if_nothing_compared(job, cells)
        record = _record(recipe, job, flights, model, timings)
        with timed(timings, "writing"):
            record = write_changes(out, found, cells, record=record, flights=flights, recipe=recipe)
        failures = [f"{file.path}: {file.error}" for file in record.map.unreadable]
        failures += [f"Cell {cell.cell}: {cell.error}" for cell in record.map.failed_cells]
        if not failures:  # until then, the cells of earlier settings may be the only good ones
            job.store.tidy()
    if record.is_suspect:
        log.warning(
            "Many buildings are both new and gone. Check that the flights lie within 9 m of each other."
        )
    new, gone, enlarged = (record.count("building", change) for change in ("new", "gone", "enlarged"))
    return ChangeResult(
        out, out / REPORT_FILE, new, gone, enlarged, record.count("road"), record.buildings, failures, timings
    )


@contextmanager
def _claim_folder(out: Path, recipe: Recipe) -> Iterator[None]:
    """Lock the folder, and fail before long work starts if the results could not be written to it."""
    if (out / RUN_FILE).exists():
        raise InputError(f"{out} holds a map or a model. Give the changes another --out.")
    with lock_folder(out):
        with lock_files(out):
            replaced = [path for name in (*CHANGE_FILES, BASEMAP_FILES) for path in out.glob(name)]
            if replaced and not holds_changes(out):
                raise InputError(f"This run would replace {replaced[0]}. Move it, or give another --out.")
            if recipe.area and any(map(split_spec(recipe.area)[0].samefile, replaced)):
                raise InputError(f"{recipe.area} is an input, and this run would replace it. Move it.")
            check_replaceable(out, CHANGE_FILES)
            read_decisions(out)
        yield


def _refuse_if_nothing_compared(job: ChangeJob, cells: Coverage) -> None:
    if any(polygon.status == "mapped" for polygon in cells.read()):
        return
    if job.failures:
        cell, error = min(job.failures.items())
        raise SourceError(
            f"No ground could be compared, so nothing was written. Cell {cell.key}: {redact(error)}"
        )
    raise InputError("No ground has valid pixels in both flights. Check their nodata values and their masks.")


def _record(
    recipe: Recipe, job: ChangeJob, flights: Flights, model: Model, timings: dict[str, float]
) -> ChangeRun:
    unreadable = (*flights.before.unreadable, *flights.after.unreadable)
    ground = MapRecord(
        model=model.fingerprint(),
        resolution_m=model.card.resolution_m,
        finished_cells=job.total - len(job.failures),
        reused_cells=job.reused,
        failed_cells=[
            FailedCell(cell=cell.key, bounds=(flights.shared(cell) or cell).outline().bounds, error=error)
            for cell, error in sorted(job.failures.items())
        ],
        unreadable=[UnreadableFile(path=path, error=reason) for path, reason in unreadable],
        images=_describe(flights.after),
    )
    return ChangeRun(
        settings=recipe.model_dump(mode="json"),
        timings_s={stage: round(seconds, 3) for stage, seconds in timings.items()},
        map=ground,
        before=_describe(flights.before),
        buildings=sum(cell.buildings for cell in job.results()),
    )


def _describe(mosaic: Mosaic) -> list[ImageRecord]:
    return [
        ImageRecord(
            id=image.id,
            uri=image.uri,
            date=image.date.isoformat() if image.date else None,
            resolution_m=round(image.resolution_m, 4),
        )
        for image in mosaic.images
    ]
