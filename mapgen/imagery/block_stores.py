"""Where decoded blocks are kept: a little in memory, and more in the folder for temporary files."""

import logging
import math
import os
import shutil
import tempfile
import threading
import time
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np
from cachetools import LRUCache

from mapgen.imagery.radiometry import Values

# Two rows of windows across a cell.
MEMORY_BYTES = 24 * 2**20
# Several rows of cells across a NAIP tile.
DISK_BYTES = 512 * 2**20

# A block on disk is cut into columns, so that a window reads little of a strip.
_COLUMN_PX = 512
_PREFIX = "mapgen-blocks-"
# A folder that has not changed for this long was left by a job that was killed.
_ABANDONED_S = 3600

log = logging.getLogger(__name__)


class BlockStore(Protocol):
    """It may forget a block at any time, those that were used least recently first."""

    def has(self, name: str) -> bool: ...

    def get(self, name: str, shape: tuple[int, int, int], dtype: str, across: slice) -> Values | None:
        """Some columns of a block that has this shape and type."""

    def put(self, name: str, values: Values) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks = LRUCache[str, Values](MEMORY_BYTES, getsizeof=lambda values: values.nbytes)

    def has(self, name: str) -> bool:
        with self._lock:
            return name in self._blocks

    def get(self, name: str, shape: tuple[int, int, int], dtype: str, across: slice) -> Values | None:
        with self._lock:
            values = self._blocks.get(name)
        return None if values is None else values[:, :, across]

    def put(self, name: str, values: Values) -> None:
        values = np.ascontiguousarray(values)
        with self._lock:
            self._blocks[name] = values

    def clear(self) -> None:
        with self._lock:
            self._blocks.clear()


class DiskStore:
    """The processes of a job read each other's blocks, and each removes its own."""

    def __init__(self, job: str) -> None:
        self._folder = Path(tempfile.gettempdir(), _PREFIX + job)
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}  # the least recently used first
        self._bytes, self._max_bytes, self._reserved_bytes = 0, DISK_BYTES, 0
        self._has_warned = False
        weakref.finalize(self, _remove, self._folder, self._sizes, os.getpid())

    def reserve(self, size_bytes: int) -> None:
        """Allow for more than usual, up to half of the free space."""
        if size_bytes > max(self._reserved_bytes, DISK_BYTES):
            self._reserved_bytes = size_bytes
            with suppress(OSError):  # `put` reports a folder that is missing
                free_bytes = shutil.disk_usage(self._folder.parent).free
                self._max_bytes = max(DISK_BYTES, min(size_bytes, (self._bytes + free_bytes) // 2))

    def has(self, name: str) -> bool:
        self._touch(name)
        return os.access(self._folder / name, os.R_OK)

    def get(self, name: str, shape: tuple[int, int, int], dtype: str, across: slice) -> Values | None:
        planes, height, width = shape
        left = across.start - across.start % _COLUMN_PX
        columns = [
            np.empty((planes, height, min(_COLUMN_PX, width - col)), dtype)
            for col in range(left, across.stop, _COLUMN_PX)
        ]
        try:
            with (self._folder / name).open("rb") as file:
                file.seek(math.prod((planes, height, left, np.dtype(dtype).itemsize)))
                if any(file.readinto(column.data) != column.nbytes for column in columns):
                    raise OSError("the block is cut short")
        except FileNotFoundError:
            return None
        except OSError:
            _unlink(self._folder / name)
            return None
        self._touch(name)
        values = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=2)
        return values[:, :, across.start - left : across.stop - left]

    def put(self, name: str, values: Values) -> None:
        draft = self._folder / f".{uuid.uuid4().hex}"
        try:
            if not self._folder.is_dir():
                self._folder.mkdir(mode=0o700, exist_ok=True)
                _remove_abandoned(self._folder.parent)
            with draft.open("wb") as file:
                for col in range(0, values.shape[2], _COLUMN_PX):
                    file.write(np.ascontiguousarray(values[:, :, col : col + _COLUMN_PX]).data)
            draft.replace(self._folder / name)
        except OSError as error:
            _unlink(draft)
            self._give_up_space(error)
            return
        with self._lock:
            self._bytes += values.nbytes - self._sizes.pop(name, 0)
            self._sizes[name] = values.nbytes
            self._shrink()

    def clear(self, *, of_all_processes: bool) -> None:
        with self._lock:
            _remove(self._folder, self._sizes, os.getpid())
            self._bytes = 0
            if of_all_processes:
                shutil.rmtree(self._folder, ignore_errors=True)

    def _touch(self, name: str) -> None:
        with self._lock:
            if name in self._sizes:
                self._sizes[name] = self._sizes.pop(name)

    def _shrink(self) -> None:
        while self._bytes > self._max_bytes:
            oldest = next(iter(self._sizes))
            self._bytes -= self._sizes.pop(oldest)
            _unlink(self._folder / oldest)

    def _give_up_space(self, error: OSError) -> None:
        """The disk is probably full, and the job's results need it more."""
        if isinstance(error, FileNotFoundError):  # another process has just cleared the folder
            return
        with self._lock:
            self._max_bytes = self._bytes // 2
            self._shrink()
            has_warned, self._has_warned = self._has_warned, True
        if not has_warned:
            log.warning(
                "Cannot keep imagery in %s (%s), so some is read again. Set TMPDIR to a folder with room.",
                self._folder.parent,
                error.strerror,
            )


def _unlink(path: Path) -> None:
    with suppress(OSError):  # on Windows, another thread may be reading it
        path.unlink()


def _remove(folder: Path, sizes: dict[str, int], owner: int) -> None:
    if os.getpid() != owner:  # a forked child ends
        return
    while sizes:
        _unlink(folder / sizes.popitem()[0])
    with suppress(OSError):
        folder.rmdir()


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(folder)
