"""Grade separation: removing the map's junctions where the reference has one road above another."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import Geometry

from mapgen.conflate.blocks import to_metres, widen
from mapgen.conflate.lines import Floats, MeasuredLine, node_id, unit
from mapgen.geo import LONLAT, Feature, Value, reproject, utm_crs, zone_of
from mapgen.store.features import FeatureFile

_JUNCTION_RANGE_M = 16.0  # a skew crossing is traced as two junctions, each some way from its middle
_HEADING_M = 25.0
_CLEARANCE_M = 4.0  # between the nodes of the two levels, so that no router snaps them together
_ABUTMENT_M = 2.0  # roads that meet this close to a bridge's end do join it


@dataclass(frozen=True)
class Detour:
    """One end of a road is shortened, and then led to a node of its own level."""

    trim_m: float
    lonlat: Floats


# By the road's id, and whether the end is its last.
Detours = dict[tuple[Value, bool], Detour]


@dataclass(frozen=True)
class _Crossing:
    xy: Floats
    upper: Floats  # unit vectors along the two roads
    lower: Floats


@dataclass(frozen=True)
class _Arm:
    """A road as it leaves a junction."""

    end: tuple[Value, bool]
    line: MeasuredLine


def find_detours(found: FeatureFile, reference: FeatureFile) -> Detours:
    """Give the upper road of every crossing its own node. Only these few ends are held in memory."""
    detours: Detours = {}
    for bridge in reference.read("road"):
        if not _level(bridge):
            continue
        bounds = widen(bridge.geometry.bounds, 2 * _JUNCTION_RANGE_M)
        crs = utm_crs(zone_of(bounds[0]))
        crossings = list(_crossings(reference.near(bounds, "road"), crs))
        if not crossings:
            continue
        span = reproject(bridge.geometry, LONLAT, crs)
        for index, arms in _arms_by_crossing(found.near(bounds, "road"), crossings, crs).items():
            if shapely.dwithin(span, shapely.points(crossings[index].xy), 0.01):
                detours |= _separate(crossings[index], arms)
    return detours


def take_detours(road: Feature, metres: Geometry, detours: Detours, crs: str) -> tuple[Feature, MeasuredLine]:
    line, properties = MeasuredLine.of(road.geometry, metres), road.properties
    for last, node in ((False, "from_node"), (True, "to_node")):
        if detour := detours.get((properties["id"], last)):
            outward = line.reversed() if last else line
            rest = outward.between(detour.trim_m, outward.length_m)
            xy = shapely.get_coordinates(reproject(shapely.points(detour.lonlat), LONLAT, crs))
            outward = MeasuredLine(np.vstack([detour.lonlat, rest.lonlat[1:]]), np.vstack([xy, rest.xy[1:]]))
            line = outward.reversed() if last else outward
            properties = properties | {node: node_id(detour.lonlat), "length_m": round(line.length_m, 1)}
    return Feature("road", shapely.linestrings(line.lonlat), properties), line


def _level(road: Feature) -> float:
    return road.number("layer") or float(bool(road.properties.get("bridge")))


def _crossings(roads: list[Feature], crs: str) -> Iterator[_Crossing]:
    lines = to_metres(roads, crs)
    for upper, lower in shapely.STRtree(lines).query(lines, "intersects").T:
        if _level(roads[upper]) <= _level(roads[lower]):
            continue
        for point in shapely.get_parts(lines[upper] & lines[lower]):
            joined = all(
                shapely.extract_unique_points(lines[i]).distance(point) < 0.01 for i in (upper, lower)
            )
            ends = [lines[i].boundary for i in (upper, lower) if _level(roads[i])]
            at_end = shapely.dwithin(ends, point, _ABUTMENT_M).all()
            if point.geom_type == "Point" and not joined and not at_end:
                xy = shapely.get_coordinates(point)[0]
                yield _Crossing(xy, _direction(lines[upper], point), _direction(lines[lower], point))


def _direction(line: Geometry, point: Geometry) -> Floats:
    stations_m = (line.project(point) + np.array([-5.0, 5.0])).clip(0, line.length)
    before, after = shapely.get_coordinates(shapely.line_interpolate_point(line, stations_m))
    return unit(after - before)


def _arms_by_crossing(roads: list[Feature], crossings: list[_Crossing], crs: str) -> dict[int, list[_Arm]]:
    """The roads that leave the junctions of each crossing. Links between those junctions are left out."""
    at_node: dict[tuple[float, ...], list[_Arm]] = defaultdict(list)
    for road, metres in zip(roads, to_metres(roads, crs), strict=True):
        line = MeasuredLine.of(road.geometry, metres)
        for last, outward in ((False, line), (True, line.reversed())):
            at_node[tuple(outward.lonlat[0])].append(_Arm((road.properties["id"], last), outward))
    centres, crossing_of = np.array([crossing.xy for crossing in crossings]), {}
    for node, arms in at_node.items():
        distances_m = np.hypot(*(centres - arms[0].line.xy[0]).T)
        if len(arms) > 2 and distances_m.min() <= _JUNCTION_RANGE_M:
            crossing_of[node] = int(distances_m.argmin())
    leaving: dict[int, list[_Arm]] = defaultdict(list)
    for node, index in crossing_of.items():
        leaving[index] += [
            arm for arm in at_node[node] if crossing_of.get(tuple(arm.line.lonlat[-1])) != index
        ]
    return leaving


def _separate(crossing: _Crossing, arms: list[_Arm]) -> Detours:
    def is_upper(arm: _Arm) -> bool:
        start, ahead = arm.line.at(np.array([0.0, _HEADING_M]))
        return bool(abs((ahead - start) @ crossing.upper) > abs((ahead - start) @ crossing.lower))

    upper = sorted(filter(is_upper, arms), key=lambda arm: -arm.line.length_m)
    if not upper or len(upper) == len(arms):
        return {}
    one_sided = min(len(upper), len(arms) - len(upper)) < 2
    if one_sided and any(arm.line.length_m < 2 * _JUNCTION_RANGE_M for arm in arms):
        return {}  # the short arm may carry both levels, and taking it from one would break that road
    longest = upper[0].line
    trim_m = min(_CLEARANCE_M, longest.length_m / 3)
    node = longest.between(trim_m, longest.length_m).lonlat[0]
    return {arm.end: Detour(trim_m if arm is upper[0] else 0.0, node) for arm in upper}
