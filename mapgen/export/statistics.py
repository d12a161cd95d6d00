"""Totals and an even sample of a stream of features, taken as it passes and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import shapely

from mapgen.export.geojson import FeatureLike
from mapgen.geo import Bounds, Kind
from mapgen.store.run import Totals

_SAMPLE = 1000


class EvenSample:
    """Every nth shape, with n doubling whenever there are too many."""

    def __init__(self) -> None:
        self.shapes: list[FeatureLike] = []
        self._seen, self._stride = 0, 1

    def add(self, shape: FeatureLike) -> None:
        if self._seen % self._stride == 0:
            self.shapes.append(shape)
            if len(self.shapes) == _SAMPLE:
                self.shapes, self._stride = self.shapes[::2], self._stride * 2
        self._seen += 1


class MapStatistics:
    def __init__(self) -> None:
        self.sample = EvenSample()
        self._counts: dict[tuple[Kind, str], int] = defaultdict(int)
        self._sizes: dict[tuple[Kind, str], float] = defaultdict(float)

    def count(self, shapes: Iterable[FeatureLike], kind: Kind) -> Iterator[FeatureLike]:
        size_field = "area_m2" if kind == "building" else "length_m"
        for shape in shapes:
            status, size = shape.properties.get("osm_status"), shape.properties.get(size_field)
            for group in ("unconfirmed",) if status == "unconfirmed" else ("all", status):
                if isinstance(group, str):
                    self._counts[kind, group] += 1
                    self._sizes[kind, group] += float(size or 0)
            if status != "unconfirmed":
                self.sample.add(shape)
            yield shape

    def totals(self) -> dict[Kind, dict[str, Totals]]:
        totals: dict[Kind, dict[str, Totals]] = {"building": {"all": Totals()}, "road": {"all": Totals()}}
        for (kind, group), count in sorted(self._counts.items()):
            size = round(self._sizes[kind, group], 1)
            totals[kind][group] = (
                Totals(count=count, area_m2=size)
                if kind == "building"
                else Totals(count=count, length_m=size)
            )
        return totals

    def busiest(self, extents: Sequence[Bounds]) -> Bounds | None:
        """The extent that holds the most features."""
        geometries = np.array([feature.geometry for feature in self.sample.shapes], dtype=object)
        return max(
            extents,
            key=lambda extent: shapely.intersects(shapely.box(*extent), geometries).sum(),
            default=None,
        )
