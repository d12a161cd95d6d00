"""Logs and progress bars on stderr."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mapgen.progress import Monitor, Update

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print(
            ("Warning: " if warning else "") + self.format(record), style="yellow" if warning else None
        )


def set_up(*, quiet: bool) -> Monitor:
    """Bars on a terminal, and a log line now and then elsewhere. A quiet process shows warnings only."""
    log = logging.getLogger("mapgen")
    log.handlers = [_ConsoleHandler()]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    return _Bars() if console.is_terminal and not quiet else Monitor()


class _Bars(Monitor):
    @contextmanager
    def display(self, stage: str, total: int) -> Iterator[Update]:
        columns = TextColumn("{task.description:<20}"), BarColumn(), MofNCompleteColumn()
        with Progress(
            *columns, TimeRemainingColumn(elapsed_when_finished=True), console=console, refresh_per_second=2
        ) as bars:
            task = bars.add_task(stage, total=total)
            yield lambda done: bars.update(task, completed=done)
