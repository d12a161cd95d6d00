"""Matching roads: points along each line look for the nearest other road that runs the same way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.conflate.blocks import Block, BlockFeatures
from mapgen.conflate.bridges import Detours, take_detours
from mapgen.conflate.lines import Floats, MeasuredLine, node_id, unit
from mapgen.conflate.matches import InBoth, Match, NotCompared, OnlyInMap
from mapgen.geo import Feature
from mapgen.labels.tags import is_yes

_STEP_M = 2.0
_REACH_M = 8.0  # allows for a diagonal shift of the reference, plus a centreline that is a lane off
_WIDEST_REACH_M = 12.0
_MIN_COSINE = 0.75  # so that a side street does not match the road that it starts from
_MIN_STRETCH_M = 15.0  # a shorter mismatch is usually a corner that one of the lines cuts

_Outcome = Literal["matched", "unmatched", "not_covered"]


@dataclass(frozen=True)
class _Samples:
    """Points along a line, and what lies beside each."""

    stations_m: Floats
    xy: Floats
    partner: NDArray[np.intp]  # the nearest road that runs the same way, or -1
    forward: NDArray[np.bool_]  # whether it is drawn in the same direction
    near: NDArray[np.bool_]  # whether any road is in reach
    both_ways: NDArray[np.bool_]  # whether one-way roads of both directions are in reach


class _RoadSegments:
    """The straight segments of one set's roads, with a spatial index."""

    def __init__(self, side: BlockFeatures) -> None:
        xy, road = shapely.get_coordinates(side.metres, return_index=True)
        starts = np.flatnonzero(road[:-1] == road[1:])
        self.road, self.start, spans = road[starts], xy[starts], xy[starts + 1] - xy[starts]
        self.direction, self.length_m = unit(spans), np.hypot(*spans.T)
        low, high = np.minimum(self.start, self.start + spans), np.maximum(self.start, self.start + spans)
        self.tree = shapely.STRtree(shapely.box(*(low - _WIDEST_REACH_M).T, *(high + _WIDEST_REACH_M).T))
        self.reach_m = np.array([_reach_m(feature) for feature in side.features])
        self.one_way = np.array([is_one_way(feature) for feature in side.features], dtype=bool)

    def beside(self, line: MeasuredLine, *, min_reach_m: float = 0.0) -> _Samples:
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


def match_block_roads(
    block: Block, detours: Detours, *, is_expected: Callable[[Feature], bool]
) -> Iterator[Match]:
    """Match the roads that the block owns: first the map's, then stretches that only the reference has."""
    ours, theirs = _RoadSegments(block.found), _RoadSegments(block.reference)
    for index in np.flatnonzero(block.found.owned):
        road, line = take_detours(block.found.features[index], block.found.metres[index], detours, block.crs)
        yield from _split(road, line, theirs.beside(line), block)
    for index in np.flatnonzero(block.reference.owned):
        road = block.reference.features[index]
        if is_expected(road):
            line = MeasuredLine.of(road.geometry, block.reference.metres[index])
            yield from _missing(road, line, ours.beside(line, min_reach_m=_reach_m(road)), block)


def _split(road: Feature, line: MeasuredLine, samples: _Samples, block: Block) -> Iterator[Match]:
    stretches = _stretches(samples.partner >= 0, line.length_m)
    if line.length_m < _MIN_STRETCH_M and samples.near.all() and samples.partner.max() >= 0:
        stretches = [(0.0, line.length_m, True)]  # a link inside a junction can have any direction
    classified = list(_classify(stretches, samples, block.reference_ground))
    for number, (start_m, end_m, outcome) in enumerate(classified, start=1):
        piece, properties = line.between(start_m, end_m), dict(road.properties)
        if len(classified) > 1:
            properties |= {"id": f"{properties['id']}-{number}", "length_m": round(piece.length_m, 1)}
        if number > 1:
            properties["from_node"] = node_id(piece.lonlat[0])
        if number < len(classified):
            properties["to_node"] = node_id(piece.lonlat[-1])
        stretch = Feature("road", shapely.linestrings(piece.lonlat), properties)
        if outcome != "matched":
            yield OnlyInMap(stretch) if outcome == "unmatched" else NotCompared(stretch)
            continue
        inside = (samples.stations_m > start_m) & (samples.stations_m < end_m) & (samples.partner >= 0)
        partner = int(np.bincount(samples.partner[inside]).argmax())
        shared = inside & (samples.partner == partner)
        yield InBoth(
            stretch,
            block.reference.features[partner],
            opposed=bool(samples.forward[shared].mean() < 0.5),
            divided=bool(samples.both_ways[shared].mean() > 0.5),
        )


def _classify(
    stretches: list[tuple[float, float, bool]], samples: _Samples, reference_ground: Geometry | None
) -> Iterator[tuple[float, float, _Outcome]]:
    """Split the unmatched stretches again where they leave the ground that the reference covers."""
    for start_m, end_m, matched in stretches:
        xy = samples.xy[(samples.stations_m >= start_m) & (samples.stations_m <= end_m)]
        if matched or reference_ground is None:
            yield start_m, end_m, "matched" if matched else "unmatched"
            continue
        for from_m, to_m, covered in _stretches(
            shapely.contains_xy(reference_ground, *xy.T), end_m - start_m
        ):
            yield start_m + from_m, start_m + to_m, "unmatched" if covered else "not_covered"


def _missing(road: Feature, line: MeasuredLine, samples: _Samples, block: Block) -> Iterator[Match]:
    missing = (samples.partner < 0) & shapely.contains_xy(block.interior, *samples.xy.T)
    # Gaps in `missing` are never bridged, so that no stretch crosses ground that was not mapped.
    for start, end in pairwise(_changes(missing)):
        start_m, end_m = start * line.length_m / len(missing), end * line.length_m / len(missing)
        if missing[start] and end_m - start_m >= _MIN_STRETCH_M and not samples.near[start:end].all():
            piece = line.between(start_m, end_m)
            properties = road.properties | {"length_m": round(piece.length_m, 1)}
            stretch = Feature("road", shapely.linestrings(piece.lonlat), properties)
            yield block.only_in_reference(stretch, shapely.linestrings(piece.xy))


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


def is_one_way(road: Feature) -> bool:
    return is_yes(str(road.properties.get("oneway") or "no"))


def _reach_m(road: Feature) -> float:
    return min(max(_REACH_M, 4.5 + road.number("width_m") / 2), _WIDEST_REACH_M)
