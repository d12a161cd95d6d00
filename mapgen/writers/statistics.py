"""Totals and an even sample of a stream of features, taken as it passes and in bounded memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np
import shapely

from mapgen.geo import Bounds, Kind, Value
from mapgen.store.parts import MapParts
from mapgen.store.run import LOW_CONFIDENCE, Totals
from mapgen.writers.geojson import FeatureLike

_SAMPLE = 1000
_BATCH = 1000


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

    def add_many(self, count: int, every: Callable[[int, int], Iterable[FeatureLike]]) -> None:
        """Add features that are dear to read. `every(first, stride)` gives those at some places."""
        while math.ceil((self._seen + count) / self._stride) >= _SAMPLE:
            self.features, self._stride = self.features[::2], self._stride * 2
        self.features += every(-self._seen % self._stride, self._stride)
        self._seen += count


def tally(properties: Iterable[Mapping[str, Value]], kind: Kind) -> dict[str, tuple[int, float]]:
    """The number of features and their summed area or length, by the groups of a run's totals."""
    size_field = "area_m2" if kind == "building" else "length_m"
    sizes: dict[str, list[float]] = defaultdict(list)
    for own in properties:
        status = own.get("osm_status")
        if status is None and "osm_status" in own:
            status = "not_compared"
        confidence = None if own.get("review") else own.get("confidence")
        doubt = "low_confidence" if isinstance(confidence, float) and confidence < LOW_CONFIDENCE else None
        for group in ("unconfirmed",) if status == "unconfirmed" else ("all", status, doubt):
            if isinstance(group, str):
                sizes[group].append(float(own.get(size_field) or 0))
    return {group: (len(own), sum(own)) for group, own in sizes.items()}


class MapStatistics:
    def __init__(self) -> None:
        self.sample = EvenSample()
        self._counts: dict[tuple[Kind, str], int] = defaultdict(int)
        self._sizes: dict[tuple[Kind, str], float] = defaultdict(float)

    def count(self, features: Iterable[FeatureLike], kind: Kind) -> Iterator[FeatureLike]:
        stream = iter(features)
        while batch := list(islice(stream, _BATCH)):
            self._add(kind, tally([feature.properties for feature in batch], kind))
            for feature in batch:
                if feature.properties.get("osm_status") != "unconfirmed":
                    self.sample.add(feature)
            yield from batch

    def count_parts(self, parts: MapParts, kind: Kind) -> None:
        """The same as `count` of all their features, of which it reads only those for the sample."""
        for part in parts.holding(kind):
            self._add(kind, part.summaries[kind].totals)
        self.sample.add_many(parts.count(kind), partial(parts.every, kind))

    def _add(self, kind: Kind, totals: Mapping[str, tuple[int, float]]) -> None:
        for group, (count, size) in totals.items():
            self._counts[kind, group] += count
            self._sizes[kind, group] += size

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
