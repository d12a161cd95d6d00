"""Prepares JSON for its parser: in UTF-8, spelt as GDAL expects, and within limits on size and nesting.

The limits are measured without a parser, because a strict one refuses files that GDAL reads, such as those
with the NaN that Python writes.
"""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mapgen.config.text import read_chunks
from mapgen.errors import InputError, LimitError

MAX_JSON_DEPTH = 30  # a GeometryCollection of MultiPolygons needs 10
MAX_JSON_FEATURE_BYTES = 20_000_000

_CHUNK_BYTES = 1 << 20
_LONGEST_MEMBER_BYTES = 200
_FEATURE_DEPTH = 3  # in the list, in the collection
# GDAL knows `features`, but not the `Features` that .NET's serialisers write.
_MEMBER = re.compile(rb'"(?i:type|features|geometry|geometries|coordinates|properties|crs)"\s*:')
_ODD_FEATURE = re.compile(rb'("type"\s*:\s*)"(?!Feature")(?i: *feature *)"')
_FEATURE = re.compile(rb'"type"\s*:\s*"Feature"')
# Microsoft's road detections have one before each feature.
_COUNTRY_CODE = re.compile(rb"(?m)^[A-Z]{2,3}\t(?=\{)")
# GDAL would go by these suffixes, and not by the content.
_TABLE_SUFFIXES = (".csv", ".tsv", ".psv")
_GEOMETRY = re.compile(rb'"geometry"\s*:\s*\{\s*"(?:type|coordinates)"')


def is_json(text_head: str) -> bool:
    return text_head.startswith(("{", "[")) or _COUNTRY_CODE.match(text_head[:8].encode()) is not None


@contextmanager
def checked_json(path: Path, name: str) -> Iterator[Path]:
    """The file, or a tidy copy of it. `name` is for messages."""
    checker, tidy = _LimitChecker(name), hashlib.sha256()
    for chunk in _tidy_chunks(path):
        checker.feed(chunk)
        tidy.update(chunk)
    checker.finish()
    with path.open("rb") as file:
        was_tidy = hashlib.file_digest(file, "sha256").digest() == tidy.digest()
    if was_tidy and path.suffix.lower() not in _TABLE_SUFFIXES:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder) / f"{path.stem}.json"
        with copy.open("wb") as target:
            target.writelines(_tidy_chunks(path))
        yield copy


def _tidy_chunks(path: Path) -> Iterator[bytes]:
    """Each ends after a comma if one is near, so that no pattern is cut in two."""
    rest = b""
    for chunk in read_chunks(path, _CHUNK_BYTES):
        text = rest + chunk.encode()
        end = max(text.rfind(b",") + 1, len(text) - _LONGEST_MEMBER_BYTES)
        yield _respelt(text[:end])
        rest = text[end:]
    yield _respelt(rest)


def _respelt(text: bytes) -> bytes:
    if b"\t{" in text:
        text = _COUNTRY_CODE.sub(b"", text)
    return _ODD_FEATURE.sub(rb'\1"Feature"', _MEMBER.sub(lambda member: member[0].lower(), text))


class _LimitChecker:
    """Follows the depth of brackets outside strings, chunk by chunk."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._depth = self._feature_bytes = self._unmarked_features = 0
        self._in_string = False
        self._escape = b""

    def feed(self, chunk: bytes) -> None:
        text = re.sub(rb"(?s)\\.", b"__", self._escape + chunk)
        self._escape = b"\\" if text.endswith(b"\\") else b""
        codes = np.frombuffer(text, np.uint8)
        if not len(codes):
            return
        in_string = np.logical_xor.accumulate(codes == ord('"')) ^ self._in_string
        folded = codes | 0x20  # turns [ and ] into { and }
        steps = ((folded == ord("{")).astype(np.int8) - (folded == ord("}"))) * ~in_string
        depths = self._depth + np.cumsum(steps, dtype=np.int32)
        if depths.max() > MAX_JSON_DEPTH:
            raise LimitError(
                f"{self._name} nests deeper than {MAX_JSON_DEPTH} levels, which is the limit. "
                "Export it again without nested attributes."
            )
        between = np.flatnonzero((depths < _FEATURE_DEPTH) & (steps != 0))
        self._feature_bytes += int(between[0]) if len(between) else len(codes)
        if self._feature_bytes > MAX_JSON_FEATURE_BYTES:
            raise LimitError(
                f"{self._name} has a feature of over {MAX_JSON_FEATURE_BYTES // 10**6} MB, which is the "
                "limit. Split or simplify it, or save the layer as a GeoPackage."
            )
        if len(between):
            self._feature_bytes = len(codes) - int(between[-1])
        for pattern, sign in ((_GEOMETRY, 1), (_FEATURE, -1)):
            places = [found.start() for found in pattern.finditer(text)]
            self._unmarked_features += sign * int(np.count_nonzero(depths[places] == _FEATURE_DEPTH))
        self._depth, self._in_string = int(depths[-1]), bool(in_string[-1])

    def finish(self) -> None:
        if self._depth > 0:
            raise InputError(f"{self._name} ends in the middle of its JSON. Download or export it again.")
        if self._unmarked_features > 0:  # GDAL would skip them silently
            raise InputError(
                f'{self._name} lacks "type": "Feature" in {self._unmarked_features} of its features. '
                "Add it, or export the file again."
            )
