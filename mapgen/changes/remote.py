"""Comparing cells on Dask. Results travel back through it, so workers need no access to the output folder."""

import pickle
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

from distributed import KilledWorker, get_worker

from mapgen.batch.dask_cluster import stream
from mapgen.batch.remote import RemoteJob, open_remote_job, worker_error
from mapgen.batch.worker import MappingJob, predictor_fingerprint
from mapgen.changes.comparer import Comparer, Flights
from mapgen.changes.results import Compared
from mapgen.changes.verdict import Judge
from mapgen.config.recipe import Recipe
from mapgen.geo import Window
from mapgen.model.folder import Model


class _ChangePlugin(MappingJob):
    """A job on the later flight, which also carries the earlier one."""

    def __init__(self, flights: Flights, model: Model, recipe: Recipe) -> None:
        super().__init__(model.files(), flights.after, recipe.mapping)
        self._before, self._changes = pickle.dumps(flights.before), recipe.changes

    @cached_property
    def comparer(self) -> Comparer:
        mapper, after = self.open()
        judge = Judge(mapper.predictor, mapper.settings.vectors, self._changes)
        return Comparer(Flights(pickle.loads(self._before), after), judge)


def _compare_cell(job_name: str, cell: Window) -> tuple[bytes, str]:
    predictor = predictor_fingerprint(job_name)  # this also prepares the worker's process
    comparer = cast(_ChangePlugin, get_worker().plugins[job_name]).comparer
    return Compared.joined(map(comparer.attempt, comparer.squares(cell))).encode(), predictor


@dataclass(frozen=True)
class RemoteWorkers:
    job: RemoteJob
    flights: Flights

    def predictors(self) -> set[str]:
        return self.job.predictors()

    def compare(self, cells: Iterable[Window]) -> Generator[tuple[Window, Compared, str], None, None]:
        for cell, outcome in stream(self.job.client, partial(_compare_cell, self.job.name), cells):
            if isinstance(outcome, KilledWorker):
                reason = "Every worker that took it died. Give them more memory."
                yield cell, self.flights.failed(cell, reason), ""
            elif isinstance(outcome, BaseException):  # a cell's own failure comes back as a result
                raise worker_error(outcome) from outcome
            else:
                yield cell, Compared.decode(outcome[0]), outcome[1]


@contextmanager
def open_workers(flights: Flights, model: Model, recipe: Recipe, *, name: str) -> Iterator[RemoteWorkers]:
    plugin = _ChangePlugin(flights, model, recipe)
    with open_remote_job(model, flights.after, recipe.mapping, name=name, plugin=plugin) as job:
        yield RemoteWorkers(job, flights)
