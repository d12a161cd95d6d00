"""A road as a line that is measured in metres and cut in degrees, so that its vertices stay exact."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.geo import DECIMALS
from mapgen.store.files import fingerprint

Floats = NDArray[np.float64]

_VERTEX_GAP_M = 0.1  # a cut replaces any vertex that is closer than this


@dataclass(frozen=True)
class MeasuredLine:
    lonlat: Floats
    xy: Floats

    @classmethod
    def of(cls, lonlat: Geometry, metres: Geometry) -> "MeasuredLine":
        return cls(shapely.get_coordinates(lonlat), shapely.get_coordinates(metres))

    @cached_property
    def stations_m(self) -> Floats:
        return np.concatenate([[0.0], np.hypot(*np.diff(self.xy, axis=0).T).cumsum()])

    @property
    def length_m(self) -> float:
        return float(self.stations_m[-1])

    def reversed(self) -> "MeasuredLine":
        return MeasuredLine(self.lonlat[::-1], self.xy[::-1])

    def at(self, stations_m: Floats) -> Floats:
        return self._interpolate(self.xy, stations_m)

    def between(self, start_m: float, end_m: float) -> "MeasuredLine":
        if start_m <= 0 and end_m >= self.length_m:
            return self
        inner = (self.stations_m > start_m + _VERTEX_GAP_M) & (self.stations_m < end_m - _VERTEX_GAP_M)
        stations_m = np.concatenate([[start_m], self.stations_m[inner], [end_m]])
        return MeasuredLine(self._interpolate(self.lonlat, stations_m).round(DECIMALS), self.at(stations_m))

    def _interpolate(self, coordinates: Floats, stations_m: Floats) -> Floats:
        return np.column_stack([np.interp(stations_m, self.stations_m, axis) for axis in coordinates.T])


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))


def node_id(lonlat: Floats) -> str:
    """The name of a node that a comparison adds."""
    return "n" + fingerprint(lonlat.tolist())
