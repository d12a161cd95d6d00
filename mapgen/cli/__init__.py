"""The command line: flags in, progress out. It owns the process, so it handles signals and tunes malloc."""

import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from mapgen.cli import terminal
from mapgen.cli.arguments import normalise_arguments
from mapgen.cli.commands import app
from mapgen.cli.progress_flag import add_progress_flag, asks_for_json
from mapgen.distributed.progress_relay import worker_monitor
from mapgen.errors import InputError, MapgenError, StoppedError
from mapgen.progress import STOPPED, Monitor
from mapgen.signals import on_stop_signals

# What typer turns Ctrl-C into.
_INTERRUPTED = 130

add_progress_flag(app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    words = normalise_arguments(sys.argv[1:] if arguments is None else arguments)
    quiet = os.environ.get("RANK", os.environ.get("HOROVOD_RANK", "0")) != "0"
    with terminal.set_up(quiet=quiet, is_helper=quiet or words[:1] == ["train-worker"]) as display:
        if asks_for_json(words):
            display.start_json()
        try:
            _run(words, worker_monitor() or display, shows_usage=not display.is_json)
        except MapgenError as error:
            _fail(display, error)
        except Exception as error:
            if not display.is_json:
                raise
            if explain_usage := getattr(error, "format_message", None):  # typer does not export the class
                _fail(display, InputError(explain_usage()))
            _fail(display, MapgenError(f"{type(error).__name__}: {error}"), traceback.format_exc())


def _run(words: list[str], monitor: Monitor, *, shows_usage: bool) -> None:
    try:
        # A scheduler's SIGTERM is a request to stop, like Ctrl-C.
        with monitor.watching(), on_stop_signals(lambda *_: _stop(monitor)):
            sys.exit(app(words, prog_name="mapgen", standalone_mode=shows_usage) or 0)
    except SystemExit as leaving:
        if leaving.code != _INTERRUPTED:
            raise
        raise StoppedError(STOPPED) from None
    except OSError as error:
        if isinstance(error, MapgenError) or error.filename is None:
            raise
        raise MapgenError(
            f"Cannot use {error.filename}: {error.strerror}. Correct that and run again."
        ) from error


def _stop(monitor: Monitor) -> None:
    """Training needs time to write its checkpoint. Other stages save as they go, and can end at once."""
    if not monitor.stage_stops_itself:
        raise KeyboardInterrupt
    monitor.cancel()


def _fail(display: terminal.Display, error: MapgenError, trace: str | None = None) -> NoReturn:
    display.show_error(error, traceback=trace)
    sys.exit(error.exit_code)
