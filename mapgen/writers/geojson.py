"""RFC 7946 GeoJSON, written as a stream with one feature on each line."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.geo import DECIMALS, Value
from mapgen.store.files import atomic

OSM_CREDIT = "© OpenStreetMap contributors, ODbL 1.0 (openstreetmap.org/copyright)"

_BATCH = 5000
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class FeatureLike(Protocol):
    """A feature or a polygon of coverage."""

    @property
    def geometry(self) -> Geometry: ...

    @property
    def properties(self) -> Mapping[str, Value]: ...


def normalised_batches(
    features: Iterable[FeatureLike],
) -> Iterator[tuple[list[FeatureLike], NDArray[np.object_]]]:
    """The features with their geometries rounded, valid, in single parts and wound as the RFC asks."""
    stream = iter(features)
    while batch := list(islice(stream, _BATCH)):
        exact = np.array([feature.geometry for feature in batch], dtype=object)
        rounded = shapely.transform(exact, lambda xy: xy.round(DECIMALS))
        broken = ~shapely.is_valid(rounded)
        repaired = shapely.make_valid(rounded[broken], method="structure", keep_collapsed=False)
        rounded[broken] = shapely.set_precision(repaired, 10.0**-DECIMALS)
        parts, owners = shapely.get_parts(rounded, return_index=True)
        kept = ~shapely.is_empty(parts)
        yield [batch[owner] for owner in owners[kept]], shapely.orient_polygons(parts[kept])


def _lines(properties: Sequence[Mapping[str, Value]], geometries: NDArray[np.object_]) -> list[str]:
    return [
        f'{{"type":"Feature","properties":{_encode(own)},"geometry":{geometry}}}'
        for own, geometry in zip(properties, shapely.to_geojson(geometries), strict=True)
    ]


def encode_features(features: Iterable[FeatureLike]) -> Iterator[str]:
    for batch, geometries in normalised_batches(features):
        yield from _lines([feature.properties for feature in batch], geometries)


def encode_batch(properties: Sequence[Mapping[str, Value]], geometries: NDArray[np.object_]) -> bytes:
    """Normalised features, as they stand in a file."""
    return _utf8(",\n".join(_lines(properties, geometries)))


class GeoJsonWriter:
    """Appends to a FeatureCollection that `open_geojson` began."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._separator = file, b"\n"

    def add(self, batch: bytes) -> None:
        if batch:
            self._file.writelines([self._separator, batch])
            self._separator = b",\n"


@contextmanager
def open_geojson(path: Path, *, attribution: str | None = None) -> Iterator[GeoJsonWriter]:
    header = {"type": "FeatureCollection", "name": path.stem}
    if attribution:
        header["attribution"] = attribution
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(_utf8(_encode(header)[:-1] + ',"features":['))
        yield GeoJsonWriter(file)
        file.write(b"\n]}\n")


def write_geojson(path: Path, features: Iterable[FeatureLike], *, attribution: str | None = None) -> int:
    """Write a FeatureCollection, and return the number of its features."""
    count = 0
    with open_geojson(path, attribution=attribution) as writer:
        for batch, geometries in normalised_batches(features):
            writer.add(encode_batch([feature.properties for feature in batch], geometries))
            count += len(batch)
    return count


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # a file name that is not valid Unicode can be an image's id
