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

    @contextmanager
    def working_on(self, stage: str) -> Iterator[None]:
        """Around a stage that has no count of its own. A subclass may override this to show it."""
        yield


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
    with current_monitor().working_on(stage):
        yield
    timings_s[stage] = time.monotonic() - started


def raise_if_cancelled(monitor: Monitor) -> None:
    if monitor.cancelled and not monitor.stage_stops_itself:
        raise StoppedError(STOPPED)


class Pace:
    """How far a stage has come, and how long the rest will take."""

    def __init__(self, stage: str, total: int | None = None) -> None:
        self.stage, self.total = stage, total
        self.done = None if total is None else 0
        self._started = time.monotonic()
        # A resumed stage starts part of the way through, so the rate counts from its first report.
        self._first: tuple[int, float] | None = None
        self._due: float | None = None

    def advance(self, done: int) -> None:
        now = time.monotonic()
        self._first = first, since = self._first or (done, now)
        if self.total is not None and done > max(first, self.done or 0):
            self._due = now + (now - since) * (self.total - done) / (done - first)
        self.done = done

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @property
    def remaining_s(self) -> float | None:
        return None if self._due is None else max(0.0, self._due - time.monotonic())

    def describe(self) -> str:
        count = "" if self.total is None else f"{self.done} of {self.total}, "
        if left_s := self.remaining_s:
            return f"{self.stage}: {count}{timedelta(seconds=round(left_s))} left"
        return f"{self.stage}: {count}{timedelta(seconds=round(self.elapsed_s))} so far"


def _log_lines(stage: str, total: int) -> Update:
    pace, reported = Pace(stage, total), time.monotonic()

    def update(done: int) -> None:
        nonlocal reported
        pace.advance(done)
        if time.monotonic() - reported >= LOG_EVERY_S:
            log.info("%s", pace.describe())
            reported = time.monotonic()

    return update
