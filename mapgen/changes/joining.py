"""From the findings of all windows to published changes. Only those on a border are held in memory."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

import numpy as np
import shapely
from shapely import Geometry

from mapgen.geo import LONLAT, Feature, Kind, Value, reproject, utm_crs, zone_of
from mapgen.geo.feature import geometry_id, rounded
from mapgen.store.changes import CHANGE_FIELDS
from mapgen.store.schema import SIZE_FIELDS
from mapgen.vectorize.arrays import components
from mapgen.vectorize.buildings import largest_polygon

# Two windows have found the same building if this share of the smaller outline lies on the larger.
_SAME_SHARE = 0.2
# About 4 m. Two windows end a road this near to each other.
_SAME_END_DEG = 4e-5


def join_changes(findings: Iterable[Feature]) -> Iterator[Feature]:
    held: list[Feature] = []
    for finding in findings:
        if finding.properties["on_border"]:
            held.append(finding)
        else:
            yield change_feature(finding.kind, finding.geometry, finding.properties)
    held.sort(key=lambda finding: (_sort_of(finding), finding.geometry.wkb))
    for (kind, _), alike in groupby(held, key=_sort_of):
        yield from (_join_roads if kind == "road" else _join_buildings)(list(alike))


def change_feature(kind: Kind, lonlat: Geometry, fields: Mapping[str, Value]) -> Feature:
    """With the published fields, of which the id and the size follow from the shape."""
    shape = rounded(lonlat)
    if kind == "building":
        shape = shapely.orient_polygons(shape if shape.is_valid else rounded(largest_polygon(shape)))
    metres = reproject(shape, LONLAT, utm_crs(zone_of(shape.bounds[0])))
    own: dict[str, Value] = {"id": geometry_id(kind, shape.wkb), "class": kind}
    own |= dict.fromkeys(SIZE_FIELDS[kind], round(metres.area if kind == "building" else metres.length, 1))
    return Feature(kind, shape, {name: own.get(name, fields.get(name)) for name in CHANGE_FIELDS[kind]})


def _sort_of(finding: Feature) -> tuple[Kind, bool]:
    return finding.kind, finding.properties["change"] == "gone"


def _confidence(finding: Feature) -> float:
    return finding.number("confidence")


def _join_buildings(findings: list[Feature]) -> Iterator[Feature]:
    """The surest window that saw the whole building has its outline. A very large one is put together."""
    shapes = np.array([largest_polygon(finding.geometry) for finding in findings], object)
    pairs = shapely.STRtree(shapes).query(shapes, "intersects").T
    common = shapely.area(shapely.intersection(*shapes[pairs.T]))
    # Windows see only a strip of a very large building in common.
    is_cut = np.array([finding.properties["is_cut"] for finding in findings], bool)
    same = (common > _SAME_SHARE * shapely.area(shapes)[pairs].min(axis=1)) | is_cut[pairs].all(axis=1)
    labels = components(len(shapes), pairs[same])
    for _, members in groupby(np.argsort(labels, kind="stable").tolist(), key=labels.__getitem__):
        group = [findings[index] for index in members]
        if whole := [finding for finding in group if not finding.properties["is_cut"]]:
            best = max(whole, key=_confidence)
            yield change_feature("building", best.geometry, best.properties)
            continue
        outline = largest_polygon(shapely.union_all([largest_polygon(f.geometry) for f in group]))
        # A window that sees only the new end of a building takes it for a new building.
        best = max(group, key=lambda f: (f.properties["change"] == "enlarged", _confidence(f)))
        yield change_feature("building", outline, best.properties)


def _join_roads(findings: list[Feature]) -> Iterator[Feature]:
    lines = [shapely.get_coordinates(finding.geometry) for finding in findings]
    ends = np.array([line[[0, -1]] for line in lines]).reshape(-1, 2)
    points = shapely.points(ends)
    pairs = shapely.STRtree(points).query(points, "dwithin", distance=_SAME_END_DEG).T
    labels = components(len(ends), pairs)
    _, first, node = np.unique(labels, return_index=True, return_inverse=True)
    for line, moved in zip(lines, ends[first[node]].reshape(-1, 2, 2), strict=True):
        line[[0, -1]] = moved
    pieces = np.array([shapely.LineString(line) for line in lines], object)
    # A piece whose ends have met was only a corner of a window.
    is_kept = (node[::2] != node[1::2]) | (shapely.length(pieces) > 4 * _SAME_END_DEG)
    tree = shapely.STRtree([piece if kept else None for piece, kept in zip(pieces, is_kept, strict=True)])
    for road in shapely.get_parts(shapely.line_merge(shapely.MultiLineString(list(pieces[is_kept])))):
        own = tree.query(road, "covers")
        best = max(
            (findings[index] for index in sorted(own if len(own) else tree.query(road))), key=_confidence
        )
        yield change_feature("road", road, best.properties)
