"""Progress by the clock, so that a job is heard from also during one long step."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mapgen.progress import Pace, Progress, Update

# Changes are reported no more often than this.
_MIN_GAP_S = 0.25


class Heartbeat:
    """Reports the innermost stage every `every_s`. If `eager`, also each stage's start and changes."""

    def __init__(self, report: Callable[[Pace], None], *, every_s: float, eager: bool) -> None:
        self._report, self._every_s, self._eager = report, every_s, eager
        self._stages = [Pace("Working")]
        self._relayed: Pace | None = None
        self._reported_at, self._lock = time.monotonic(), threading.RLock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="mapgen-heartbeat", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Update]:
        pace = self._open(name, total)
        try:
            yield lambda done: self._advance(pace, done)
        finally:
            with self._lock:
                self._end_relayed()
                self._stages.remove(pace)

    def relay(self, progress: Progress) -> None:
        """Take a report from a worker process, whose stages do not say when they end."""
        pace = self._relayed
        if pace is None or (pace.stage, pace.total) != (progress.stage, progress.total):
            self._end_relayed()
            pace = self._relayed = self._open(progress.stage, progress.total)
        self._advance(pace, progress.done)

    def _open(self, name: str, total: int | None) -> Pace:
        pace = Pace(name, total)
        with self._lock:
            self._stages.append(pace)
            if self._eager:
                self._say(pace)
        return pace

    def _end_relayed(self) -> None:
        with self._lock:
            if self._relayed:
                self._stages.remove(self._relayed)
                self._relayed = None

    def _advance(self, pace: Pace, done: int) -> None:
        with self._lock:
            changed = done != pace.done
            pace.advance(done)
            is_due = done == pace.total or time.monotonic() - self._reported_at >= _MIN_GAP_S
            if self._eager and changed and is_due:
                self._say(pace)

    def _say(self, pace: Pace) -> None:
        self._reported_at = time.monotonic()
        self._report(pace)

    def _beat(self) -> None:
        while not self._stopped.wait(self._reported_at + self._every_s - time.monotonic()):
            with self._lock:
                if time.monotonic() >= self._reported_at + self._every_s:
                    self._say(self._stages[-1])
