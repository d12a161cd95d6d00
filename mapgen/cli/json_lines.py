"""`--progress json`: all that a command says, as one JSON object a line."""

import dataclasses
import io
import json
import threading
from collections.abc import Mapping
from typing import TextIO

from mapgen.progress import Pace


class JsonLines:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._lock = stream, threading.RLock()

    def write(self, event: str, /, **fields: object) -> None:
        """In ASCII, so that the reader need not know this process's encoding."""
        line = json.dumps({"event": event, **fields}, default=_plain) + "\n"
        with self._lock:
            self._stream.write(line)
            self._stream.flush()

    def progress(self, pace: Pace) -> None:
        left_s = pace.remaining_s
        self.write(
            "progress",
            stage=pace.stage,
            done=pace.done,
            total=pace.total,
            elapsed_s=round(pace.elapsed_s, 1),
            remaining_s=None if left_s is None else round(left_s, 1),
        )


class StrayText(io.TextIOBase):
    """Stands in for stderr, and turns what libraries print there into `log` objects."""

    def __init__(self, lines: JsonLines, stderr: TextIO) -> None:
        self._lines, self._stderr, self._unfinished = lines, stderr, ""

    def write(self, text: str) -> int:
        *finished, self._unfinished = (self._unfinished + text).replace("\r", "\n").split("\n")
        for line in filter(str.strip, finished):
            self._lines.write("log", message=line)
        return len(text)

    def fileno(self) -> int:
        return self._stderr.fileno()


def _plain(value: object) -> Mapping[str, object] | str:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if dump := getattr(value, "model_dump_json", None):  # pydantic is too slow to import for `--help`
        return dict(json.loads(dump()))
    return str(value)
