"""Mapping imagery one cell at a time."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mapgen.config.mapping import MappingSettings
from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic, Pixels
from mapgen.inference.answers import Answers, answer_keys, decode_answer, encode_answer, question
from mapgen.inference.extract import extract
from mapgen.inference.results import CellResult, WindowResult
from mapgen.inference.windows import WindowInput, predict_windows, read_extent, window_input
from mapgen.inference.zones import near_zone_edge, own_pixels
from mapgen.model.predictor import Prediction, Predictor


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

    def __init__(
        self, predictor: Predictor, settings: MappingSettings, *, answers: Answers | None = None
    ) -> None:
        """With `answers`, the network's are kept there, and those that are there spare it the work."""
        self.predictor, self._answers = predictor, answers
        self.settings = settings
        self.cell_px = predictor.card.window_px * settings.windows_per_cell

    def cells(self, mosaic: Mosaic) -> Iterator[Window]:
        return mosaic.cells(self.predictor.card.resolution_m, self.cell_px)

    def map_cell(self, mosaic: Mosaic, cell: Window) -> CellResult:
        """A cell is any whole number of the model's windows. A broken file raises a SourceError."""
        clock = StageClock()
        batches = (self.map_squares(mosaic, squares, clock) for squares in self.batches(mosaic, cell))
        return CellResult(cell, [window for batch in batches for window in batch], cpu_s=dict(clock.cpu_s))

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
            frames = [(square, seen) for square in squares if (seen := read_extent(card, mosaic, square))]
            inputs = [window_input(square, (read or mosaic.read)(seen)) for square, seen in frames]
        with clock.stage("network"):
            answers = self._predict(mosaic, [own for own in inputs if own and _is_own(own)])
        with clock.stage("vectorizing"):
            return [
                extract(*answer, mosaic.images, card.thresholds, self.settings.vectors) for answer in answers
            ]

    def _predict(self, mosaic: Mosaic, inputs: list[WindowInput]) -> list[tuple[WindowInput, Prediction]]:
        if self._answers is None:
            return list(predict_windows(self.predictor, inputs))
        keys = {
            own.square: answer_keys(mosaic, own.square, self.predictor.card)[own.square] for own in inputs
        }
        asked = {own.square: question(own, self.predictor) for own in inputs}
        kept = {
            square: decode_answer(self._answers.get(key), to=asked[square]) for square, key in keys.items()
        }
        found = [(own, answer.heads) for own in inputs if (answer := kept[own.square])]
        for own, heads in predict_windows(self.predictor, [own for own in inputs if not kept[own.square]]):
            self._answers[keys[own.square]] = encode_answer(own, heads, to=asked[own.square])
            found.append((own, heads))
        return found


def _is_own(window_in: WindowInput) -> bool:
    """Whether the square has imagery in its own zone. Mapping other squares would make cell size matter."""
    if not near_zone_edge(window_in.core, 2 * window_in.core.grid.resolution_m):
        return True
    return bool((own_pixels(window_in.core) & window_in.pixels.valid[window_in.slices]).any())
