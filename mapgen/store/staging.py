"""Replacing the files of an output folder together, or not at all."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from mapgen.errors import OutputError
from mapgen.store.files import disk_full, held_open
from mapgen.store.lock import WORK

_STAGING = Path(WORK, "staging")


@contextmanager
def staged(out: Path, owned: Sequence[str], *, patterns: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder to write to. If the block succeeds, its files take the place of the `owned` names.

    A name, or a match of a pattern, that the block does not write is removed, because it would belong to
    another run. The caller holds the folder's lock.
    """
    root = out / _STAGING
    new, old = root / "new", root / "old"
    try:
        _restore(out, old)  # after a run that was killed between two renames
        check_replaceable(out, owned)
        shutil.rmtree(root, ignore_errors=True)
        new.mkdir(parents=True)
        yield new
        check_replaceable(out, owned)
        matches = {path.name for pattern in patterns for path in (*out.glob(pattern), *new.glob(pattern))}
        _swap(out, new, old, [*sorted(matches), *owned])
        old.replace(root / "replaced")
    except PermissionError as error:
        raise held_open(error.filename or out) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(out) from error
        raise
    finally:
        if not _files_in(old):  # otherwise they are all that is left of the earlier result
            shutil.rmtree(root, ignore_errors=True)
        with suppress(OSError):  # other stages keep their files there
            root.parent.rmdir()


def finish_swap(out: Path, names: Sequence[str]) -> None:
    """Move in the rest of a result whose swap was killed before its last file. The caller holds the lock."""
    new, old = out / _STAGING / "new", out / _STAGING / "old"
    # `old` is made only once every new file is whole.
    if old.is_dir() and (new / names[-1]).exists() and not (out / names[-1]).exists():
        for name in names:
            if (new / name).exists():
                _move(new / name, out / name)
        old.replace(old.with_name("replaced"))


def check_replaceable(out: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which another program has a file open."""
    for path in (out / name for name in names):
        if path.is_dir():
            raise OutputError(f"Cannot write {path}: a folder has that name. Rename it, or change --out.")
        if not path.exists():
            continue
        try:
            path.replace(path)  # Windows refuses this while the file is open
            if path.suffix == ".gpkg":
                _close_journal(path)
        except PermissionError as error:
            raise held_open(path) from error


def _close_journal(path: Path) -> None:
    """QGIS keeps a write-ahead log beside a GeoPackage. SQLite would apply it to the file that came next."""
    if not any(path.with_name(path.name + suffix).exists() for suffix in ("-wal", "-journal")):
        return
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.execute("PRAGMA journal_mode = DELETE")
            database.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        raise held_open(path) from error
    except sqlite3.DatabaseError:
        return  # not a database, so it has no log to apply


def _swap(out: Path, new: Path, old: Path, names: Sequence[str]) -> None:
    written = {name for name in names if (new / name).exists()}
    for name in written:
        with (new / name).open("rb+") as file:
            os.fsync(file.fileno())
    old.mkdir()
    try:
        for name in names:
            if (out / name).exists():
                _move(out / name, old / name)
            if name in written:
                _move(new / name, out / name)
    except BaseException:  # Ctrl-C too
        for name in written:
            if not (new / name).exists():
                (out / name).unlink()
        _restore(out, old)
        raise


def _restore(out: Path, old: Path) -> None:
    for path in _files_in(old):
        _move(path, out / path.relative_to(old))


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
