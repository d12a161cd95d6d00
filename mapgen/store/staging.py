"""Replacing the files of an output folder together, or not at all, and without losing the user's work."""

import errno
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from mapgen.errors import OutputError
from mapgen.store.files import disk_full, held_open
from mapgen.store.lock import lock_files
from mapgen.store.schema import GEOPACKAGE_FILE
from mapgen.store.swap import Swap


@contextmanager
def staged(out: Path, owned: Sequence[str], *, patterns: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder to write to. If the block succeeds, its files take the place of the `owned` names.

    A name, or a match of a pattern, that the block does not write is removed, because it would belong to
    another run. A file that is not as mapgen wrote it is moved to `edits-N` instead, with a warning.
    """
    swap = Swap(out)
    with lock_files(out), _explain_errors(out):
        finish_swap(out)
        swap.clean_up()  # the drafts of a run that was killed while it wrote them
        try:
            check_replaceable(out, owned)
            swap.new.mkdir(parents=True)
            yield swap.new
            matches = {
                path.name
                for pattern in patterns
                for folder in (out, swap.new)
                for path in folder.glob(pattern)
            }
            names = [*sorted(matches), *owned]
            check_replaceable(out, names)
            swap.run(names)
        finally:
            swap.clean_up()


def finish_swap(out: Path) -> None:
    """Wait for a result that is moving in, or move in the rest of one whose run was killed meanwhile."""
    swap = Swap(out)
    if swap.is_unfinished:
        with lock_files(out), _explain_errors(out):
            if swap.is_unfinished:
                check_replaceable(out, [GEOPACKAGE_FILE])
                swap.resume()
                swap.clean_up()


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


@contextmanager
def _explain_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise held_open(error.filename or out) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(out) from error
        raise
