"""A map under edit. Only its changes are held in memory, and they can be taken back in reverse order."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product

import shapely
from shapely import Geometry

from mapgen.conflate.comparison import UNCONFIRMED
from mapgen.geo import Bounds, Feature, Kind

# The unreviewed features, found or unconfirmed, whose boxes meet some bounds.
FeatureSearch = Callable[[Bounds, Kind], list[Feature]]

_CELL_DEG = 0.002
_M_PER_DEG = 111_000


def id_of(feature: Feature) -> str:
    return str(feature.properties["id"])


def is_unconfirmed(feature: Feature) -> bool:
    return feature.properties.get("osm_status") == UNCONFIRMED


def grid_cells(bounds: Bounds, cell_deg: float) -> Iterator[tuple[int, int]]:
    west, south, east, north = (math.floor(value / cell_deg) for value in bounds)
    return product(range(west, east + 1), range(south, north + 1))


class WorkingCopy:
    def __init__(self, unreviewed: FeatureSearch) -> None:
        self._unreviewed = unreviewed
        # Ids of unreviewed features. A feature in `added` may have one of them.
        self.removed: set[str] = set()
        self.added: dict[str, Feature] = {}
        self._cells: dict[tuple[int, int], set[str]] = defaultdict(set)
        # Each changed id, with the added feature that it named before and whether it was in `removed`.
        self.journal: list[tuple[str, Feature | None, bool]] = []

    def near(self, geometry: Geometry, kind: Kind, *, margin_m: float = 0.0) -> list[Feature]:
        """The features within the margin, and a few more, in the order of their ids."""
        west, south, east, north = geometry.bounds
        margin = margin_m / _M_PER_DEG / math.cos(math.radians(north))
        bounds = west - margin, south - margin, east + margin, north + margin
        names = {name for cell in grid_cells(bounds, _CELL_DEG) for name in self._cells.get(cell, ())}
        features = [self.added[name] for name in names & self.added.keys() if self.added[name].kind == kind]
        features += [found for found in self._unreviewed(bounds, kind) if id_of(found) not in self.removed]
        return sorted((f for f in features if shapely.dwithin(geometry, f.geometry, margin)), key=id_of)

    def remove(self, feature: Feature) -> None:
        self._note(id_of(feature))
        self.added.pop(id_of(feature), None)

    def add(self, feature: Feature) -> None:
        """It takes the place of any feature with its id."""
        self._note(id_of(feature))
        self.added[id_of(feature)] = feature
        for cell in grid_cells(feature.geometry.bounds, _CELL_DEG):
            self._cells[cell].add(id_of(feature))

    def roll_back(self, journal_length: int) -> None:
        while len(self.journal) > journal_length:
            name, before, was_removed = self.journal.pop()
            self.added.pop(name, None)
            if before:
                self.added[name] = before
            if not was_removed:
                self.removed.remove(name)

    def _note(self, name: str) -> None:
        self.journal.append((name, self.added.get(name), name in self.removed))
        self.removed.add(name)
