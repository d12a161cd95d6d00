"""From imagery to features: cell by cell, and then stitched."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from mapgen.config.mapping import MappingSettings
from mapgen.geo import Feature, Window
from mapgen.imagery.mosaic import Mosaic, Pixels
from mapgen.inference.extract import extract
from mapgen.inference.results import CellResult, WindowResult
from mapgen.inference.stitch import stitch_cells
from mapgen.inference.windows import View, frame, predict_views, view_of
from mapgen.inference.zones import near_zone_edge, own_pixels
from mapgen.networks.predictor import Predictor


class StageClock:
    """The CPU time of one thread, by stage."""

    def __init__(self) -> None:
        self.cpu_s: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self.cpu_s[name] += time.thread_time() - started


class Mapper:
    """Works in the calling thread, and any number of threads may call it at once."""

    def __init__(self, predictor: Predictor, settings: MappingSettings) -> None:
        self.predictor = predictor
        self.settings = settings
        self.cell_px = predictor.card.window_px * settings.windows_per_cell

    def cells(self, mosaic: Mosaic) -> Iterator[Window]:
        return mosaic.cells(self.predictor.card.resolution_m, self.cell_px)

    def features(self, mosaic: Mosaic) -> Iterator[Feature]:
        """The whole map, as `mapgen predict` writes it."""
        return self.stitch(mosaic, (self.map_cell(mosaic, cell) for cell in self.cells(mosaic)))

    def map_cell(self, mosaic: Mosaic, cell: Window) -> CellResult:
        """A cell is any whole number of the model's windows. A broken file raises a SourceError."""
        clock = StageClock()
        batches = (self.map_squares(mosaic, squares, clock) for squares in self.batches(mosaic, cell))
        return CellResult(cell, [window for batch in batches for window in batch], cpu_s=dict(clock.cpu_s))

    def stitch(self, mosaic: Mosaic, results: Iterable[CellResult]) -> Iterator[Feature]:
        """Join cells, which come in the order of `cells`. Any of them may be left out."""
        return stitch_cells(results, mosaic.images, self.predictor.card, self.settings.vectors)

    def batches(self, mosaic: Mosaic, cell: Window) -> list[list[Window]]:
        """The cell's squares of the lattice that imagery may cover, as many at a time as the device takes."""
        card, size = self.predictor.card, self.predictor.batch_size
        covered = mosaic.extent(cell.expand(card.halo_px))
        squares = [
            square for square in cell.cells(card.window_px) if covered and covered.intersection(square)
        ]
        return [squares[first : first + size] for first in range(0, len(squares), size)]

    def map_squares(
        self,
        mosaic: Mosaic,
        squares: Sequence[Window],
        clock: StageClock,
        *,
        read: Callable[[Window], Pixels] | None = None,
    ) -> list[WindowResult]:
        card = self.predictor.card
        with clock.stage("reading"):
            frames = [(square, seen) for square in squares if (seen := frame(card, mosaic, square))]
            views = [view_of(square, (read or mosaic.read)(seen)) for square, seen in frames]
        with clock.stage("network"):
            answers = list(predict_views(self.predictor, [view for view in views if view and _is_own(view)]))
        with clock.stage("vectorizing"):
            return [
                extract(*answer, mosaic.images, card.thresholds, self.settings.vectors) for answer in answers
            ]


def _is_own(view: View) -> bool:
    """Whether the square has imagery in its own zone. Only a large cell would bring the others along."""
    if not near_zone_edge(view.core, 2 * view.core.grid.resolution_m):
        return True
    return bool((own_pixels(view.core) & view.pixels.valid[view.slices]).any())
