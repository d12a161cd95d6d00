"""Buildings and roads that the model sees and the labels lack."""

from collections.abc import Sequence

import shapely
from shapely import Geometry

from mapgen.config.mapping import VectorSettings
from mapgen.labels.draw import Shape
from mapgen.networks.card import Thresholds
from mapgen.refine.sight import Sight
from mapgen.vectorize.buildings import find_buildings
from mapgen.vectorize.roads import find_roads

MIN_BUILDING_M2 = 30
MIN_ROAD_M = 20
# A centreline this close to a labelled one is the same road.
SAME_ROAD_M = 6
ADDED_ROAD_WIDTH_M = 7.0
_MAX_LABELLED_SHARE = 0.2
_EDGE_PX = 6


def missing_buildings(sight: Sight, labelled: Sequence[Shape], thresholds: Thresholds) -> list[Shape]:
    known = shapely.STRtree([shape.geometry for shape in labelled])
    missing = []
    for outline, _ in find_buildings(sight.probabilities, sight.window, thresholds, VectorSettings()):
        neighbours = known.geometries[known.query(outline, "intersects")]
        rest = shapely.difference(outline, shapely.union_all(neighbours)) if len(neighbours) else outline
        if rest.area >= max(MIN_BUILDING_M2, (1 - _MAX_LABELLED_SHARE) * outline.area):
            missing.append(Shape("building", max(shapely.get_parts(rest), key=shapely.area)))
    return missing


def missing_roads(sight: Sight, labelled: Sequence[Shape], thresholds: Thresholds) -> list[Shape]:
    found = find_roads(sight.probabilities, sight.valid, sight.window, thresholds, VectorSettings())
    known = shapely.union_all(
        shapely.buffer([shape.geometry for shape in labelled], SAME_ROAD_M, quad_segs=2)
    )
    rest = shapely.get_parts(shapely.difference([line for line, _ in found], known)) if found else []
    pieces = [piece for piece in rest if isinstance(piece, shapely.LineString) and not piece.is_empty]
    return [
        Shape("road", piece, ADDED_ROAD_WIDTH_M)
        for group in _touching_groups(pieces)
        if shapely.length(group).sum() >= MIN_ROAD_M
        for piece in group
    ]


def connected_roads(sight: Sight, roads: Sequence[Shape], labelled: Sequence[Shape]) -> list[Shape]:
    """The roads that reach a labelled one or leave the patch, drawn on until they meet what they reach."""
    known = shapely.MultiLineString([shape.geometry for shape in labelled])
    height, width = sight.window.shape
    inside = shapely.box(*sight.window.expand(-min(_EDGE_PX, height // 3, width // 3)).bounds_m)
    connected = []
    for group in _touching_groups([road.geometry for road in roads]):
        joined = [join_ends(line, known, SAME_ROAD_M + 0.5) for line in group]
        if joined != group or not shapely.contains(inside, group).all():
            connected += [Shape("road", line, ADDED_ROAD_WIDTH_M) for line in joined]
    return connected


def join_ends(line: Geometry, others: Geometry, reach_m: float) -> Geometry:
    points = list(line.coords)
    for end, place in ((points[-1], len(points)), (points[0], 0)):
        if 0 < shapely.distance(shapely.Point(end), others) <= reach_m:
            points.insert(place, shapely.shortest_line(shapely.Point(end), others).coords[1])
    return shapely.LineString(points)


def _touching_groups(lines: Sequence[Geometry]) -> list[list[Geometry]]:
    blobs = shapely.get_parts(shapely.union_all(shapely.buffer(lines, 0.1, quad_segs=1))) if lines else []
    return [[line for line in lines if blob.intersects(line)] for blob in blobs]
