"""Roofs, parts of roofs and stretches of road that the model finds in one flight only. Few are changes."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
import shapely.ops
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.changes.views import ViewPair, crop
from mapgen.config.mapping import VectorSettings
from mapgen.geo import Kind, Window
from mapgen.model.card import Thresholds
from mapgen.vectorize.arrays import Bytes, Flags
from mapgen.vectorize.buildings import find_footprints, largest_polygon
from mapgen.vectorize.roads import find_roads
from mapgen.vectorize.roof_layers import roof_layers
from mapgen.vectorize.thresholds import above

# Two flights see a roof from different sides, which leaves slivers up to this wide along its walls.
_SLIVER_M = 3.6
# A road is the same road if the other flight has one this near.
_SAME_ROAD_M = 4.0
_ROAD_STEP_M = 1.5
# A stretch that starts at an old road is led back to that road's centreline over up to this length.
_JUNCTION_M = 12.0
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Candidate:
    kind: Kind
    shape_m: Geometry
    # The ground whose pixels are compared: the roof, or the middle of the road.
    box: Window
    mask: Flags
    # The whole building, if this is a part of one.
    part_of: "Candidate | None" = None

    @classmethod
    def of(
        cls,
        kind: Kind,
        shape_m: Geometry,
        ground_m: Geometry,
        window: Window,
        part_of: "Candidate | None" = None,
    ) -> "Candidate":
        box, size_m = window.grid.window(ground_m.bounds), window.grid.resolution_m
        # OpenCV also fills the pixels that an outline only touches.
        rings = shapely.get_rings(shapely.get_parts(ground_m.buffer(-size_m / 2, join_style="mitre")))
        corners = (shapely.get_coordinates(ring) / (size_m, -size_m) - (box.col, box.row) for ring in rings)
        points = [np.rint((xy - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32) for xy in corners]
        mask = np.zeros(box.shape, np.uint8)
        cv2.fillPoly(mask, points, (1,), shift=_SUBPIXEL_BITS)
        return cls(kind, shape_m, box, mask.view(np.bool_), part_of)

    def mask_in(self, window: Window) -> Flags:
        return crop(self.mask, self.box, window)


def find_buildings(pair: ViewPair, thresholds: Thresholds, settings: VectorSettings) -> list[Geometry]:
    """Of the pair's own flight, in metres."""
    pixels, window, size_m = pair.own.pixels, pair.window, pair.window.grid.resolution_m
    layers = roof_layers(
        pair.own.prediction, pixels.rgb, pixels.valid, resolution_m=size_m, threshold=thresholds.building
    )
    found = find_footprints(layers, size_m, thresholds, settings)
    return list(found.moved(np.array([window.col, -window.row]) * size_m))


def missing_parts(
    pair: ViewPair, building: Candidate, thresholds: Thresholds, *, min_m2: float
) -> Iterator[Candidate]:
    """The parts of a building on which the other flight has no roof."""
    window, size_m = pair.window, pair.window.grid.resolution_m
    roofed = above(crop(pair.other.prediction["building"], window, building.box), thresholds.building)
    lacking = (building.mask & crop(pair.shared, window, building.box) & (roofed == 0)).view(np.uint8)
    if np.count_nonzero(lacking) * size_m**2 < min_m2:
        return
    thick = cv2.morphologyEx(lacking, cv2.MORPH_OPEN, disc(_SLIVER_M / 2 / size_m), borderValue=(0,))
    thick = cv2.dilate(thick, disc(1)) & lacking  # opening rounds the corners
    for contour in cv2.findContours(thick, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if len(contour) >= 3 and (part := _outline(contour.reshape(-1, 2), building)).area >= min_m2:
            yield Candidate.of("building", part, part, window, building)


def missing_roads(
    pair: ViewPair, thresholds: Thresholds, settings: VectorSettings, *, min_m: float
) -> Iterator[Candidate]:
    """The connected stretches of road near which the other flight has none."""
    window, size_m = pair.window, pair.window.grid.resolution_m
    paved = above(pair.other.prediction["road"], thresholds.road)
    lacking = pair.shared & (cv2.dilate(paved, disc(_SAME_ROAD_M / size_m)) == 0)
    if np.count_nonzero(above(pair.own.prediction["road"], thresholds.road) & lacking) * size_m < min_m:
        return
    roads = find_roads(pair.own.prediction, pair.own.pixels.valid, window, thresholds, settings)
    stretches = [stretch for line, _ in roads for stretch in _stretches(line, lacking, window)]
    bare = np.array([bare for bare, _ in stretches], object)
    for ground in shapely.get_parts(shapely.union_all(shapely.buffer(bare, _SAME_ROAD_M))):
        own = np.flatnonzero(shapely.intersects(ground, bare))
        if shapely.length(bare[own]).sum() >= min_m:
            lines = shapely.line_merge(shapely.multilinestrings([stretches[index][1] for index in own]))
            yield Candidate.of("road", lines, ground, window)


def disc(radius_px: float) -> Bytes:
    side = 2 * round(radius_px) + 1
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)), np.uint8)


def _outline(contour: NDArray[np.generic], building: Candidate) -> Geometry:
    """A traced part, which keeps the building's own walls."""
    box, size_m = building.box, building.box.grid.resolution_m
    traced = shapely.Polygon((contour + np.array([box.col, box.row]) + 0.5) * (size_m, -size_m))
    grown = largest_polygon(traced).simplify(1.5 * size_m).buffer(size_m, join_style="mitre")
    return largest_polygon(grown & building.shape_m)


def _stretches(line: Geometry, lacking: Flags, window: Window) -> Iterator[tuple[Geometry, Geometry]]:
    """Each stretch of a line on `lacking`: as it is, and led on to the line's ends where those are near."""
    size_m = window.grid.resolution_m
    along = np.linspace(0, line.length, max(2, round(line.length / _ROAD_STEP_M)))
    xy = shapely.get_coordinates(shapely.line_interpolate_point(line, along))
    cols, rows = (xy / (size_m, -size_m) - (window.col, window.row)).astype(np.intp).T
    is_bare = lacking[rows.clip(0, window.height - 1), cols.clip(0, window.width - 1)]
    for first, past in np.flatnonzero(np.diff(np.r_[False, is_bare, False])).reshape(-1, 2):
        if (end := along[past - 1]) > (start := along[first]):
            led = start * (start > _JUNCTION_M), end if line.length - end > _JUNCTION_M else line.length
            yield shapely.ops.substring(line, start, end), shapely.ops.substring(line, *led)
