"""Totals and an even sample of a stream of features, taken as it passes and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from mapgen.geo import Kind
from mapgen.outputs.geojson import Shape
from mapgen.store.run import Tally

_SAMPLE = 1000


class Sample:
    """Every nth shape, with n doubling whenever there are too many."""

    def __init__(self) -> None:
        self.shapes: list[Shape] = []
        self._seen, self._stride = 0, 1

    def add(self, shape: Shape) -> None:
        if self._seen % self._stride == 0:
            self.shapes.append(shape)
            if len(self.shapes) == _SAMPLE:
                self.shapes, self._stride = self.shapes[::2], self._stride * 2
        self._seen += 1


class Census:
    def __init__(self) -> None:
        self.sample = Sample()
        self._counts: dict[tuple[Kind, str], int] = defaultdict(int)
        self._sizes: dict[tuple[Kind, str], float] = defaultdict(float)

    def watch(self, shapes: Iterable[Shape], kind: Kind) -> Iterator[Shape]:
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

    def totals(self) -> dict[Kind, dict[str, Tally]]:
        totals: dict[Kind, dict[str, Tally]] = {"building": {"all": Tally()}, "road": {"all": Tally()}}
        for (kind, group), count in sorted(self._counts.items()):
            size = round(self._sizes[kind, group], 1)
            totals[kind][group] = (
                Tally(count=count, area_m2=size) if kind == "building" else Tally(count=count, length_m=size)
            )
        return totals
