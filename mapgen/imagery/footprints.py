"""A spatial index of image footprints, which says which windows and cells of the grid they cover."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import shapely
from rasterio.features import rasterize
from shapely import Geometry

from mapgen.geo import Bounds, Grid, Window, zone_of, zone_strip
from mapgen.imagery.colours import Mask

# A straight line in degrees is curved in UTM. Pieces this long stray by 2 cm.
_STRAIGHT_DEGREES = 0.01
# As in Grid.window, an overlap of a hundredth of a pixel is rounding noise.
_NOISE_PX = 0.01
_MAX_CACHED = 4096


class FootprintIndex:
    """Footprints and the area that clips them, in longitude and latitude."""

    def __init__(self, footprints: Sequence[Geometry], area: Geometry | None) -> None:
        self._footprints, self._area = np.array(footprints, dtype=object), area
        self._tree = shapely.STRtree(self._footprints)
        self._areas_m: dict[int, Geometry] = {}
        self._footprints_m: dict[tuple[int, int], Geometry] = {}

    def __reduce__(self) -> tuple[type["FootprintIndex"], tuple[list[Geometry], Geometry | None]]:
        return FootprintIndex, (list(self._footprints), self._area)

    def covers(self, window: Window, *, only: int | None = None) -> list[tuple[int, Window]]:
        """The number of each footprint that the window meets within the area, and the part that it covers."""
        wanted = self.area_in(window)
        if wanted is None:
            wanted = shapely.box(*window.bounds_m)
        found = []
        for index in self._near(window) if only is None else [only]:
            footprint = self._footprint_m(index, window.grid)
            shared = _polygons(shapely.intersection(footprint, wanted))
            parts = [part.bounds for part in shared if part.intersects(shapely.box(*_inner(window)))]
            if parts and (part := enclose(map(window.grid.window, parts)).intersection(window)):
                found.append((index, part))
        return found

    def area_in(self, window: Window) -> Geometry | None:
        """The area's part of the window in metres, or None if nothing is clipped away."""
        if self._area is None:
            return None
        box = shapely.box(*window.bounds_m)
        part = shapely.multipolygons(_polygons(shapely.intersection(self._area_m(window.grid), box)))
        if part is None:
            return shapely.Polygon()
        return None if part.area >= box.area - 1e-6 else part

    def area_mask(self, window: Window) -> Mask | None:
        part = self.area_in(window)
        if part is None:
            return None
        if part.is_empty:
            return np.zeros(window.shape, dtype=bool)
        return np.asarray(
            rasterize([part], window.shape, transform=window.transform, dtype="uint8"), dtype=bool
        )

    def cell_rows(self, resolution_m: float, size_px: int) -> Iterator[Window]:
        """Runs of adjacent cells that have imagery within their own zone, by zone, row and column."""
        if not len(self._footprints):
            return
        west, _, east, _ = shapely.total_bounds(self._footprints)
        for zone in range(zone_of(west), zone_of(east) + 1):
            grid = Grid(zone, resolution_m)
            if len(parts := self._parts_m(grid)):
                yield from cell_runs(parts, grid, size_px)

    def count_cells(self, resolution_m: float, size_px: int) -> int:
        return sum(run.width // size_px for run in self.cell_rows(resolution_m, size_px))

    def _near(self, window: Window) -> list[int]:
        outline = shapely.box(*window.expand(2).bounds_m)
        lonlat = window.grid.to_lonlat(shapely.segmentize(outline, outline.length / 32))
        if not np.isfinite(lonlat.bounds).all():
            return []
        return sorted(self._tree.query(lonlat).tolist())

    def _footprint_m(self, index: int, grid: Grid) -> Geometry:
        footprint = self._footprints_m.get((index, grid.zone))
        if footprint is None:
            if len(self._footprints_m) >= _MAX_CACHED:
                self._footprints_m.clear()
            footprint = _near_zone_m(self._footprints[index], grid)
            self._footprints_m[index, grid.zone] = footprint
        return footprint

    def _area_m(self, grid: Grid) -> Geometry:
        if grid.zone not in self._areas_m:
            self._areas_m[grid.zone] = _near_zone_m(self._area, grid)
        return self._areas_m[grid.zone]

    def _parts_m(self, grid: Grid) -> np.ndarray:
        """The footprints, cut to the zone and the area, as single polygons in metres."""
        region = zone_strip(grid.zone)
        if self._area is not None:
            region = shapely.intersection(region, self._area)
        parts = self._footprints[self._tree.query(region, predicate="intersects")]
        shapely.prepare(region)
        cut = ~shapely.contains(region, parts)
        parts[cut] = shapely.intersection(parts[cut], region)
        return np.asarray(grid.to_metres(shapely.segmentize(_polygons(parts), _STRAIGHT_DEGREES)))


def enclose(windows: Iterable[Window]) -> Window:
    """The smallest window that holds all of these."""
    every = list(windows)
    col, row = min(window.col for window in every), min(window.row for window in every)
    right = max(window.col + window.width for window in every)
    bottom = max(window.row + window.height for window in every)
    return Window(every[0].grid, col, row, right - col, bottom - row)


def _near_zone_m(lonlat: Geometry, grid: Grid) -> Geometry:
    """In metres, clipped to near the zone, because UTM is not defined far outside it."""
    west, south, east, north = zone_strip(grid.zone).bounds
    near = shapely.intersection(lonlat, shapely.box(west - 12, south, east + 12, north))
    metres = grid.to_metres(shapely.segmentize(near, _STRAIGHT_DEGREES))
    return metres if metres.is_valid else shapely.make_valid(metres)


def _polygons(geometry: Geometry | np.ndarray) -> np.ndarray:
    """Without the lines and points that shapes share when they only touch."""
    parts = shapely.get_parts(geometry)
    return np.asarray(parts[shapely.area(parts) > 0])


def _inner(window: Window) -> Bounds:
    west, south, east, north = window.bounds_m
    noise_m = _NOISE_PX * window.grid.resolution_m
    return west + noise_m, south + noise_m, east - noise_m, north - noise_m


def cell_runs(parts: np.ndarray, grid: Grid, size_px: int) -> Iterator[Window]:
    """The runs of adjacent cells that polygons in metres touch, row by row."""
    tree = shapely.STRtree(parts)
    whole = grid.window(tuple(shapely.total_bounds(parts))).snap(size_px)
    boxes = (grid.window(bounds).snap(size_px) for bounds in shapely.bounds(parts).tolist())
    rows = _merged((box.row, box.row + box.height) for box in boxes)
    for row in chain.from_iterable(range(first, end, size_px) for first, end in rows):
        strip = _inner(Window(grid, whole.col, row, whole.width, size_px))
        pieces = _polygons(shapely.clip_by_rect(parts[tree.query(shapely.box(*strip))], *strip))
        # A connected piece of a strip touches every cell between its two ends.
        boxes = (grid.window(bounds).snap(size_px) for bounds in shapely.bounds(pieces).tolist())
        for first, end in _merged((box.col, box.col + box.width) for box in boxes):
            yield Window(grid, first, row, end - first, size_px)


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, end in sorted(spans):
        if merged and first <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((first, end))
    return merged
