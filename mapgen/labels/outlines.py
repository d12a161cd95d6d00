"""Footprints from the lines with which CAD programs draw buildings."""

from collections.abc import Iterator, Sequence
from itertools import islice

import shapely
from shapely import Geometry

from mapgen.geo.vectors import VectorLayer

_SAMPLE_ROWS = 2000


def lines_are_outlines(layer: VectorLayer, *, named_for_buildings: bool) -> bool:
    """Judged from the layer's first rows. Few roads are closed rings."""
    geometries = [record.geometry for record in islice(layer.records(), _SAMPLE_ROWS)]
    dimensions = shapely.get_dimensions(geometries)
    closed = [line.is_closed for line, size in zip(geometries, dimensions, strict=True) if size == 1]
    if not closed:
        return False
    if named_for_buildings:
        return 2 not in dimensions or sum(closed) >= 0.5 * len(closed)
    return len(closed) > 1 and sum(closed) >= 0.8 * len(closed)


def join_walls(walls: Sequence[Geometry]) -> Iterator[tuple[Geometry, list[int]]]:
    """The footprints that separate lines enclose, each with the indices of its lines."""
    tree = shapely.STRtree(walls)
    for footprint in shapely.get_parts(shapely.polygonize(walls)):
        yield footprint, sorted(tree.query(footprint, predicate="covers").tolist())
