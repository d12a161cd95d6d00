"""One run at a time in an output folder, and one writer of its files."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mapgen.errors import InputError, OutputError
from mapgen.store.files import disk_full

# The part of an output folder that holds unfinished work.
WORK = "work"

log = logging.getLogger(__name__)


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Create the folder and hold it. The operating system lets go when the process ends, however it ends."""
    lock = FileLock(folder / WORK / "lock")
    if not _try_to_acquire(lock, folder):
        raise OutputError(
            f"Another mapgen run is writing to {folder}. Wait for it to end, or give another output folder."
        )
    try:
        yield
    finally:
        lock.release()


@contextmanager
def lock_files(folder: Path) -> Iterator[None]:
    """Wait until no other process or thread is replacing the folder's files, and hold them.

    A run takes this only while it writes, so a reviewer need not wait for its hours of mapping.
    """
    lock = FileLock((folder / WORK / "files.lock").resolve(), is_singleton=True)  # so that it nests
    if not _try_to_acquire(lock, folder):
        log.info("Waiting for another command to finish writing %s.", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _try_to_acquire(lock: BaseFileLock, folder: Path) -> bool:
    try:
        (folder / WORK).mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        return False
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(folder) from error
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Give another output folder."
        ) from error
    return True
