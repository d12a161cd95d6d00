"""Progress of long stages. The library reports it, and the command line decides how it looks."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

Update = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Update]]

LOG_EVERY_S = 30.0

log = logging.getLogger(__name__)


@contextmanager
def log_lines(description: str, total: int) -> Iterator[Update]:
    """Report through the log, which suits batch jobs and programs that embed mapgen."""
    started = reported = time.monotonic()
    first: int | None = None

    def update(done: int) -> None:
        nonlocal first, started, reported
        now = time.monotonic()
        if first is None:  # a resumed stage starts part of the way through
            first, started = done, now
        if now - reported >= LOG_EVERY_S and done > first:
            left = timedelta(seconds=round((now - started) * (total - done) / (done - first)))
            log.info("%s: %d of %d, %s left", description, done, total, left)
            reported = now

    yield update


_display: Display = log_lines


def set_display(display: Display) -> None:
    global _display
    _display = display


def track(description: str, total: int) -> AbstractContextManager[Update]:
    """Follow a stage: call the yielded function with the number of units that are done."""
    return _display(description, total)


@contextmanager
def timed(timings_s: dict[str, float], stage: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    timings_s[stage] = time.monotonic() - started
