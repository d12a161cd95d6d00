"""Mapping every cell that an output folder does not hold yet."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import tee
from pathlib import Path

from mapgen.batch.threads import map_on_threads
from mapgen.config.mapping import MappingSettings
from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.backends import predictor_for
from mapgen.inference.mapper import Mapper
from mapgen.inference.results import CELL_VERSION, CellResult, decode_coverage
from mapgen.model.folder import Model
from mapgen.progress import track
from mapgen.store.cells import CellStore
from mapgen.store.coverage import CoveragePolygon
from mapgen.store.files import fingerprint

# The vector settings that only the stitch reads, so that a change of one maps no cell again.
STITCH_SETTINGS = {"max_faint_m", "max_gap_m", "min_spur_m", "min_junction_spacing_m", "min_island_m"}

log = logging.getLogger(__name__)


class CellJob:
    def __init__(self, mosaic: Mosaic, model: Model, settings: MappingSettings, folder: Path) -> None:
        self._mosaic, self._model, self._settings = mosaic, model, settings
        self._on_dask = bool(settings.workers or settings.scheduler)
        # With Dask this process only stitches, and leaves the GPUs to the workers.
        predictor = predictor_for(model, settings, device="cpu" if self._on_dask else None)
        if not self._on_dask:
            log.info("Mapping on %s in %s.", predictor.device_type, predictor.precision)
        self.mapper = Mapper(predictor, settings)
        vectors = settings.vectors.model_dump(exclude=STITCH_SETTINGS)
        self.store = CellStore(
            folder,
            fingerprint(CELL_VERSION, model.fingerprint(), settings.quality, vectors, self.mapper.cell_px),
            lambda cell: mosaic.cell_fingerprint(cell.expand(model.card.halo_px)),
        )
        self.total = sum(1 for _ in self._cells())
        # How many cells came from an earlier run. It is known once `results` is used up.
        self.reused = 0
        self.failures: dict[Window, str] = {}
        # The workers' time by stage, for the cells that this run mapped.
        self.cpu_s = Counter[str]()

    def results(self) -> Generator[CellResult, None, None]:
        """Every cell in the order that the stitch needs. Each is on disk before it is yielded."""
        return self._from_dask() if self._on_dask else self._from_threads()

    def coverage(self) -> Iterator[CoveragePolygon]:
        """Call it once `results` is used up."""
        return (patch for cell in self._cells() for patch in decode_coverage(self.store.load(cell)))

    def _cells(self) -> Iterator[Window]:
        return self.mapper.cells(self._mosaic)

    def _from_threads(self) -> Generator[CellResult, None, None]:
        predictor = self.mapper.predictor.fingerprint
        plan, ahead = tee((cell, self.store.is_finished(cell, {predictor})) for cell in self._cells())
        fresh = map_on_threads(self.mapper, self._mosaic, (cell for cell, finished in ahead if not finished))
        with closing(fresh), track("Mapping cells", self.total) as update:
            for done, (cell, finished) in enumerate(plan):
                update(done)
                if finished:
                    self.reused += 1
                    yield CellResult.decode(self.store.load(cell))
                else:
                    result = next(fresh)
                    self._save(cell, result.encode(), result.error, result.cpu_s, predictor)
                    yield result
            update(self.total)

    def _from_dask(self) -> Generator[CellResult, None, None]:
        """The stitch waits until all cells are done, so that it never holds up a large cluster."""
        from mapgen.batch.remote import open_remote_job  # Dask's client takes most of a second to import

        name = f"mapgen-{fingerprint(self.store.root.absolute(), self._mosaic.fingerprint())}"
        with open_remote_job(self._model, self._mosaic, self._settings, name=name) as job:
            # The workers' precision counts, and not that of this process.
            predictors = set() if self.store.is_empty() else job.predictors()
            self.reused = sum(self.store.is_finished(cell, predictors) for cell in self._cells())
            missing = (cell for cell in self._cells() if not self.store.is_finished(cell, predictors))
            with track("Mapping cells", self.total) as update:
                update(self.reused)
                for count, (cell, mapped) in enumerate(job.map_cells(missing), self.reused + 1):
                    self._save(cell, mapped.data, mapped.error, mapped.cpu_s, mapped.predictor)
                    update(count)
        with track("Stitching cells", self.total) as update:
            for count, cell in enumerate(self._cells(), 1):
                yield CellResult.decode(self.store.load(cell))
                update(count)

    def _save(
        self, cell: Window, data: bytes, error: str | None, cpu_s: dict[str, float], predictor: str
    ) -> None:
        self.store.save(cell, data, predictor=predictor if error is None else None)
        self.cpu_s.update(cpu_s)
        if error is not None:
            log.warning("Cell %s failed: %s", cell.key, error)
            self.failures[cell] = error
