"""Vector and OSM files as they arrive: compressed, zipped, or in another encoding. Holds their limits."""

import bz2
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np

from mapgen.config.text import decode, decoder_for
from mapgen.errors import InputError, LimitError

MAX_JSON_DEPTH = 30  # a GeometryCollection of MultiPolygons needs 10
MAX_JSON_FEATURE_BYTES = 50_000_000
MAX_EXPANSION = 200  # OSM XML unpacks to 20 times its size, and a padded DBF table to 100 times

_CHUNK_BYTES = 1 << 20
_ALWAYS_UNPACKED_BYTES = 100_000_000
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, UnicodeError)


def head_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(65536)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error


def is_json(head: bytes) -> bool:
    return decode(head).lstrip().startswith(("{", "[", "\x1e"))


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
            raise InputError(f"Cannot unpack {path}: {error}. Download it again, or unpack it.") from error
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


@contextmanager
def checked_json(path: Path, name: str) -> Iterator[Path]:
    """A JSON file in plain UTF-8, once it is known to be within the limits."""
    gauge, size = _JsonGauge(name), 0
    for chunk in _utf8_chunks(path):
        gauge.feed(chunk)
        size += len(chunk)
    if gauge.depth > 0:
        raise InputError(f"{name} ends in the middle of its JSON. Download or export it again.")
    if size == path.stat().st_size and b"\0" not in head_of(path):  # any other encoding changes the size
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder) / path.name
        with copy.open("wb") as target:
            target.writelines(_utf8_chunks(path))
        yield copy


def _utf8_chunks(path: Path) -> Iterator[bytes]:
    decoder = decoder_for(head_of(path))
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield decoder.decode(chunk).encode()
    yield decoder.decode(b"", final=True).encode()


class _JsonGauge:
    """Measures nesting and the size of features without parsing, so a parser never sees an excess."""

    def __init__(self, name: str) -> None:
        self.depth = 0
        self._name = name
        self._in_string = False
        self._escape = b""
        self._feature_bytes = 0

    def feed(self, chunk: bytes) -> None:
        text = re.sub(rb"(?s)\\.", b"__", self._escape + chunk)
        self._escape = b"\\" if text.endswith(b"\\") else b""
        codes = np.frombuffer(text, np.uint8)
        if not len(codes):
            return
        in_string = np.logical_xor.accumulate(codes == ord('"')) ^ self._in_string
        folded = codes | 0x20  # makes braces of brackets
        steps = ((folded == ord("{")).astype(np.int8) - (folded == ord("}"))) * ~in_string
        depths = self.depth + np.cumsum(steps, dtype=np.int32)
        if depths.max() > MAX_JSON_DEPTH:
            raise LimitError(
                f"{self._name} nests deeper than {MAX_JSON_DEPTH} levels, which is the limit. "
                "Export it again without nested attributes."
            )
        # A feature lies at depth 3: in the list, in the collection.
        between = np.flatnonzero((depths <= 2) & ~in_string & (steps != 0))
        self._feature_bytes += int(between[0]) if len(between) else len(codes)
        if self._feature_bytes > MAX_JSON_FEATURE_BYTES:
            raise LimitError(
                f"{self._name} has a feature of over {MAX_JSON_FEATURE_BYTES // 10**6} MB, which is the "
                "limit. Split or simplify it, or save the layer as a GeoPackage."
            )
        if len(between):
            self._feature_bytes = len(codes) - int(between[-1])
        self.depth, self._in_string = int(depths[-1]), bool(in_string[-1])
