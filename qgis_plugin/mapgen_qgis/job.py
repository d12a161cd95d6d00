"""Runs one mapgen command for a Processing algorithm, and follows its `--progress json`."""

from __future__ import annotations

import json
import shlex
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QProcess

from .errors import PluginError
from .program import ask_to_stop, is_running, read_lines, start

_POLL_MS = 100
# Training writes a checkpoint before it ends.
_STOPPING_S = 60


class StoppedError(PluginError):
    pass


def run_job(program: str, arguments: Sequence[str], feedback: QgsProcessingFeedback) -> dict[str, Any]:
    """The fields of the command's result. One with gaps is returned, after its error is reported."""
    # The query of an imagery service's address may hold a key, and the log gets copied.
    shown = (word.partition("?")[0] if "://" in word else word for word in [program, *arguments])
    feedback.pushCommandInfo(shlex.join(shown))
    events = _Events(feedback)
    process = start(program, [*arguments, "--progress=json"])
    kill_at = None
    while is_running(process):
        process.waitForFinished(_POLL_MS)
        for line in read_lines(process):
            events.take(line)
        if feedback.isCanceled() and kill_at is None:
            kill_at = time.monotonic() + _STOPPING_S
            ask_to_stop(process)
        elif kill_at is not None and time.monotonic() > kill_at:
            process.kill()
    for line in read_lines(process):
        events.take(line)

    if events.result is not None:
        if events.error:
            feedback.reportError(events.error)
        return events.result
    if feedback.isCanceled():
        raise StoppedError("Stopped.")
    raise PluginError(events.error or _explain_silence(process, events.stray))


def _explain_silence(process: QProcess, stray: Sequence[str]) -> str:
    if process.exitStatus() == QProcess.ExitStatus.CrashExit:
        cause = "mapgen was killed or crashed, perhaps for lack of memory. Run it again to go on."
    else:
        cause = (
            f"{process.program()} ended with code {process.exitCode()} and no result. "
            "It may be too old, or not mapgen: check it under Plugins > mapgen > Set Up."
        )
    return "\n".join([cause, *stray])


class _Events:
    def __init__(self, feedback: QgsProcessingFeedback) -> None:
        self.result: dict[str, Any] | None = None
        self.error = ""
        self.stray: deque[str] = deque(maxlen=10)
        self._feedback, self._stage = feedback, ""

    def take(self, line: str) -> None:
        try:
            event = json.loads(line)
            name = event["event"]
        except (ValueError, TypeError, KeyError):  # C libraries write past Python
            self.stray.append(line)
            self._feedback.pushConsoleInfo(line)
            return
        if name == "progress":
            if event["stage"] != self._stage:
                self._stage = event["stage"]
                self._feedback.setProgressText(self._stage)
            self._feedback.setProgress(100 * event["done"] / event["total"] if event["total"] else 0)
        elif name == "warning":
            self._feedback.pushWarning(event["message"])
        elif name == "error":
            self.error = event["message"]
            if event.get("traceback"):
                self._feedback.pushDebugInfo(event["traceback"])
        elif name in ("log", "result") and event["message"]:
            self._feedback.pushInfo(event["message"])
        if name == "result":
            self.result = event["result"]
