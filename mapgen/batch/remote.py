"""Mapping cells on Dask."""

from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, suppress
from functools import partial

from distributed import Client, KilledWorker

from mapgen.batch.dask_cluster import local_cluster, remote_cluster, stream
from mapgen.batch.retries import failed_cell
from mapgen.batch.threads import MIN_GPU_THREADS, available_cores
from mapgen.batch.worker import MappedCell, MappingJob, map_cell
from mapgen.config.mapping import MappingSettings
from mapgen.errors import ClusterError
from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.backends import choose_device
from mapgen.model.folder import Model


def map_on_dask(
    model: Model, mosaic: Mosaic, cells: Iterable[Window], settings: MappingSettings, *, name: str
) -> Generator[tuple[Window, MappedCell], None, None]:
    """Yield cells as they finish. A job that is run again under its name replaces what a killed run left."""
    with _connect(settings) as client:
        try:
            client.register_plugin(MappingJob(model.files(), mosaic, settings), name=name)
        except (ImportError, AttributeError) as error:
            raise _incompatible_worker(error) from error
        try:
            for cell, outcome in stream(client, partial(map_cell, name), cells):
                yield cell, _as_cell(mosaic, cell, outcome)
        finally:
            if settings.scheduler and client.status == "running":
                with suppress(OSError):  # the scheduler is gone, and the model with it
                    client.unregister_worker_plugin(name)


def _as_cell(mosaic: Mosaic, cell: Window, outcome: MappedCell | BaseException) -> MappedCell:
    if isinstance(outcome, KilledWorker):
        lost = failed_cell(mosaic, cell, "Every worker that took it died. Give them more memory.")
        return MappedCell(lost.encode(), lost.error, {})
    if isinstance(outcome, BaseException):  # a cell's own failure comes back as a result
        raise _incompatible_worker(outcome) from outcome
    return outcome


def _connect(settings: MappingSettings) -> AbstractContextManager[Client]:
    if settings.scheduler:
        return remote_cluster(settings.scheduler)
    workers = settings.workers or 1
    threads = (
        1 if choose_device(settings.device) == "cpu" else max(MIN_GPU_THREADS, available_cores() // workers)
    )
    return local_cluster(workers, threads_each=threads)


def _incompatible_worker(error: BaseException) -> ClusterError:
    return ClusterError(
        f"A Dask worker cannot run the job ({type(error).__name__}: {error}). "
        "Install the same release of mapgen on the scheduler and on every worker."
    )
