"""RFC 7946 GeoJSON, written as a stream with one feature on each line."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.geo import Value
from mapgen.store.files import atomic

DECIMALS = 7  # about a centimetre
OSM_CREDIT = "© OpenStreetMap contributors, ODbL 1.0 (openstreetmap.org/copyright)"

T = TypeVar("T")

_BATCH = 5000
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Shape(Protocol):
    """A feature or a patch of coverage."""

    @property
    def geometry(self) -> Geometry: ...

    @property
    def properties(self) -> Mapping[str, Value]: ...


def batches(items: Iterable[T], size: int = _BATCH) -> Iterator[list[T]]:
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


def standard_geometries(shapes: Sequence[Shape]) -> NDArray[np.object_]:
    """Rounded, valid and wound as the RFC asks. What rounding leaves nothing of comes back empty."""
    exact = np.array([shape.geometry for shape in shapes], dtype=object)
    rounded = shapely.transform(exact, lambda xy: xy.round(DECIMALS))
    broken = ~shapely.is_valid(rounded)
    repaired = shapely.make_valid(rounded[broken], method="structure", keep_collapsed=False)
    rounded[broken] = shapely.set_precision(repaired, 10.0**-DECIMALS)
    return np.asarray(shapely.orient_polygons(rounded))


def encode_features(shapes: Iterable[Shape]) -> Iterator[str]:
    for batch in batches(shapes):
        for shape, geometry in zip(batch, standard_geometries(batch), strict=True):
            if not geometry.is_empty:
                properties, coordinates = _encode(shape.properties), shapely.to_geojson(geometry)
                yield f'{{"type":"Feature","properties":{properties},"geometry":{coordinates}}}'


def write_geojson(path: Path, features: Iterable[Shape], *, attribution: str | None = None) -> int:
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
