"""What a command says on stderr: bars on a terminal, a line now and then elsewhere, or JSON for a program."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr
from contextvars import ContextVar
from typing import TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mapgen.cli.heartbeat import Heartbeat
from mapgen.cli.json_lines import JsonLines, StrayText
from mapgen.errors import InputError, MapgenError, StoppedError
from mapgen.progress import Monitor, Pace, Update

# It holds `json` for the processes that a command starts.
PROGRESS_VARIABLE = "MAPGEN_PROGRESS"
LINE_EVERY_S, JSON_EVERY_S = 10.0, 2.0

# For the stages that `timed` names as run.json does.
_STAGE_NAMES = {"open": "Opening imagery", "labels": "Reading labels", "writing": "Writing files"}

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
log = logging.getLogger("mapgen")


class Display(Monitor):
    """A quiet process shows warnings only. A helper works for another process, which tells the outcome."""

    def __init__(self, stack: ExitStack, *, quiet: bool, is_helper: bool) -> None:
        super().__init__()
        self._stack, self._quiet, self._is_helper = stack, quiet, is_helper
        self._json: JsonLines | None = None
        self._heartbeat: Heartbeat | None = None
        stack.callback(self._stop_heartbeat)

    def start_lines(self) -> None:
        """For a long command. A terminal has bars instead."""
        if not (self._json or console.is_terminal):
            self._start_heartbeat(lambda pace: log.info("%s", pace.describe()), LINE_EVERY_S)

    def start_json(self) -> None:
        if self._json:
            return
        self._json = JsonLines(sys.stderr)
        self._stack.enter_context(redirect_stderr(cast(TextIO, StrayText(self._json, sys.stderr))))
        if PROGRESS_VARIABLE not in os.environ:
            self._stack.callback(os.environ.pop, PROGRESS_VARIABLE, None)
        os.environ[PROGRESS_VARIABLE] = "json"
        self._start_heartbeat(self._json.progress, JSON_EVERY_S)

    @property
    def is_json(self) -> bool:
        return self._json is not None

    @contextmanager
    def display(self, stage: str, total: int) -> Iterator[Update]:
        if self._heartbeat:
            shown = self._heartbeat.stage(stage, total)
        elif console.is_terminal and not self._quiet:
            shown = _bar(stage, total)
        else:
            shown = super().display(stage, total)
        with shown as update:
            yield update

    @contextmanager
    def working_on(self, stage: str) -> Iterator[None]:
        name = _STAGE_NAMES.get(stage, stage.capitalize())
        with self._heartbeat.stage(name) if self._heartbeat else nullcontext():
            yield

    def show_message(self, text: str, *, is_warning: bool) -> None:
        if self._json:
            self._json.write("warning" if is_warning else "log", message=text)
        else:
            console.print(f"Warning: {text}" if is_warning else text, style="yellow" if is_warning else None)

    def show_result(self, result: object, text: str | None) -> None:
        self._stop_heartbeat()
        if self._json and not self._is_helper:
            self._json.write("result", message=text, result=result)
        elif text and not self._json:
            console.print(text)

    def show_error(self, error: MapgenError, *, traceback: str | None = None) -> None:
        self._stop_heartbeat()
        stopped = isinstance(error, StoppedError)
        if self._json is None:
            console.print(str(error) if stopped else f"Error: {error}", style="red")
        elif self._is_helper:
            self._json.write("warning", message=traceback or str(error))
        else:
            kind = "stopped" if stopped else "input" if isinstance(error, InputError) else "failure"
            self._json.write(
                "error", kind=kind, message=str(error), exit_code=error.exit_code, traceback=traceback
            )

    def _start_heartbeat(self, report: Callable[[Pace], None], every_s: float) -> None:
        if not (self._quiet or self._is_helper):
            self._heartbeat = Heartbeat(report, every_s=every_s, eager=self.is_json)
            self.on_progress = self._heartbeat.relay

    def _stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.close()


class _Handler(logging.Handler):
    def __init__(self, display: Display) -> None:
        super().__init__()
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        self._display.show_message(self.format(record), is_warning=record.levelno >= logging.WARNING)


_display: ContextVar[Display] = ContextVar("display")


@contextmanager
def set_up(*, quiet: bool, is_helper: bool) -> Iterator[Display]:
    with ExitStack() as stack:
        display = Display(stack, quiet=quiet, is_helper=is_helper)
        stack.callback(_display.reset, _display.set(display))
        log.handlers = [_Handler(display)]
        log.setLevel(logging.WARNING if quiet else logging.INFO)
        yield display


def current_display() -> Display:
    return _display.get()


def show_result(result: object, text: str | None = None) -> None:
    """End a command with what its function returned, and the words for people."""
    current_display().show_result(result, text)


@contextmanager
def _bar(stage: str, total: int) -> Iterator[Update]:
    columns = TextColumn("{task.description:<20}"), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, TimeRemainingColumn(elapsed_when_finished=True), console=console, refresh_per_second=2
    ) as bars:
        task = bars.add_task(stage, total=total)
        yield lambda done: bars.update(task, completed=done)
