"""Comparing every cell that an output folder does not hold yet, on threads or on Dask."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Protocol

from mapgen.batch.threads import available_cores, one_core_pool
from mapgen.changes.comparer import Comparer, Flights, margin_px
from mapgen.changes.results import CELL_VERSION, Compared
from mapgen.changes.verdict import Judge
from mapgen.config.recipe import Recipe
from mapgen.geo import Window
from mapgen.inference.backends import predictor_for
from mapgen.model.folder import Model
from mapgen.progress import current_monitor, raise_if_cancelled, track
from mapgen.store.cells import CellStore
from mapgen.store.files import fingerprint

# Windows that wait for each thread.
_AHEAD = 4

log = logging.getLogger(__name__)


class Workers(Protocol):
    def predictors(self) -> set[str]:
        """The fingerprints of their predictors."""

    def compare(self, cells: Iterable[Window]) -> Generator[tuple[Window, Compared, str], None, None]:
        """Each cell as it finishes, with the fingerprint of the predictor that compared it."""


class ChangeJob:
    def __init__(self, flights: Flights, model: Model, recipe: Recipe, folder: Path) -> None:
        self._flights, self._model, self._recipe = flights, model, recipe
        self._cell_px, margin = model.card.window_px * recipe.mapping.windows_per_cell, margin_px(model.card)
        settings = recipe.mapping.model_dump(include={"vectors", "thresholds"}), recipe.changes.model_dump()
        self.store = CellStore(
            folder,
            fingerprint("change", CELL_VERSION, model.fingerprint(), settings, self._cell_px),
            lambda cell: fingerprint(
                [mosaic.cell_fingerprint(cell.expand(margin)) for mosaic in (flights.before, flights.after)]
            ),
        )
        self.total = sum(1 for _ in self._cells())
        self.reused = 0
        self.failures: dict[Window, str] = {}

    def run(self) -> None:
        """Each cell is on disk as soon as it is done."""
        with self._workers() as workers, track("Comparing cells", self.total) as update:
            known = set() if self.store.is_empty() else workers.predictors()
            self.reused = sum(self.store.is_finished(cell, known) for cell in self._cells())
            update(self.reused)
            missing = (cell for cell in self._cells() if not self.store.is_finished(cell, known))
            with closing(workers.compare(missing)) as results:
                for count, (cell, result, predictor) in enumerate(results, self.reused + 1):
                    self.store.save(cell, result.encode(), predictor=None if result.error else predictor)
                    if result.error:
                        log.warning("Cell %s failed: %s", cell.key, result.error)
                        self.failures[cell] = result.error
                    update(count)

    def results(self) -> Iterator[Compared]:
        """Call it after `run`."""
        return (Compared.decode(self.store.load(cell)) for cell in self._cells())

    def _cells(self) -> Iterator[Window]:
        return self._flights.cells(self._model.card.resolution_m, self._cell_px)

    def _workers(self) -> AbstractContextManager[Workers]:
        if not (self._recipe.mapping.workers or self._recipe.mapping.scheduler):
            return self._threads()
        from mapgen.changes.remote import open_workers  # Dask's client takes most of a second to import

        name = fingerprint(self.store.root.absolute(), self._flights.after.fingerprint())
        return open_workers(self._flights, self._model, self._recipe, name=f"mapgen-change-{name}")

    @contextmanager
    def _threads(self) -> Iterator[Workers]:
        predictor = predictor_for(self._model, self._recipe.mapping)
        log.info("Comparing on %s in %s.", predictor.device_type, predictor.precision)
        yield _Threads(
            Comparer(self._flights, Judge(predictor, self._recipe.mapping.vectors, self._recipe.changes))
        )


class _Threads:
    def __init__(self, comparer: Comparer) -> None:
        self._comparer, self._predictor = comparer, comparer.judge.predictor.fingerprint

    def predictors(self) -> set[str]:
        return {self._predictor}

    def compare(self, cells: Iterable[Window]) -> Generator[tuple[Window, Compared, str], None, None]:
        comparer, threads, monitor = self._comparer, available_cores(), current_monitor()
        started: deque[tuple[Window, list[Future[Compared]]]] = deque()

        def result_of(part: Future[Compared]) -> Compared:
            raise_if_cancelled(monitor)
            return part.result()

        def oldest() -> tuple[Window, Compared, str]:
            cell, parts = started.popleft()
            return cell, Compared.joined(map(result_of, parts)), self._predictor

        with one_core_pool(threads) as pool:
            for cell in cells:
                started.append((cell, [pool.submit(comparer.attempt, s) for s in comparer.squares(cell)]))
                while sum(len(parts) for _, parts in list(started)[1:]) >= _AHEAD * threads:
                    yield oldest()
            while started:
                yield oldest()
