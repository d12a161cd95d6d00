"""Mapping every cell that an output folder does not hold yet."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mapgen.batch.threads import map_on_threads
from mapgen.config.mapping import MappingSettings
from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.answers import AnswerFolder, answer_keys
from mapgen.inference.backends import predictor_for
from mapgen.inference.mapper import Mapper
from mapgen.inference.results import CELL_VERSION
from mapgen.model.folder import Model
from mapgen.progress import current_monitor, raise_if_cancelled, track
from mapgen.store.cells import CellStore
from mapgen.store.files import fingerprint

if TYPE_CHECKING:
    from mapgen.batch.remote import RemoteJob

Result = TypeVar("Result")

# The vector settings that only the stitch reads, so that a change of one maps no cell again.
STITCH_SETTINGS = {"max_faint_m", "max_gap_m", "min_spur_m", "min_junction_spacing_m", "min_island_m"}

log = logging.getLogger(__name__)


class CellJob:
    def __init__(self, mosaic: Mosaic, model: Model, settings: MappingSettings, folder: Path) -> None:
        self._mosaic, self._model, self.settings = mosaic, model, settings
        self.card = model.card.with_thresholds(settings.thresholds)
        self._on_dask = bool(settings.workers or settings.scheduler)
        self._cell_px = model.card.window_px * settings.windows_per_cell
        vectors = settings.vectors.model_dump(exclude=STITCH_SETTINGS)
        self._answers_folder = folder.with_name("answers")
        network = fingerprint(model.fingerprint(), settings.quality, settings.precision, settings.skip_empty)
        self.answers = AnswerFolder(self._answers_folder / network) if settings.probabilities else None
        method = model.fingerprint(), settings.quality, vectors, self.card.thresholds, settings.probabilities
        self.store = CellStore(
            folder,
            fingerprint(CELL_VERSION, *method, self._cell_px),
            lambda cell: mosaic.cell_fingerprint(cell.expand(model.card.halo_px)),
        )
        if self.answers is not None and not self.answers.folder.exists():  # no cell is whole without them
            shutil.rmtree(folder / self.store.method, ignore_errors=True)
        self.total = sum(1 for _ in self.cells())
        # How many cells came from an earlier run. It is known once `map_cells` is used up.
        self.reused = 0
        self.failures: dict[Window, str] = {}
        # The workers' time by stage. Cells that were reused do not count.
        self.cpu_s = Counter[str]()
        self._held = ExitStack()
        self._remote: RemoteJob | None = None

    def cells(self) -> Iterator[Window]:
        return self._mosaic.cells(self.card.resolution_m, self._cell_px)

    def tidy(self) -> None:
        """Delete what other models and settings left."""
        self.store.tidy()
        for folder in self._answers_folder.glob("*"):
            if self.answers is None or folder != self.answers.folder:
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold the threads or the cluster, for `map_cells` and `run`."""
        with self._held:
            if self._on_dask:
                from mapgen.batch.remote import open_remote_job  # Dask's client takes most of a second

                name = f"mapgen-{fingerprint(self.store.root.absolute(), self._mosaic.fingerprint())}"
                self._remote = self._held.enter_context(
                    open_remote_job(self._model, self._mosaic, self.settings, name=name)
                )
            yield

    def map_cells(self) -> Iterator[Window]:
        """Every cell, in the order of `cells`, once it is in the store.

        Threads map on while the caller works. A cluster first maps all, so that nothing holds it up.
        """
        if self._remote is None:
            return self._held.enter_context(closing(self._map_on_threads()))
        self._map_on_dask(self._remote)
        return self.cells()

    def run(
        self, stage: str, tasks: Iterable[Callable[[], Result]], count: int
    ) -> Generator[Result, None, None]:
        """Run tasks on the cluster, or else in this thread, and yield their results as they finish."""
        if self._remote is None:
            for task in tasks:
                raise_if_cancelled(current_monitor())
                yield task()
            return
        with track(stage, count) as update:
            update(0)
            for done, result in enumerate(self._remote.run(tasks), 1):
                yield result
                update(done)

    def _map_on_threads(self) -> Generator[Window, None, None]:
        mapper = Mapper(predictor_for(self._model, self.settings), self.settings, answers=self.answers)
        log.info("Mapping on %s in %s.", mapper.predictor.device_type, mapper.predictor.precision)
        predictor = mapper.predictor.fingerprint
        plan, ahead = tee((cell, self.store.is_finished(cell, {predictor})) for cell in self.cells())
        fresh = map_on_threads(mapper, self._mosaic, (cell for cell, finished in ahead if not finished))
        with closing(fresh), track("Mapping cells", self.total) as update:
            for done, (cell, finished) in enumerate(plan):
                update(done)
                if finished:
                    self.reused += 1
                else:
                    result = next(fresh)
                    self._save(cell, result.encode(), result.error, result.cpu_s, predictor)
                    del result
                yield cell
            update(self.total)

    def _map_on_dask(self, remote: "RemoteJob") -> None:
        predictors = set() if self.store.is_empty() else remote.predictors()
        finished = [bool(predictors) and self.store.is_finished(cell, predictors) for cell in self.cells()]
        missing = (cell for cell, is_done in zip(self.cells(), finished, strict=True) if not is_done)
        self.reused = sum(finished)
        with track("Mapping cells", self.total) as update:
            update(self.reused)
            for count, (cell, mapped) in enumerate(
                remote.map_cells(map(self._request, missing)), self.reused + 1
            ):
                if self.answers is not None:
                    self.answers.update(mapped.answers)
                self._save(cell, mapped.data, mapped.error, mapped.cpu_s, mapped.predictor)
                update(count)

    def _request(self, cell: Window) -> tuple[Window, dict[str, bytes] | None]:
        if self.answers is None:
            return cell, None
        keys = answer_keys(self._mosaic, cell, self.card).values()
        return cell, {key: self.answers[key] for key in keys if key in self.answers}

    def _save(
        self, cell: Window, data: bytes, error: str | None, cpu_s: dict[str, float], predictor: str
    ) -> None:
        self.store.save(cell, data, predictor=predictor if error is None else None)
        self.cpu_s.update(cpu_s)
        if error is not None:
            log.warning("Cell %s failed: %s", cell.key, error)
            self.failures[cell] = error
