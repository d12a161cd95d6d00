"""RFC 7946 GeoJSON, written as a stream with one feature on each line."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Protocol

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


def encode_features(features: Iterable[FeatureLike]) -> Iterator[str]:
    for batch, geometries in normalised_batches(features):
        for feature, geometry in zip(batch, shapely.to_geojson(geometries), strict=True):
            yield f'{{"type":"Feature","properties":{_encode(feature.properties)},"geometry":{geometry}}}'


def write_geojson(path: Path, features: Iterable[FeatureLike], *, attribution: str | None = None) -> int:
    """Write a FeatureCollection, and return the number of its features."""
    header = {"type": "FeatureCollection", "name": path.stem}
    if attribution:
        header["attribution"] = attribution
    count = 0
    # A file name that is not valid Unicode can be an image's id.
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.write(_encode(header)[:-1] + ',"features":[')
        for count, line in enumerate(encode_features(features), start=1):
            file.write(("\n" if count == 1 else ",\n") + line)
        file.write("\n]}\n")
    return count
