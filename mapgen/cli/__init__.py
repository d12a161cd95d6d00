"""Flags in, progress out."""

import os
import signal
import sys
from collections.abc import Sequence

from mapgen.cli import terminal
from mapgen.cli.arguments import regroup
from mapgen.cli.commands import app
from mapgen.errors import MapgenError, StoppedError
from mapgen.signals import on_stop_signals

# What typer turns Ctrl-C into.
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    terminal.set_up(quiet=os.environ.get("RANK", os.environ.get("HOROVOD_RANK", "0")) != "0")
    try:
        # A scheduler's SIGTERM is a request to stop, like Ctrl-C.
        with on_stop_signals(signal.default_int_handler):
            app(regroup(sys.argv[1:] if arguments is None else arguments), prog_name="mapgen")
    except SystemExit as leaving:
        if leaving.code != _INTERRUPTED:
            raise
        _fail(StoppedError("Stopped. Finished work is kept, and the same command goes on from there."))
    except MapgenError as error:
        _fail(error)
    except OSError as error:
        if error.filename is None:
            raise
        _fail(MapgenError(f"Cannot use {error.filename}: {error.strerror}. Correct that and run again."))


def _fail(error: MapgenError) -> None:
    terminal.console.print(str(error) if isinstance(error, StoppedError) else f"Error: {error}", style="red")
    sys.exit(error.exit_code)
