"""The ground that a map covers, which tells empty ground from ground that was not mapped."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, cast

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.geo import Bounds, Feature, Value, Window
from mapgen.store.features import FeatureFile

CoverageStatus = Literal["mapped", "failed", "no_imagery"]

# Specks this small, such as black shadows in a file whose nodata is 0, are not gaps in a map.
_SPECK_PX = 64
# Ground with more steps in its outlines is sieved before it is traced, and not only if tracing finds a speck.
_MAX_UNSIEVED_STEPS = 2000
_STRAIGHT_M = 100.0


class Dated(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def date(self) -> datetime.date | None: ...


@dataclass(frozen=True)
class CoveragePolygon:
    """A polygon in longitude and latitude. The date is ISO 8601."""

    geometry: Geometry
    status: CoverageStatus = "mapped"
    image_id: str | None = None
    image_date: str | None = None

    @classmethod
    def of(cls, geometry: Geometry, properties: Mapping[str, Value]) -> "CoveragePolygon":
        text = cast(Mapping[str, str], properties)
        return cls(geometry, cast(CoverageStatus, text["status"]), text["image_id"], text["image_date"])

    @property
    def properties(self) -> dict[str, Value]:
        return {"status": self.status, "image_id": self.image_id, "image_date": self.image_date}


@dataclass(frozen=True)
class Coverage:
    """Coverage polygons on disk, with a spatial index."""

    file: FeatureFile

    @classmethod
    def write(cls, path: Path, pieces: Iterable[CoveragePolygon]) -> "Coverage":
        # A feature file needs a kind, and "building" is the one for polygons.
        return cls(FeatureFile.write(path, (Feature("building", p.geometry, p.properties) for p in pieces)))

    def read(self) -> Iterator[CoveragePolygon]:
        return (CoveragePolygon.of(stored.geometry, stored.properties) for stored in self.file.read())

    def near(self, bounds: Bounds) -> list[CoveragePolygon]:
        return [CoveragePolygon.of(stored.geometry, stored.properties) for stored in self.file.near(bounds)]


def mapped_polygons(
    window: Window, source: NDArray[np.int32], images: Sequence[Dated]
) -> list[CoveragePolygon]:
    """Outline the ground that each image gave a window. `source` indexes `images`, and is -1 on blanks."""
    traced: list[tuple[Geometry, int]] = [(shapely.box(*window.bounds_m), int(source.flat[0]))]
    if source.min() != source.max():
        traced = _trace(window, source, max_steps=_MAX_UNSIEVED_STEPS)
        smallest_m2 = min((outline.area for outline, _ in traced), default=0)
        if smallest_m2 < _SPECK_PX * window.grid.resolution_m**2:
            sieved = rasterio.features.sieve(source.astype(np.int32), min(_SPECK_PX, source.size - 1))
            traced = _trace(window, sieved)
    owned, pieces = window.owned_m(), []
    for outline, index in traced:
        if index >= 0:
            image = images[index]
            date = image.date.isoformat() if image.date else None
            smooth = shapely.make_valid(shapely.simplify(outline, 1.5 * window.grid.resolution_m))
            pieces += [
                CoveragePolygon(part, "mapped", image.id, date) for part in _lonlat(window, smooth & owned)
            ]
    return pieces


def _trace(
    window: Window, source: NDArray[np.int32], *, max_steps: float = np.inf
) -> list[tuple[Geometry, int]]:
    """The outline of each piece of one value, blanks included. It gives none if they are too ragged.

    A tile's edge is nearly straight, so most rows and columns repeat their neighbours and are not traced.
    """
    rows = np.flatnonzero(np.r_[True, (source[1:] != source[:-1]).any(axis=1), True])
    distinct = source[rows[:-1]]
    cols = np.flatnonzero(np.r_[True, (distinct[:, 1:] != distinct[:, :-1]).any(axis=0), True])
    distinct = distinct[:, cols[:-1]].astype(np.int32)
    if np.count_nonzero(distinct[1:] != distinct[:-1]) > max_steps:
        return []

    def in_metres(corners: NDArray[np.float64]) -> NDArray[np.float64]:
        col, row = corners.astype(np.intp).T
        on_grid = np.column_stack([window.col + cols[col], -(window.row + rows[row])])
        return np.asarray(on_grid * window.grid.resolution_m)

    shapes = rasterio.features.shapes(distinct)
    return [
        (shapely.transform(shapely.geometry.shape(shape), in_metres), int(index)) for shape, index in shapes
    ]


def failed_polygons(window: Window) -> list[CoveragePolygon]:
    """The ground of a cell, or of its part with imagery, that could not be mapped."""
    return [CoveragePolygon(part, "failed") for part in _lonlat(window, window.owned_m())]


def polygons(geometry: Geometry) -> list[Geometry]:
    """The polygons in the result of an overlay, without the lines and points where shapes only touch."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return [part for part in parts if part.geom_type == "Polygon" and not part.is_empty]


def _lonlat(window: Window, metres: Geometry) -> list[Geometry]:
    return [window.grid.to_lonlat(shapely.segmentize(part, _STRAIGHT_M)) for part in polygons(metres)]
