"""Totals and an even sample of a stream of features, taken as it passes and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import shapely

from mapgen.export.geojson import FeatureLike
from mapgen.geo import Bounds, Kind
from mapgen.store.run import LOW_CONFIDENCE, Totals

_SAMPLE = 1000


class EvenSample:
    """Every nth feature, with n doubling whenever there are too many."""

    def __init__(self) -> None:
        self.features: list[FeatureLike] = []
        self._seen, self._stride = 0, 1

    def add(self, feature: FeatureLike) -> None:
        if self._seen % self._stride == 0:
            self.features.append(feature)
            if len(self.features) == _SAMPLE:
                self.features, self._stride = self.features[::2], self._stride * 2
        self._seen += 1


class MapStatistics:
    def __init__(self) -> None:
        self.sample = EvenSample()
        self._counts: dict[tuple[Kind, str], int] = defaultdict(int)
        self._sizes: dict[tuple[Kind, str], float] = defaultdict(float)

    def count(self, features: Iterable[FeatureLike], kind: Kind) -> Iterator[FeatureLike]:
        size_field = "area_m2" if kind == "building" else "length_m"
        for feature in features:
            status, size = feature.properties.get("osm_status"), feature.properties.get(size_field)
            if status is None and "osm_status" in feature.properties:
                status = "not_compared"
            confidence = None if feature.properties.get("review") else feature.properties.get("confidence")
            doubt = (
                "low_confidence" if isinstance(confidence, float) and confidence < LOW_CONFIDENCE else None
            )
            for group in ("unconfirmed",) if status == "unconfirmed" else ("all", status, doubt):
                if isinstance(group, str):
                    self._counts[kind, group] += 1
                    self._sizes[kind, group] += float(size or 0)
            if status != "unconfirmed":
                self.sample.add(feature)
            yield feature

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
        geometries = np.array([feature.geometry for feature in self.sample.features], dtype=object)
        return max(
            extents,
            key=lambda extent: shapely.intersects(shapely.box(*extent), geometries).sum(),
            default=None,
        )
