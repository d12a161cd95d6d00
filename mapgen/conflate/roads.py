"""Which stretches of road a reference has, and the tags that they take over from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.conflate.blocks import MAPPED, NEW, Block, Side
from mapgen.conflate.bridges import Detours, take_detours
from mapgen.conflate.lines import Floats, Line, node_id, unit
from mapgen.geo import Feature, Value
from mapgen.labels.tags import is_yes

TAGS = ("name", "highway", "oneway", "layer")

_STEP_M = 2.0
_REACH_M = 8.0  # a diagonal shift of the reference, and a centreline that is a lane off
_WIDEST_REACH_M = 12.0
_MIN_COSINE = 0.75  # a side street is not mapped just because it starts at a mapped road
_MIN_STRETCH_M = 15.0  # shorter disagreements are corners that one side cut


@dataclass(frozen=True)
class _Samples:
    """Points along a line, and what lies beside each."""

    stations_m: Floats
    xy: Floats
    partner: NDArray[np.intp]  # the nearest road that runs the same way, or -1
    forward: NDArray[np.bool_]  # whether it is drawn in the same direction
    near: NDArray[np.bool_]  # whether any road is in reach
    both_ways: NDArray[np.bool_]  # whether one-way roads of both directions are


class _Roads:
    """The straight pieces of one side's roads."""

    def __init__(self, side: Side) -> None:
        xy, road = shapely.get_coordinates(side.metres, return_index=True)
        starts = np.flatnonzero(road[:-1] == road[1:])
        self.road, self.start, spans = road[starts], xy[starts], xy[starts + 1] - xy[starts]
        self.direction, self.length_m = unit(spans), np.hypot(*spans.T)
        low, high = np.minimum(self.start, self.start + spans), np.maximum(self.start, self.start + spans)
        self.tree = shapely.STRtree(shapely.box(*(low - _WIDEST_REACH_M).T, *(high + _WIDEST_REACH_M).T))
        self.reach_m = np.array([_reach_m(feature) for feature in side.features])
        self.one_way = np.array([_is_one_way(feature) for feature in side.features], dtype=bool)

    def beside(self, line: Line, min_reach_m: float = 0.0) -> _Samples:
        count = max(1, round(line.length_m / _STEP_M))
        stations_m = (np.arange(count) + 0.5) * line.length_m / count
        xy, heading = line.at(stations_m), unit(line.at(stations_m + 3) - line.at(stations_m - 3))
        point, piece = self.tree.query(shapely.points(xy))
        offset, direction = xy[point] - self.start[piece], self.direction[piece]
        foot_m = (offset * direction).sum(axis=1).clip(0, self.length_m[piece])
        distance_m = np.hypot(*(offset - foot_m[:, None] * direction).T)
        order = np.argsort(distance_m, kind="stable")
        order = order[distance_m[order] <= np.maximum(self.reach_m[self.road[piece[order]]], min_reach_m)]
        point, piece = point[order], piece[order]
        cosine = (heading[point] * self.direction[piece]).sum(axis=1)

        along = np.flatnonzero(np.abs(cosine) >= _MIN_COSINE)
        matched, first = np.unique(point[along], return_index=True)
        partner, forward = np.full(count, -1, dtype=np.intp), np.zeros(count, dtype=bool)
        partner[matched], forward[matched] = self.road[piece[along[first]]], cosine[along[first]] > 0
        flow = cosine * self.one_way[self.road[piece]]
        near, with_us, against_us = (
            np.bincount(chosen, minlength=count) > 0
            for chosen in (point, point[flow >= _MIN_COSINE], point[flow <= -_MIN_COSINE])
        )
        return _Samples(stations_m, xy, partner, forward, near, with_us & against_us)


def compare_roads(block: Block, detours: Detours) -> list[Feature]:
    """The block's own roads, split by status, then the unconfirmed stretches of the reference's."""
    ours, theirs = _Roads(block.found), _Roads(block.reference)
    results: list[Feature] = []
    for index in np.flatnonzero(block.found.owned):
        road, line = take_detours(block.found.features[index], block.found.metres[index], detours, block.crs)
        results += _split(road, line, theirs.beside(line), block.reference.features)
    for index in np.flatnonzero(block.reference.owned):
        road = block.reference.features[index]
        if not road.properties.get("optional"):
            line = Line.of(road.geometry, block.reference.metres[index])
            results += _unconfirmed(road, line, ours.beside(line, _reach_m(road)), block)
    return results


def _split(road: Feature, line: Line, samples: _Samples, reference: list[Feature]) -> Iterator[Feature]:
    stretches = _stretches(samples.partner >= 0, line.length_m)
    if line.length_m < _MIN_STRETCH_M and samples.near.all() and samples.partner.max() >= 0:
        stretches = [(0.0, line.length_m, True)]  # a link inside a junction points anywhere
    for number, (start_m, end_m, mapped) in enumerate(stretches, start=1):
        piece, properties = line.between(start_m, end_m), dict(road.properties)
        if len(stretches) > 1:
            properties |= {"id": f"{properties['id']}-{number}", "length_m": round(piece.length_m, 1)}
        if number > 1:
            properties["from_node"] = node_id(piece.lonlat[0])
        if number < len(stretches):
            properties["to_node"] = node_id(piece.lonlat[-1])
        properties |= {"osm_status": NEW, "osm_id": None} | dict.fromkeys(TAGS)
        if mapped:
            inside = (samples.stations_m > start_m) & (samples.stations_m < end_m) & (samples.partner >= 0)
            partner = int(np.bincount(samples.partner[inside]).argmax())
            way, shared = reference[partner], inside & (samples.partner == partner)
            properties |= {"osm_status": MAPPED, "osm_id": way.properties.get("osm_id")} | _tags(way)
            if _is_one_way(way) and samples.both_ways[shared].mean() > 0.5:
                properties["oneway"] = None  # one line may stand for both halves of a divided road
            elif _is_one_way(way) and samples.forward[shared].mean() < 0.5:
                piece = piece.reversed()  # `oneway` is relative to the direction of the line
                properties |= {"from_node": properties["to_node"], "to_node": properties["from_node"]}
        yield Feature("road", shapely.linestrings(piece.lonlat), properties)


def _unconfirmed(road: Feature, line: Line, samples: _Samples, block: Block) -> Iterator[Feature]:
    missing = (samples.partner < 0) & shapely.contains_xy(block.inland, *samples.xy.T)
    # Gaps in `missing` are never bridged, so that no stretch crosses ground that was not mapped.
    for start, end in pairwise(_changes(missing)):
        start_m, end_m = start * line.length_m / len(missing), end * line.length_m / len(missing)
        if missing[start] and end_m - start_m >= _MIN_STRETCH_M and not samples.near[start:end].all():
            piece = line.between(start_m, end_m)
            stretch = Feature("road", shapely.linestrings(piece.lonlat), road.properties)
            details = {"length_m": round(piece.length_m, 1)} | _tags(road)
            yield block.unconfirmed(stretch, shapely.linestrings(piece.xy), details)


def _stretches(flags: NDArray[np.bool_], length_m: float) -> list[tuple[float, float, bool]]:
    """Runs of equal flags. Short runs join their neighbours, the shortest first."""
    flags, step_m = flags.copy(), length_m / len(flags)
    while len(edges := _changes(flags)) > 2:
        shortest = int(np.diff(edges).argmin())
        start, end = edges[shortest : shortest + 2]
        if (end - start) * step_m >= _MIN_STRETCH_M:
            break
        flags[start:end] = not flags[start]
    marks_m = [edge * step_m for edge in edges[:-1]] + [length_m]
    return [(*ends, bool(flags[edge])) for ends, edge in zip(pairwise(marks_m), edges[:-1], strict=True)]


def _changes(flags: NDArray[np.bool_]) -> list[int]:
    return [0, *(np.flatnonzero(flags[1:] != flags[:-1]) + 1).tolist(), len(flags)]


def _tags(road: Feature) -> dict[str, Value]:
    return {tag: road.properties.get(tag) for tag in TAGS}


def _is_one_way(road: Feature) -> bool:
    return is_yes(str(road.properties.get("oneway") or "no"))


def _reach_m(road: Feature) -> float:
    return min(max(_REACH_M, 4.5 + road.number("width_m") / 2), _WIDEST_REACH_M)
