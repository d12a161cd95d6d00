"""Downloads kept on disk. An entry exists only once it is whole and checked, and is checked again on use."""

import hashlib
import logging
from collections.abc import Callable
from datetime import date
from pathlib import Path

from filelock import FileLock

from mapgen.errors import OutputError
from mapgen.store.files import atomic, write_text

log = logging.getLogger(__name__)


def cached(path: Path, fill: Callable[[Path], None]) -> Path:
    """The entry at `path`. If it is missing or damaged, `fill` writes it to a draft, or raises.

    Entries never expire, so that a resumed job gets the labels that it started with.
    """
    if _is_intact(path):
        saved = date.fromtimestamp(path.stat().st_mtime)
        log.info("Using %s, downloaded on %s. Delete it for a newer one.", path, saved)
        return path
    try:
        # One download at a time in a folder: Overpass forbids parallel requests, and two jobs need only one.
        with FileLock(path.parent / "download.lock"):
            if not _is_intact(path):
                with atomic(path) as draft:
                    fill(draft)
                    write_text(_checksum_file(path), md5_of(draft))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise OutputError(
            f"Cannot write to the cache in {path.parent}: {error.strerror}. "
            "Set sources.cache to another folder."
        ) from error
    return path


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.md5")


def _is_intact(path: Path) -> bool:
    return (
        path.is_file()
        and _checksum_file(path).is_file()
        and _checksum_file(path).read_bytes() == md5_of(path).encode()
    )
