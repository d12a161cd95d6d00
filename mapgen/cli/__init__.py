"""The command line: flags in, progress out. It owns the process, so it handles signals and tunes malloc."""

import os
import sys
from collections.abc import Sequence

from mapgen.cli import terminal
from mapgen.cli.arguments import normalise_arguments
from mapgen.cli.commands import app
from mapgen.distributed.progress_relay import worker_monitor
from mapgen.errors import MapgenError, StoppedError
from mapgen.progress import STOPPED, Monitor
from mapgen.signals import on_stop_signals

# What typer turns Ctrl-C into.
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    display = terminal.set_up(quiet=os.environ.get("RANK", os.environ.get("HOROVOD_RANK", "0")) != "0")
    monitor = worker_monitor() or display
    try:
        # A scheduler's SIGTERM is a request to stop, like Ctrl-C.
        with monitor.watching(), on_stop_signals(lambda *_: _stop(monitor)):
            app(normalise_arguments(sys.argv[1:] if arguments is None else arguments), prog_name="mapgen")
    except SystemExit as leaving:
        if leaving.code != _INTERRUPTED:
            raise
        _fail(StoppedError(STOPPED))
    except MapgenError as error:
        _fail(error)
    except OSError as error:
        if error.filename is None:
            raise
        _fail(MapgenError(f"Cannot use {error.filename}: {error.strerror}. Correct that and run again."))


def _stop(monitor: Monitor) -> None:
    """Training needs time to write its checkpoint. Other stages save as they go, and can end at once."""
    if not monitor.stage_stops_itself:
        raise KeyboardInterrupt
    monitor.cancel()


def _fail(error: MapgenError) -> None:
    terminal.console.print(str(error) if isinstance(error, StoppedError) else f"Error: {error}", style="red")
    sys.exit(error.exit_code)
