"""Writing so that a reader, or a crash, never sees half a file."""

import errno
import hashlib
import json
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath

from mapgen.errors import OutputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        with explain_full_disk(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    except PermissionError as error:
        raise held_open(path) from error
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def explain_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(path) from error
        raise


def disk_full(path: Path) -> OutputError:
    return OutputError(f"Cannot write {path}: the disk is full. Free space and run the same command again.")


def held_open(path: Path | str) -> OutputError:
    return OutputError(
        f"Cannot write {path}: it is read-only, or a program such as QGIS holds it open. "
        "Close it and run the same command again."
    )


def sqlite_uri(absolute: PurePath, options: str) -> str:
    """SQLite takes no host in a URI, so the server of a Windows share goes into the path."""
    place = absolute.as_uri().removeprefix("file://")
    return f"file://{place if place.startswith('/') else '//' + place}?{options}"


def connect_immutable(path: Path) -> closing[sqlite3.Connection]:
    """A database that never changes needs no locks, which network file systems get wrong."""
    return closing(
        sqlite3.connect(sqlite_uri(path.absolute(), "immutable=1"), uri=True, check_same_thread=False)
    )


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def file_stamp(path: Path) -> tuple[int, int, int] | None:
    """Changes when the file is written or replaced. None if it is missing."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def fingerprint(*parts: object) -> str:
    """A short name for inputs and settings, so that work done with others is never reused."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]
