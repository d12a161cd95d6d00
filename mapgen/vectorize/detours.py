"""Leading a line round the buildings that it clips."""

import numpy as np
import shapely
from shapely import Geometry, LineString, Point
from shapely.ops import substring

from mapgen.vectorize.arrays import Floats, Geometries

CLEARANCE_M = 0.5


def moved_outside(point: Point, buildings: Geometries) -> complex:
    """The nearest place at which a node is clear of the buildings, and of the lines that go round them."""
    obstacle = _obstacle(buildings, 1.5 * CLEARANCE_M)
    if obstacle.contains(point):
        return complex(*shapely.shortest_line(point, obstacle.boundary).coords[1])
    return complex(point.x, point.y)


def go_round(line: LineString, buildings: Geometries) -> LineString:
    """Each stretch within a building follows its outline instead, by the shorter side. The ends stay."""
    obstacle = _obstacle(buildings, CLEARANCE_M)
    rings = shapely.get_rings(shapely.get_parts(obstacle))
    inside = shapely.get_parts(shapely.line_merge(line & obstacle, directed=True))
    parts, done_m = [], 0.0
    for piece in sorted(inside, key=lambda piece: line.project(Point(piece.coords[0]))):
        ends = shapely.get_point(piece, [0, -1])
        ring = rings[shapely.distance(rings, ends[0]).argmin()]
        # A way into a courtyard has no way round.
        if shapely.dwithin(ring, ends, 1e-3).all() and shapely.intersects(piece, buildings).any():
            enters_m, leaves_m = shapely.line_locate_point(line, ends)
            parts += [
                shapely.get_coordinates(substring(line, done_m, enters_m))[:-1],
                _shorter_arc(ring, ends)[:-1],
            ]
            done_m = leaves_m
    xy = np.concatenate([*parts, shapely.get_coordinates(substring(line, done_m, line.length))])
    xy[[0, -1]] = line.coords[0], line.coords[-1]
    return LineString(xy)


def _obstacle(buildings: Geometries, clearance_m: float) -> Geometry:
    return shapely.union_all(shapely.buffer(buildings, clearance_m, join_style="mitre", mitre_limit=1.5))


def _shorter_arc(ring: Geometry, ends: Geometries) -> Floats:
    start_m, stop_m = shapely.line_locate_point(ring, ends)
    length_m = ring.length
    way_m = (stop_m - start_m + length_m / 2) % length_m - length_m / 2
    start_m += length_m * (start_m + way_m < 0)
    twice_round = LineString([*ring.coords, *ring.coords[1:]])
    return np.asarray(shapely.get_coordinates(substring(twice_round, start_m, start_m + way_m)))
