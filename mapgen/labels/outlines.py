"""Footprints from the lines and 3D faces with which CAD programs draw buildings."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.geo.vectors import VectorLayer

# As a share of a line's length. An outline that was drawn without snapping ends this near its start.
_MAX_GAP = 0.01


def lines_are_outlines(layer: VectorLayer, *, named_for_buildings: bool) -> bool:
    """Judged from the layer's first rows. Few roads are closed rings."""
    closed = [_closed(line).is_closed for line in _sampled_parts(layer, shapely.GeometryType.LINESTRING)]
    if not closed:
        return False
    if named_for_buildings:
        has_polygons = len(_sampled_parts(layer, shapely.GeometryType.POLYGON)) > 0
        return not has_polygons or sum(closed) >= 0.5 * len(closed)
    return len(closed) > 1 and sum(closed) >= 0.8 * len(closed)


def polygons_are_faces(layer: VectorLayer) -> bool:
    """Whether the layer holds the faces of 3D models. Seen from above, a wall has a length and no area."""
    polygons = _sampled_parts(layer, shapely.GeometryType.POLYGON)
    walls = np.count_nonzero(
        shapely.area(shapely.convex_hull(polygons)) < 1e-6 * shapely.length(polygons) ** 2
    )
    return bool(walls >= max(4, len(polygons) / 3))


def enclosed_area(lines: Geometry) -> Geometry:
    """Empty if no line is closed, or nearly so."""
    return shapely.build_area(
        shapely.GeometryCollection([_closed(part) for part in shapely.get_parts(lines)])
    )


def join_walls(walls: Sequence[Geometry]) -> Iterator[tuple[Geometry, list[int]]]:
    """The footprints that separate lines enclose, each with the indices of its lines."""
    tree = shapely.STRtree(walls)
    for footprint in shapely.get_parts(shapely.polygonize(walls)):
        yield footprint, sorted(tree.query(footprint, predicate="covers").tolist())


def join_faces(faces: Sequence[Geometry]) -> Iterator[tuple[Geometry, int]]:
    """The footprints that overlapping faces cover, each with the index of its first face."""
    parts, owners = shapely.get_parts(faces, return_index=True)
    parts = shapely.make_valid(parts, method="structure", keep_collapsed=False)
    tree = shapely.STRtree(parts)
    for footprint in shapely.get_parts(shapely.union_all(parts)):
        if footprint.area:
            yield footprint, int(owners[tree.query(footprint, predicate="intersects").min()])


def _closed(line: Geometry) -> Geometry:
    """The line with its end moved onto its start, if they nearly meet."""
    points = shapely.get_coordinates(line)
    if len(points) < 4 or np.hypot(*(points[-1] - points[0])) > _MAX_GAP * line.length:
        return line
    return shapely.LineString([*points[:-1], points[0]])


def _sampled_parts(layer: VectorLayer, kind: shapely.GeometryType) -> NDArray[np.object_]:
    parts = shapely.get_parts(np.array([record.geometry for record in layer.sample], object))
    return np.asarray(parts[shapely.get_type_id(parts) == kind])
