"""Mapping cells and stitching them on Dask."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from distributed import Client, KilledWorker

from mapgen.batch.dask_cluster import ask_workers, local_cluster, remote_cluster, stream
from mapgen.batch.retries import failed_cell
from mapgen.batch.threads import MIN_GPU_THREADS, available_cores
from mapgen.batch.worker import CellRequest, MappedCell, MappingJob, map_cell, predictor_fingerprint
from mapgen.config.mapping import MappingSettings
from mapgen.errors import ClusterError, InputError, MapgenError
from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.backends import choose_device
from mapgen.model.folder import Model

Result = TypeVar("Result")

# They keep more workers busy than one process can take results from, and bound its memory.
_MAX_LARGE_TASKS = 64


@dataclass(frozen=True)
class RemoteJob:
    client: Client
    mosaic: Mosaic
    name: str

    def predictors(self) -> set[str]:
        """The fingerprints of the predictors that the workers have now. It waits for the first worker."""
        outcomes = ask_workers(self.client, partial(predictor_fingerprint, self.name))
        for outcome in outcomes:
            if isinstance(outcome, BaseException) and not isinstance(outcome, KilledWorker):
                raise worker_error(outcome) from outcome
        return {outcome for outcome in outcomes if isinstance(outcome, str)}

    def map_cells(self, requests: Iterable[CellRequest]) -> Iterator[tuple[Window, MappedCell]]:
        """Yield cells as they finish."""
        for (cell, _), outcome in stream(self.client, partial(map_cell, self.name), requests):
            yield cell, _as_cell(self.mosaic, cell, outcome)

    def run(self, tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """Yield results as they come. The tasks and their results may be tens of megabytes."""
        call = partial(_call, self.name)
        for _, outcome in stream(self.client, call, tasks, per_thread=2, at_most=_MAX_LARGE_TASKS):
            if isinstance(outcome, KilledWorker):
                raise ClusterError(
                    "Every worker that took a part of the stitch died. "
                    "Finished cells are kept: give the workers more memory and run the same command again."
                )
            if isinstance(outcome, BaseException):
                raise worker_error(outcome) from outcome
            yield outcome


def _call(job_name: str, task: Callable[[], Result]) -> Result:
    predictor_fingerprint(job_name)  # opening the job refuses a worker of another release
    return task()


@contextmanager
def open_remote_job(
    model: Model, mosaic: Mosaic, settings: MappingSettings, *, name: str, plugin: MappingJob | None = None
) -> Iterator[RemoteJob]:
    """Send the job to the workers. One that is run again under its name replaces what a killed run left."""
    with _connect(settings) as client:
        try:
            client.register_plugin(plugin or MappingJob(model.files(), mosaic, settings), name=name)
        except (ImportError, AttributeError) as error:
            raise worker_error(error) from error
        try:
            yield RemoteJob(client, mosaic, name)
        finally:
            if settings.scheduler and client.status == "running":
                with suppress(OSError):  # the scheduler is gone, and the model with it
                    client.unregister_worker_plugin(name)


def _as_cell(mosaic: Mosaic, cell: Window, outcome: MappedCell | BaseException) -> MappedCell:
    if isinstance(outcome, KilledWorker):
        lost = failed_cell(mosaic, cell, "Every worker that took it died. Give them more memory.")
        return MappedCell(lost.encode(), lost.error, {}, predictor="")
    if isinstance(outcome, BaseException):  # a cell's own failure comes back as a result
        raise worker_error(outcome) from outcome
    return outcome


def _connect(settings: MappingSettings) -> AbstractContextManager[Client]:
    if settings.scheduler:
        return remote_cluster(settings.scheduler)
    workers = settings.workers or 1
    threads = (
        1
        if choose_device(settings.wanted_device) == "cpu"
        else max(MIN_GPU_THREADS, available_cores() // workers)
    )
    return local_cluster(workers, threads_each=threads)


def worker_error(error: BaseException) -> MapgenError:
    if isinstance(error, InputError):  # such as a device that the worker lacks
        return InputError(f"On a Dask worker: {error}")
    return ClusterError(
        f"A Dask worker cannot run the job ({type(error).__name__}: {error}). "
        "Install the same release of mapgen on the scheduler and on every worker."
    )
