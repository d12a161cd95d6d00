"""Noticing that served files have changed. It polls, because network disks and volumes send no events."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mapgen.store.schema import REVIEW_FILE

# A file's times come from a clock that may lag this far behind.
_CLOCK_LAG_NS = 20_000_000
# Readers write these, and an empty write-ahead log, without changing the data.
_READERS_FILES = ("-shm", ".lock")


class FileWatch:
    """Follows files with their sidecars, and the names in their folders and in `folders`.

    Make it after reading the files, and say when the reading began.
    """

    def __init__(self, files: Iterable[Path], folders: Iterable[Path] = (), *, read_since_ns: int) -> None:
        self._stems: dict[Path, set[str]] = {folder: set() for folder in folders}
        for file in files:
            self._stems.setdefault(file.parent, set()).add(_stem(file.name))
        self.stamps = self._read_stamps()
        reading = range(read_since_ns - _CLOCK_LAG_NS, time.time_ns())
        self._changed_while_read = any(stamp[1] in reading for stamp in self.stamps.values() if stamp)

    def has_changed(self) -> bool:
        return self._changed_while_read or self._read_stamps() != self.stamps

    def _read_stamps(self) -> dict[str, tuple[int, int] | None]:
        """The size and the time of the last change. None for a file of which only the name matters."""
        stamps: dict[str, tuple[int, int] | None] = {}
        for folder, stems in self._stems.items():
            for entry in _entries(folder):
                stamps[entry.path] = None
                if _stem(entry.name) in stems:
                    with suppress(OSError):  # it was removed just now
                        stat = entry.stat()
                        stamps[entry.path] = stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns)
                        if entry.name.endswith("-wal") and not stat.st_size:
                            del stamps[entry.path]
        return stamps


def folders_under(paths: Iterable[str]) -> list[Path]:
    """Those of the paths that are folders, and the folders within them, where new imagery may appear."""
    return [Path(folder) for path in paths for folder, _, _ in os.walk(os.path.expanduser(path))]  # noqa: PTH111


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            # The decisions are followed on their own, and their journal comes and goes with each.
            if not entry.name.endswith(_READERS_FILES) and REVIEW_FILE not in entry.name:
                yield entry


def _stem(name: str) -> str:
    """What a file shares with its sidecars, such as `a.tfw` and `a.tif.msk`."""
    return name.partition(".")[0].lower()
