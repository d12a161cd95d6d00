"""Buildings and roads that the model sees and the labels lack."""

from collections.abc import Sequence

import shapely
from shapely import Geometry

from mapgen.config.mapping import VectorSettings
from mapgen.labels.draw import Label
from mapgen.model.card import Thresholds
from mapgen.training.prediction import PatchPrediction
from mapgen.vectorize.buildings import find_buildings
from mapgen.vectorize.roads import find_roads

MIN_BUILDING_M2 = 30
MIN_ROAD_M = 20
# A centreline this close to a labelled one is the same road.
SAME_ROAD_M = 6
ADDED_ROAD_WIDTH_M = 7.0
_MAX_LABELLED_SHARE = 0.2
_EDGE_PX = 6


def missing_buildings(
    prediction: PatchPrediction, labelled: Sequence[Label], thresholds: Thresholds
) -> list[Label]:
    known = shapely.STRtree([label.geometry for label in labelled])
    missing = []
    for outline, _ in find_buildings(prediction.heads, prediction.window, thresholds, VectorSettings()):
        neighbours = known.geometries[known.query(outline, "intersects")]
        rest = shapely.difference(outline, shapely.union_all(neighbours)) if len(neighbours) else outline
        if rest.area >= max(MIN_BUILDING_M2, (1 - _MAX_LABELLED_SHARE) * outline.area):
            missing.append(Label("building", max(shapely.get_parts(rest), key=shapely.area)))
    return missing


def missing_roads(
    prediction: PatchPrediction, labelled: Sequence[Label], thresholds: Thresholds
) -> list[Label]:
    found = find_roads(prediction.heads, prediction.valid, prediction.window, thresholds, VectorSettings())
    known = shapely.union_all(
        shapely.buffer([label.geometry for label in labelled], SAME_ROAD_M, quad_segs=2)
    )
    rest = shapely.get_parts(shapely.difference([line for line, _ in found], known)) if found else []
    pieces = [piece for piece in rest if isinstance(piece, shapely.LineString) and not piece.is_empty]
    return [
        Label("road", piece, ADDED_ROAD_WIDTH_M)
        for group in _touching_groups(pieces)
        if shapely.length(group).sum() >= MIN_ROAD_M
        for piece in group
    ]


def connected_roads(
    prediction: PatchPrediction, roads: Sequence[Label], labelled: Sequence[Label]
) -> list[Label]:
    """The roads that reach a labelled one or leave the patch, drawn on until they meet what they reach."""
    known = shapely.MultiLineString([label.geometry for label in labelled])
    height, width = prediction.window.shape
    inside = shapely.box(*prediction.window.expand(-min(_EDGE_PX, height // 3, width // 3)).bounds_m)
    connected = []
    for group in _touching_groups([road.geometry for road in roads]):
        joined = [join_ends(line, known, SAME_ROAD_M + 0.5) for line in group]
        if joined != group or not shapely.contains(inside, group).all():
            connected += [Label("road", line, ADDED_ROAD_WIDTH_M) for line in joined]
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
