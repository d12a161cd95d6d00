"""Unpacks zip, gzip and bzip2 files to a temporary folder, within a limit on size.

GDAL's /vsizip/ and /vsigzip/ do not serve here: osmium and Arrow read real files, GDAL has no bzip2, and it
reads half of a truncated gzip file without an error.
"""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from mapgen.config.text import read_chunks
from mapgen.errors import InputError, LimitError

MAX_EXPANSION = 200  # OSM XML unpacks to 20 times its size, and a padded DBF table to 100 times

_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16
_ALWAYS_UNPACKED_BYTES = 100_000_000
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, UnicodeError)


def head_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error


def text_head_of(path: Path) -> str:
    """The start of a file as text, from which its format is recognised. Empty for a folder."""
    return next(read_chunks(path, _HEAD_BYTES)).lstrip() if not path.is_dir() and head_of(path) else ""


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, its decompressed copy, or a folder with what a zip archive holds."""
    head = b"" if path.is_dir() else head_of(path)
    is_zip = head.startswith(b"PK\x03\x04") and path.suffix.lower() not in (".kmz", ".xlsx", ".ods")
    if not is_zip and not head.startswith((b"\x1f\x8b", b"BZh")):
        yield path
        return
    limit = max(_ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * path.stat().st_size)
    with tempfile.TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True) as folder:
        try:
            copy = (_unzip if is_zip else _decompress)(path, Path(folder), limit)
        except _DAMAGE as error:
            raise InputError(
                f"{path} cannot be unpacked: {error}. Download it again, or unpack it."
            ) from error
        yield copy


def _unzip(path: Path, folder: Path, limit: int) -> Path:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise _expands_too_far(path)
        archive.extractall(folder)
    return folder


def _decompress(path: Path, folder: Path, limit: int) -> Path:
    copy = folder / (path.stem if path.suffix.lower() in (".gz", ".bz2") else path.name)
    opened = bz2.open(path) if head_of(path).startswith(b"BZh") else gzip.open(path)  # noqa: SIM115
    with cast(IO[bytes], opened) as source, copy.open("wb") as target:
        while chunk := source.read(_CHUNK_BYTES):
            target.write(chunk)
            if target.tell() > limit:
                raise _expands_too_far(path)
    return copy


def _expands_too_far(path: Path) -> LimitError:
    return LimitError(
        f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
        "If it is sound, unpack it and give the result."
    )
