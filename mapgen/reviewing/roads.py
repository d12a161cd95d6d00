"""What a decision on a road does to the map. It speaks for the stretches that run along its lines."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import shapely
from shapely import Geometry

from mapgen.conflate.lines import Floats, unit
from mapgen.geo import Feature, Grid
from mapgen.reviewing.decisions import Decision
from mapgen.reviewing.fields import Context, decided_fields, review_fields
from mapgen.reviewing.network import SNAP_M, RoadEditor, end_nodes
from mapgen.reviewing.working_copy import WorkingCopy, is_unconfirmed

# Two flights or models draw one road this far apart. Carriageways are further.
_ALONG_M = 5.0
_MIN_COSINE = 0.8
# A shorter stretch must be half of one of the two lines, or it is only where they fork.
_SURE_STRETCH_M = 30.0
_STEP_M = 1.0

Stretch = tuple[float, float]


def decide_road(copy: WorkingCopy, decision: Decision, context: Context) -> None:
    editor = RoadEditor(copy, Grid.at(decision.geometry.bounds[0], 1.0))
    taken = _take(editor, decision.replaces) if decision.replaces else []
    taken += _take(editor, decision.geometry)
    if decision.verdict == "rejected":
        return
    taken.sort(key=lambda road: -road.number("length_m"))
    found = [road for road in taken if not is_unconfirmed(road)]
    decided = Feature("road", decision.geometry, decided_fields(decision, context, taken))
    if decision.review == "edited":
        nodes = dict.fromkeys(node for road in found for node in end_nodes(road))
        editor.lay(decided, side_streets=[node for node in nodes if editor.in_use(node)])
        return

    # The map's own lines stay, with their junctions. Only what it lacks is taken from the decision.
    for road in found:
        copy.add(replace(road, properties=road.properties | review_fields(decision, context)))
    line_m = editor.metres(decided)
    present = _stretches_along(line_m, [editor.metres(road) for road in found])
    for piece, is_present in _cut(editor, decided, present):
        if not is_present:
            editor.lay(piece)


def _take(editor: RoadEditor, line: Geometry) -> list[Feature]:
    """Take the stretches along a line out of the map, and return them."""
    nearby, line_m = editor.copy.near(line, "road", margin_m=_ALONG_M), editor.grid.to_metres(line)
    # In the very map that the reviewer saw, no neighbour is meant.
    if same := [road for road in nearby if shapely.equals(road.geometry, line)]:
        for road in same:
            editor.copy.remove(road)
        return same
    taken = []
    for road in nearby:
        road_m = editor.metres(road)
        least_m = min(_SURE_STRETCH_M, road_m.length / 2, line_m.length / 2)
        if along := [ends for ends in _stretches_along(road_m, [line_m]) if ends[1] - ends[0] >= least_m]:
            editor.copy.remove(road)
            for piece, is_along in _cut(editor, road, along):
                if is_along:
                    taken.append(piece)
                else:
                    editor.copy.add(piece)
    return taken


def _cut(editor: RoadEditor, road: Feature, stretches: Sequence[Stretch]) -> list[tuple[Feature, bool]]:
    """The pieces of a road, and whether each is one of the stretches. Short gaps count with them."""
    if not stretches:
        return [(road, False)]
    length_m = editor.metres(road).length
    ends_m = [0.0, *(end_m for stretch in stretches for end_m in stretch), length_m]
    gaps = [
        (start, end) for start, end in zip(ends_m[::2], ends_m[1::2], strict=True) if end - start > SNAP_M
    ]
    cuts_m = [end_m for gap in gaps for end_m in gap if 0 < end_m < length_m]
    spans = pairwise([0.0, *cuts_m, length_m])
    return [(piece, span not in gaps) for piece, span in zip(editor.split(road, cuts_m), spans, strict=True)]


def _stretches_along(line_m: Geometry, others_m: Sequence[Geometry]) -> list[Stretch]:
    """Where a line has one of the others beside it, running the same way."""
    edges_m = np.linspace(0, line_m.length, max(2, round(line_m.length / _STEP_M)) + 1)
    middles_m = (edges_m[:-1] + edges_m[1:]) / 2
    points, heading = shapely.line_interpolate_point(line_m, middles_m), _headings(line_m, middles_m)
    along = np.zeros(len(points), bool)
    for other_m in others_m:
        stations_m = shapely.line_locate_point(other_m, points)
        along |= (
            shapely.dwithin(other_m, points, _ALONG_M)
            & (stations_m > 0)
            & (stations_m < other_m.length - 1e-6)
            & (np.abs((heading * _headings(other_m, stations_m)).sum(axis=1)) >= _MIN_COSINE)
        )
    changes = edges_m[np.flatnonzero(np.diff(along, prepend=False, append=False))].tolist()
    stretches: list[Stretch] = []
    for start_m, end_m in zip(changes[::2], changes[1::2], strict=True):
        if stretches and start_m - stretches[-1][1] <= SNAP_M:  # at a corner, the two turn at other places
            start_m = stretches.pop()[0]
        stretches.append((start_m, end_m))
    return stretches


def _headings(line_m: Geometry, stations_m: Floats) -> Floats:
    behind, ahead = (
        shapely.get_coordinates(shapely.line_interpolate_point(line_m, np.maximum(stations_m + step_m, 0)))
        for step_m in (-2.0, 2.0)
    )
    return unit(ahead - behind)
