"""Extending roads straight to the edge of the imagery."""

from collections.abc import Callable

import numpy as np

from mapgen.vectorize.arrays import Flags, Points, unit
from mapgen.vectorize.graph import Graph

# Near the edge the network lacks context and the skeleton bends, so this much of a road is redrawn straight.
_TAIL_M = 6.0
_HEADING_M = 18.0
_REACH_M = 16.0
_STEP_M = 0.1


def extend_to_imagery_edge(graph: Graph, on_ground: Callable[[Points], Flags]) -> Graph:
    """Straighten and stretch the tail of each dead end that heads for blank ground close by."""
    chains = graph.chains
    loose = (graph.degree[chains.nodes] == 1) & (chains.length_m[:, None] >= _HEADING_M)
    ends, anchors = chains.ends[loose], chains.inward(_TAIL_M)[loose]
    xy = graph.xy[chains.path]
    heading = unit(xy[anchors] - xy[chains.inward(_HEADING_M)[loose]])
    rays = xy[anchors, None] + heading[:, None] * np.arange(0, _TAIL_M + _REACH_M, _STEP_M)
    first_blank = (~on_ground(rays)).argmax(axis=1)  # and 0 if there is none
    for index in np.flatnonzero(first_blank * _STEP_M > _TAIL_M / 2):
        direction = np.sign(ends[index] - anchors[index])
        tail = chains.path[np.arange(anchors[index], ends[index] + direction, direction)]
        graph.points["xy"][tail] = np.linspace(rays[index, 0], rays[index, first_blank[index] - 1], len(tail))
        graph.points["at_nodata"][tail[-1]] = True
    return Graph(graph.points, graph.links)
