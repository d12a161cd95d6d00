"""Downloads kept on disk. An entry exists only once it is whole and checked, and is checked again on use."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from datetime import date
from pathlib import Path
from time import sleep
from typing import TypeVar

import requests
from filelock import FileLock

from mapgen.config.network import pause_s, redact
from mapgen.errors import OutputError, SourceError
from mapgen.progress import track
from mapgen.store.files import atomic, write_text

T = TypeVar("T")

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 16


class TryAgainError(SourceError):
    """A fault that may pass, such as a busy server or a broken transfer."""

    def __init__(self, message: str, *, wait_s: float = 0.0) -> None:
        super().__init__(message)
        self.wait_s = wait_s


def cached(path: Path, fill: Callable[[Path], None]) -> Path:
    """The entry at `path`. If it is missing or damaged, `fill` writes it to a draft, or raises.

    Entries never expire, so that a resumed job gets the labels that it started with.
    """
    if _is_sound(path):
        saved = date.fromtimestamp(path.stat().st_mtime)
        log.info("Using %s, downloaded on %s. Delete it for a newer one.", path, saved)
        return path
    try:
        # One download at a time in a folder: Overpass forbids parallel requests, and two jobs need only one.
        with FileLock(path.parent / "download.lock"):
            if not _is_sound(path):
                with atomic(path) as draft:
                    fill(draft)
                    write_text(_seal(path), md5_of(draft))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise OutputError(
            f"Cannot write to the cache in {path.parent}: {error.strerror}. "
            "Set sources.cache to another folder."
        ) from error
    return path


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def with_retries(attempt: Callable[[], T], *, retries: int, wait_s: float) -> T:
    """Call again after each TryAgainError, with a pause that doubles, or the longer one that it asks for."""
    for number in range(retries):
        try:
            return attempt()
        except TryAgainError as error:
            seconds = max(error.wait_s, pause_s(wait_s, number))
            log.warning("%s. Trying again in %.0f s.", str(error).rpartition(". ")[0], seconds)
            sleep(seconds)
    return attempt()


def save_body(response: requests.Response, path: Path, *, max_bytes: int) -> None:
    """Stream an answer into a file, or onto its end if it is the rest of a range."""
    length = response.headers.get("Content-Length", "")
    expected = int(length) if length.isdecimal() else 0
    free = shutil.disk_usage(path.parent).free
    if free < expected <= max_bytes:
        raise OutputError(
            f"{redact(response.url)} needs {expected / 1e6:,.0f} MB, and {path.parent} has "
            f"{free / 1e6:,.0f} MB free. Free space, or set sources.cache to another disk."
        )
    mode = "ab" if response.status_code == requests.codes.partial_content else "wb"
    with path.open(mode) as file, track("Downloading OSM (MB)", expected // 10**6) as update:
        received = 0
        for chunk in response.iter_content(_CHUNK_BYTES):
            received += file.write(chunk)
            if max(received, expected) > max_bytes:
                raise SourceError(
                    f"{redact(response.url)} sends over {max_bytes / 1e6:,.0f} MB, which is the limit. "
                    "Choose a smaller area, or download OSM yourself and give it with --osm."
                )
            update(min(received, expected) // 10**6)


def _seal(path: Path) -> Path:
    return path.with_name(f"{path.name}.md5")


def _is_sound(path: Path) -> bool:
    return path.is_file() and _seal(path).is_file() and _seal(path).read_bytes() == md5_of(path).encode()
