"""One run at a time in an output folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mapgen.errors import InputError, OutputError
from mapgen.store.files import disk_full

# The part of an output folder that holds unfinished work.
WORK = "work"


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Create the folder and hold it. The operating system lets go when the process ends, however it ends."""
    lock = FileLock(folder / WORK / "lock", timeout=0)
    try:
        (folder / WORK).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise OutputError(
            f"Another mapgen run is writing to {folder}. Wait for it to end, or give another output folder."
        ) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(folder) from error
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Give another output folder."
        ) from error
    try:
        yield
    finally:
        lock.release()
