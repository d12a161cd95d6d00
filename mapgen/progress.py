"""Following and cancelling a job. Stages report with `track`, and the caller's `Monitor` receives it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta

from mapgen.errors import StoppedError

Update = Callable[[int], None]

LOG_EVERY_S = 30.0
STOPPED = "Stopped. Finished work is kept, and the same command goes on from there."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """How far one stage of a job has come. A resumed stage starts part of the way through."""

    stage: str
    done: int
    total: int


class Monitor:
    """Follows the jobs that start within `with monitor.watching():` in one thread, and can cancel them.

    `on_progress` is called in the job's thread. Without it, progress goes to the log.
    """

    def __init__(self, on_progress: Callable[[Progress], object] | None = None) -> None:
        self.on_progress = on_progress
        self._cancelled = False
        self._stop_handlers: list[Callable[[], None]] = []

    @contextmanager
    def watching(self) -> Iterator["Monitor"]:
        token = _monitor.set(self)
        try:
            yield self
        finally:
            _monitor.reset(token)

    def cancel(self) -> None:
        """Make the job save its work and raise StoppedError. Any thread or signal handler may call it."""
        self._cancelled = True
        for handler in tuple(self._stop_handlers):
            handler()

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    @property
    def stage_stops_itself(self) -> bool:
        """Whether the running stage has state to save, so that it must be cancelled, not interrupted."""
        return bool(self._stop_handlers)

    @contextmanager
    def display(self, stage: str, total: int) -> Iterator[Update]:
        """Show one stage. A subclass may override this, as the command line's bars do."""
        if (report := self.on_progress) is None:
            yield _log_lines(stage, total)
            return

        def update(done: int) -> None:
            report(Progress(stage, done, total))

        yield update


_monitor: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


def current_monitor() -> Monitor:
    return _monitor.get() or Monitor()


@contextmanager
def track(name: str, total: int) -> Iterator[Update]:
    """Report a stage: call the yielded function with the number of units that are done.

    Once the job is cancelled that call raises StoppedError, so save a unit before reporting it.
    """
    monitor = current_monitor()
    raise_if_cancelled(monitor)
    with monitor.display(name, total) as show:

        def update(done: int) -> None:
            show(done)
            raise_if_cancelled(monitor)

        yield update


@contextmanager
def on_cancel(request_stop: Callable[[], None]) -> Iterator[None]:
    """Within the block, cancelling calls `request_stop` instead of raising, so that the block can save first.

    The call may come from any thread or from a signal handler, and more than once.
    """
    monitor = current_monitor()
    monitor._stop_handlers.append(request_stop)
    try:
        if monitor.cancelled:
            request_stop()
        yield
    finally:
        monitor._stop_handlers.remove(request_stop)


@contextmanager
def timed(timings_s: dict[str, float], stage: str) -> Iterator[None]:
    """Record how long a stage takes. A cancelled job does not start it."""
    raise_if_cancelled(current_monitor())
    started = time.monotonic()
    yield
    timings_s[stage] = time.monotonic() - started


def raise_if_cancelled(monitor: Monitor) -> None:
    if monitor.cancelled and not monitor.stage_stops_itself:
        raise StoppedError(STOPPED)


def _log_lines(stage: str, total: int) -> Update:
    started = reported = time.monotonic()
    first: int | None = None

    def update(done: int) -> None:
        nonlocal first, started, reported
        now = time.monotonic()
        if first is None:  # a resumed stage starts part of the way through
            first, started = done, now
        if now - reported >= LOG_EVERY_S and done > first:
            left = timedelta(seconds=round((now - started) * (total - done) / (done - first)))
            log.info("%s: %d of %d, %s left", stage, done, total, left)
            reported = now

    return update
