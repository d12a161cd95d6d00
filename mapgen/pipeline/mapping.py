"""The mapping stage: cells, the stitch, the comparison with OSM, and the output folder."""

import logging
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mapgen.batch.job import CellJob
from mapgen.config.network import redact
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, SourceError
from mapgen.imagery.mosaic import Mosaic
from mapgen.memory import release_freed_memory
from mapgen.model.folder import Model
from mapgen.pipeline.folder import check_inputs
from mapgen.pipeline.outputs import write_outputs
from mapgen.pipeline.probabilities import write_job_probabilities
from mapgen.pipeline.stitching import stitch_job
from mapgen.pipeline.views import FolderViews
from mapgen.progress import timed
from mapgen.report.summary import TrainingSummary
from mapgen.store.accuracy import read_accuracy
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.lock import WORK
from mapgen.store.run import FailedCell, MapRecord, RunRecord, UnreadableFile
from mapgen.store.schema import REPORT_FILE

if TYPE_CHECKING:
    from mapgen.pipeline.osm import OpenLabels

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MapResult(FolderViews):
    folder: Path
    report: Path
    # As the files hold them, after any comparison and review.
    buildings: int
    roads: int
    # One sentence for each file that could not be read and each cell that could not be mapped.
    failures: list[str]
    # Seconds by stage. Names that end in _cpu are parts of `mapping`, in CPU time over all workers.
    timings_s: dict[str, float] = field(default_factory=dict)


def map_imagery(
    recipe: Recipe,
    mosaic: Mosaic,
    model: Model,
    *,
    labels: "OpenLabels | None" = None,
    training: TrainingSummary | None = None,
    timings: dict[str, float] | None = None,
    truth: Path | None = None,
) -> MapResult:
    """Map the imagery into the recipe's output folder, which the caller holds through `claim_folder`.

    With `truth`, a vector file of all that is really there, the report scores the map against it.
    """
    if recipe.out is None:
        raise InputError("No output folder was given. Give one with --out.")
    check_inputs(recipe, recipe.out, trains=training is not None)
    work, timings = recipe.out / WORK / "map", dict(timings or {})
    shutil.rmtree(work, ignore_errors=True)  # all of it is made anew

    with timed(timings, "mapping"):
        job = CellJob(mosaic, model, recipe.mapping, recipe.out / WORK / "cells")
        found, coverage = stitch_job(job, mosaic, work)
    timings |= {f"{stage}_cpu": seconds for stage, seconds in job.cpu_s.items()}
    release_freed_memory()
    if job.reused:
        log.info("Reused %s of %s cells from an earlier run.", f"{job.reused:,}", f"{job.total:,}")
    _refuse_if_all_failed(job, coverage)
    _notice_if_empty(found, coverage)

    comparison = None
    if labels is not None:
        from mapgen.pipeline.reference import compare_with_files  # loads the readers of vector files

        with timed(timings, "comparing"):
            comparison = compare_with_files(
                found, labels.features, coverage, work, specs=recipe.osm, is_extract=labels.is_extract
            )

    skipped = labels.skipped if labels else None
    mapped = _map_record(job, mosaic, model)
    if truth:
        from mapgen.pipeline.evaluate import score_against_truth  # so does this

        mapped.truth = score_against_truth(found, truth, mosaic, work)
    record = RunRecord.of(recipe, map=mapped, timings_s=timings, skipped_labels=skipped)
    with timed(timings, "writing"):
        record = write_outputs(
            recipe.out,
            found,
            coverage=coverage,
            record=record,
            mosaic=mosaic,
            settings=recipe.outputs,
            comparison=comparison,
            training=training,
            write_rasters=partial(write_job_probabilities, job, mosaic)
            if recipe.mapping.probabilities
            else None,
        )
    shutil.rmtree(work, ignore_errors=True)  # it is as large as the map
    failures = [f"{path}: {reason}" for path, reason in mosaic.unreadable]
    failures += [f"Cell {cell.key}: {error}" for cell, error in sorted(job.failures.items())]
    if not failures:  # until then, the cells of earlier settings may be the only good ones
        job.tidy()
    assert record.map
    return MapResult(
        recipe.out,
        recipe.out / REPORT_FILE,
        record.map.total("building").count,
        record.map.total("road").count,
        [redact(failure) for failure in failures],
        timings,
    )


def _refuse_if_all_failed(job: CellJob, coverage: Coverage) -> None:
    if job.failures and not any(polygon.status == "mapped" for polygon in coverage.read()):
        cell, error = min(job.failures.items())
        raise SourceError(
            f"No ground could be mapped, so no map was written or replaced. Cell {cell.key}: {redact(error)}"
        )


def _notice_if_empty(found: FeatureFile, coverage: Coverage) -> None:
    if not coverage.file.count():
        log.warning(
            "The imagery has no valid pixels, so the map is empty. Check its nodata value and its mask."
        )
    elif not found.count():
        log.warning("No buildings or roads were found, so the map is empty.")


def _map_record(job: CellJob, mosaic: Mosaic, model: Model) -> MapRecord:
    return MapRecord(
        model=model.fingerprint(),
        accuracy=read_accuracy(model.folder, model=model.fingerprint()),
        resolution_m=model.card.resolution_m,
        finished_cells=job.total - len(job.failures),
        reused_cells=job.reused,
        failed_cells=[
            FailedCell(cell=cell.key, bounds=(mosaic.extent(cell) or cell).outline().bounds, error=error)
            for cell, error in sorted(job.failures.items())
        ],
        unreadable=[UnreadableFile(path=path, error=reason) for path, reason in mosaic.unreadable],
    )
