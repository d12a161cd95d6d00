"""Passing worker 0's progress to the process that started the local workers, through a file of JSON lines."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from mapgen.progress import Monitor, Progress, current_monitor

_VARIABLE = "MAPGEN_PROGRESS_FILE"


def worker_monitor() -> Monitor | None:
    """The monitor of a worker whose launcher wants its progress."""
    if not (path := os.environ.get(_VARIABLE)):
        return None

    def append(progress: Progress) -> None:
        with Path(path).open("a", encoding="utf-8") as file:
            print(json.dumps(asdict(progress)), file=file)

    return Monitor(append)


@contextmanager
def relay_progress() -> Iterator[tuple[dict[str, str], Callable[[], None]]]:
    """Yield worker 0's extra environment, and a function that forwards what it has reported so far."""
    if (on_progress := current_monitor().on_progress) is None:
        yield {}, lambda: None  # worker 0 shows its progress itself
        return
    with (
        TemporaryDirectory(prefix="mapgen-") as folder,
        (path := Path(folder, "progress.jsonl")).open("w+", encoding="utf-8") as file,
    ):
        unfinished = ""

        def forward() -> None:
            nonlocal unfinished
            *lines, unfinished = (unfinished + file.read()).split("\n")
            for line in lines:
                on_progress(Progress(**json.loads(line)))

        yield {_VARIABLE: str(path)}, forward
