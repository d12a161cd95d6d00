"""Mapping that goes on past a failure: it tries again, saves what it can, and marks the rest."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import shapely

from mapgen.batch.read_ahead import ReadAhead
from mapgen.errors import SourceError
from mapgen.geo import Window
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic, Pixels
from mapgen.inference.mapper import Mapper, StageClock
from mapgen.inference.results import CellResult, WindowResult
from mapgen.store.coverage import CoveragePolygon, failed_polygons, polygons
from mapgen.vectorize.graph import Graph

ATTEMPTS = 2

log = logging.getLogger(__name__)


def attempt_squares(mapper: Mapper, mosaic: Mosaic, cell: Window, squares: Sequence[Window]) -> CellResult:
    """Map part of a cell. A failure is returned in the result."""
    clock, reason = StageClock(), ""
    for _ in range(ATTEMPTS):
        reader = _TolerantReader(mosaic)
        try:
            windows = mapper.map_squares(mosaic, squares, clock, read=reader.read)
        except (
            Exception
        ) as error:  # one cell must not end a state's run: it is listed, and the exit code is 1
            log.debug("Cell %s failed", cell.key, exc_info=True)
            reason = f"{type(error).__name__}: {error}"
            continue
        gaps = [
            _failed_window(mosaic, square, image, windows) for square in squares for image in reader.broken
        ]
        return CellResult(cell, windows + gaps, " ".join(reader.broken.values()) or None, dict(clock.cpu_s))
    return CellResult(cell, [_failed_window(mosaic, square) for square in squares], reason)


def attempt_cell(mapper: Mapper, mosaic: Mosaic, cell: Window) -> CellResult:
    batches, parts = mapper.batches(mosaic, cell), []
    with closing(ReadAhead(mosaic, mapper.predictor.card)) as ahead:
        for batch in batches:
            ahead.expect(batch)
        for batch in batches:
            ahead.begin(batch)
            parts.append(attempt_squares(mapper, mosaic, cell, batch))
    return combine(cell, parts)


def failed_cell(mosaic: Mosaic, cell: Window, reason: str) -> CellResult:
    return CellResult(cell, [_failed_window(mosaic, cell)], reason)


def combine(cell: Window, parts: Iterable[CellResult]) -> CellResult:
    windows, error, cpu_s = [], None, Counter[str]()
    for part in parts:
        windows += part.windows
        error = error or part.error
        cpu_s.update(part.cpu_s)
    return CellResult(cell, windows, error, dict(cpu_s))


@dataclass
class _TolerantReader:
    """Leaves out the images that cannot be read, so that the files beside a broken one are still mapped."""

    mosaic: Mosaic
    broken: dict[Image, str] = field(default_factory=dict)

    def read(self, window: Window) -> Pixels:
        try:
            return self.mosaic.read(window)
        except SourceError:
            return self._read_each(window)  # this also serves as the retry

    def _read_each(self, window: Window) -> Pixels:
        rgb, source = np.zeros((3, *window.shape), np.uint8), np.full(window.shape, -1, np.int32)
        for image in self.mosaic.images_in(window):
            try:
                pixels = self.mosaic.read(window, image=image)
            except SourceError as error:
                self.broken[image] = str(error)
                continue
            free = pixels.valid & (source < 0)
            np.copyto(rgb, pixels.rgb, where=free)
            np.copyto(source, pixels.source, where=free)
        return Pixels(window, rgb, source >= 0, source)


def _failed_window(
    mosaic: Mosaic, square: Window, image: Image | None = None, mapped: Sequence[WindowResult] = ()
) -> WindowResult:
    """A result that only marks as failed the unmapped ground of a square, or of one image in it."""
    lost = mosaic.extent(square, image=image)
    done = shapely.union_all([patch.geometry for window in mapped for patch in window.coverage])
    left = [shapely.difference(patch.geometry, done) for patch in (failed_polygons(lost) if lost else [])]
    coverage = [CoveragePolygon(part, "failed") for ground in left for part in polygons(ground)]
    return WindowResult(square, [], [], Graph.empty(), [], coverage)
