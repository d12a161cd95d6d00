"""Prepares JSON for its parser: in UTF-8, laid out and spelt as GDAL expects, and within limits.

Neither library can do this. ijson refuses files that GDAL reads, such as those with the NaN that Python
writes. GDAL drops in silence a feature whose `type` is missing or in lower case, and a line that is damaged.
"""

import hashlib
import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mapgen.config.text import read_chunks
from mapgen.errors import InputError, LimitError
from mapgen.geo.unpacking import text_head_of

MAX_JSON_DEPTH = 30  # a GeometryCollection of MultiPolygons needs 10
MAX_JSON_FEATURE_BYTES = 20_000_000

_CHUNK_BYTES = 1 << 20
_LONGEST_MEMBER_BYTES = 200
_FEATURE_DEPTH = 3  # in the list, in the collection
# GDAL knows `features`, but not the `Features` that .NET's serialisers write.
_MEMBER = re.compile(rb'"(?i:type|features|geometry|geometries|coordinates|properties|crs)"\s*:')
_ODD_FEATURE = re.compile(rb'("type"\s*:\s*)"(?!Feature")(?i: *feature *)"')
_FEATURE = re.compile(rb'"type"\s*:\s*"Feature"')
_GEOMETRY = re.compile(rb'"geometry"\s*:\s*\{\s*"(?:type|coordinates)"')
# Microsoft's road detections have a country code before each feature.
_START = re.compile(r"\[|([A-Z]{2,3}\t)?\{")
# What may stand between the objects of a sequence: a comma, RFC 8142's separator, or a country code.
_SEPARATORS = np.frombuffer(b",\x1eABCDEFGHIJKLMNOPQRSTUVWXYZ", np.uint8)
_COLLECTION = b'{"type":"FeatureCollection","features":'
# GDAL would go by these suffixes, and not by the content.
_TABLE_SUFFIXES = (".csv", ".tsv", ".psv")
_ARCGIS_PAGE = re.compile(rb'"exceededTransferLimit"\s*:\s*true')

log = logging.getLogger(__name__)


def is_json(text_head: str) -> bool:
    return _START.match(text_head) is not None


@contextmanager
def checked_json(path: Path, name: str) -> Iterator[Path]:
    """The file, or a tidy copy of it. `name` is for messages."""
    checker, tidy = _Checker(name), hashlib.sha256()
    for chunk in _tidy_chunks(path):
        checker.feed(chunk)
        tidy.update(chunk)
        if _ARCGIS_PAGE.search(chunk):
            log.warning(
                "%s holds only the first features of its layer: ArcGIS marked it exceededTransferLimit. "
                "Download the whole layer.",
                name,
            )
    checker.finish()
    head = text_head_of(path)
    is_list = head.startswith("[") and checker.has_features
    is_sequence = checker.values > 1 or not head.startswith(("{", "["))
    with path.open("rb") as file:
        was_tidy = hashlib.file_digest(file, "sha256").digest() == tidy.digest()
    if is_sequence:
        chunks = _checked(_sequence_as_collection(path, checker), name, features=checker.values)
    elif is_list:
        chunks = _checked(chain([_COLLECTION], _tidy_chunks(path), [b"}"]), name)
    elif was_tidy and path.suffix.lower() not in _TABLE_SUFFIXES:
        yield path
        return
    else:
        chunks = _tidy_chunks(path)
    with tempfile.TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder) / f"{path.stem}.json"
        with copy.open("wb") as target:
            target.writelines(chunks)
        yield copy


def _tidy_chunks(path: Path) -> Iterator[bytes]:
    """Each ends after a comma if one is near, so that no pattern is cut in two."""
    rest = b""
    for chunk in read_chunks(path, _CHUNK_BYTES):
        text = rest + chunk.encode()
        end = max(text.rfind(b",") + 1, len(text) - _LONGEST_MEMBER_BYTES)
        if end:
            yield _respelt(text[:end])
        rest = text[end:]
    yield _respelt(rest)


def _respelt(text: bytes) -> bytes:
    return _ODD_FEATURE.sub(rb'\1"Feature"', _MEMBER.sub(lambda member: member[0].lower(), text))


def _sequence_as_collection(path: Path, sequence: "_Checker") -> Iterator[bytes]:
    """GDAL may take a sequence, of features or of bare geometries, for its first object alone."""
    before, after = (b"", b"") if sequence.has_features else (b'{"type":"Feature","geometry":', b"}")
    brackets, joints_left = _Brackets(), sequence.values - 1
    yield _COLLECTION + b"[" + before
    for chunk in _tidy_chunks(path):
        scan, codes = brackets.scan(chunk), np.frombuffer(chunk, np.uint8).copy()
        codes[(scan.depths == 0) & np.isin(codes, _SEPARATORS)] = ord(" ")
        joints = scan.ends[:joints_left] + 1
        joints_left -= len(joints)
        yield (after + b"," + before).join(part.tobytes() for part in np.split(codes, joints))
    yield after + b"]}"


def _checked(collection: Iterator[bytes], name: str, *, features: int | None = None) -> Iterator[bytes]:
    checker = _Checker(name)
    for chunk in collection:
        checker.feed(chunk)
        yield chunk
    checker.finish()
    if features not in (None, checker.features):
        raise InputError(
            f"{name} holds several JSON objects, and not all are single features. "
            "Save it as one FeatureCollection, or with one feature on each line."
        )


class _Scan(NamedTuple):
    # The chunk with its escapes blanked.
    text: bytes
    # For each byte: 1 if it opens an object or a list, -1 if it closes one; and the depth after it.
    steps: NDArray[np.int8]
    depths: NDArray[np.int32]

    @property
    def ends(self) -> NDArray[np.intp]:
        """Where values at the top level end."""
        return np.flatnonzero((self.depths == 0) & (self.steps < 0))

    def count_at(self, pattern: re.Pattern[bytes], depth: int) -> int:
        places = [found.start() for found in pattern.finditer(self.text)]
        return int(np.count_nonzero(self.depths[places] == depth))


class _Brackets:
    """Follows the depth of brackets outside strings, chunk by chunk."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = False
        self._escape = b""

    def scan(self, chunk: bytes) -> _Scan:
        blanked = re.sub(rb"(?s)\\.", b"__", self._escape + chunk)
        text = blanked[len(self._escape) :]
        self._escape = b"\\" if blanked.endswith(b"\\") else b""
        codes = np.frombuffer(text, np.uint8)
        in_string = np.logical_xor.accumulate(codes == ord('"')) ^ self._in_string
        folded = codes | 0x20  # turns [ and ] into { and }
        steps = ((folded == ord("{")).astype(np.int8) - (folded == ord("}"))) * ~in_string
        depths = self.depth + np.cumsum(steps, dtype=np.int32)
        if len(codes):
            self.depth, self._in_string = int(depths[-1]), bool(in_string[-1])
        return _Scan(text, steps, depths)


class _Checker:
    """Enforces the limits, and counts the values at the top level and the features of a collection."""

    def __init__(self, name: str) -> None:
        self._name, self._brackets = name, _Brackets()
        self.values = self.features = self._geometries = self._feature_bytes = 0
        self.has_features = False

    def feed(self, chunk: bytes) -> None:
        scan = self._brackets.scan(chunk)
        if scan.depths.max(initial=0) > MAX_JSON_DEPTH:
            raise LimitError(
                f"{self._name} nests deeper than {MAX_JSON_DEPTH} levels, which is the limit. "
                "Export it again without nested attributes."
            )
        if scan.depths.min(initial=0) < 0:
            raise InputError(f"{self._name} closes a bracket that it never opened. Export it again.")
        between = np.flatnonzero((scan.depths < _FEATURE_DEPTH) & (scan.steps != 0))
        self._feature_bytes += int(between[0]) if len(between) else len(chunk)
        if self._feature_bytes > MAX_JSON_FEATURE_BYTES:
            raise LimitError(
                f"{self._name} has a feature of over {MAX_JSON_FEATURE_BYTES // 10**6} MB, which is the "
                "limit. Split or simplify it, or save the layer as a GeoPackage."
            )
        if len(between):
            self._feature_bytes = len(chunk) - int(between[-1])
        self.values += len(scan.ends)
        self.features += scan.count_at(_FEATURE, _FEATURE_DEPTH)
        self._geometries += scan.count_at(_GEOMETRY, _FEATURE_DEPTH)
        self.has_features = self.has_features or b'"geometry"' in scan.text or b'"features"' in scan.text

    def finish(self) -> None:
        if self._brackets.depth > 0:
            raise InputError(f"{self._name} ends in the middle of its JSON. Download or export it again.")
        if self._geometries > self.features:  # GDAL would skip them silently
            raise InputError(
                f'{self._name} lacks "type": "Feature" in {self._geometries - self.features} of its '
                "features. Add it, or export the file again."
            )
