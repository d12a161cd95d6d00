"""What the readers of label files return, and the area that they search."""

import math
from collections import Counter
from dataclasses import dataclass

import shapely
from shapely import Geometry

from mapgen.geo import Bounds

# About 45 m. A road just off the imagery is wide enough to show on it, and a label may be shifted onto it.
_MARGIN_DEGREES = 0.0005


@dataclass(frozen=True, slots=True)
class Candidate:
    """A geometry in lon/lat, before the rules have said what it is."""

    id: str
    geometry: Geometry
    tags: dict[str, str]
    # False for a layer without OSM's tags, where every polygon is a building and every line a road.
    classified: bool = True


class SearchArea:
    """The area to read labels for. It also counts what is skipped, and the extent of what is seen."""

    def __init__(self, near: Geometry) -> None:
        self._area = shapely.buffer(near, _MARGIN_DEGREES, join_style="mitre")
        shapely.prepare(self._area)
        self.bounds: Bounds = self._area.bounds
        self.skipped: Counter[str] = Counter()
        self.has_osm_file = False
        self._seen: Bounds = (math.inf, math.inf, -math.inf, -math.inf)

    @property
    def extent(self) -> Bounds | None:
        """The bounds of every box that `is_near` was given."""
        return self._seen if math.isfinite(self._seen[0]) else None

    def is_near(self, box: Bounds) -> bool:
        """Whether a candidate with this box is near. A ring's box also holds the ground inside the ring."""
        seen = self._seen
        self._seen = min(box[0], seen[0]), min(box[1], seen[1]), max(box[2], seen[2]), max(box[3], seen[3])
        if not self.within(box, 0):
            return False
        # The corner settles most cases without the cost of making a geometry.
        return bool(shapely.intersects_xy(self._area, *box[:2]) or self._area.intersects(shapely.box(*box)))

    def within(self, box: Bounds, degrees: float) -> bool:
        west, south, east, north = self.bounds
        return max(west - box[2], south - box[3], box[0] - east, box[1] - north) <= degrees
