"""Downloading the imagery of the next squares while the present ones are mapped."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from mapgen.geo import Window
from mapgen.imagery.access import CONNECTIONS
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.windows import read_extent
from mapgen.model.card import ModelCard

# How far downloads may run ahead of the squares that have been begun. What they fetch waits on disk.
SQUARES_AHEAD = 32

# For the whole process, because each thread keeps its connection. None starts until a URL is read.
_downloads = ThreadPoolExecutor(CONNECTIONS, "mapgen-download")


class ReadAhead:
    """Any thread may call it. For local files it does nothing."""

    def __init__(self, mosaic: Mosaic, card: ModelCard) -> None:
        self._mosaic, self._card = mosaic, card
        self._lock = threading.Lock()
        self._expected: deque[Window] = deque()
        self._running: list[Future[None]] = []
        self._allowed = SQUARES_AHEAD

    def expect(self, squares: Sequence[Window]) -> None:
        """These will be mapped after those that were expected before."""
        self._advance(squares, begun=0)

    def begin(self, squares: Sequence[Window]) -> None:
        self._advance((), begun=len(squares))

    def close(self) -> None:
        with self._lock:
            self._expected.clear()
            running = [download for download in self._running if not download.cancel()]
        wait(running)  # or they would use the mosaic after it is closed

    def _advance(self, expected: Sequence[Window], *, begun: int) -> None:
        if not self._mosaic.can_prefetch:
            return
        with self._lock:
            self._expected += expected
            self._allowed += begun
            self._running = [download for download in self._running if not download.done()]
            while self._allowed and self._expected:
                self._allowed -= 1
                self._running.append(_downloads.submit(self._download, self._expected.popleft()))

    def _download(self, square: Window) -> None:
        if window := read_extent(self._card, self._mosaic, square):
            self._mosaic.prefetch(window)
