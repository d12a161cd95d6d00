"""A road network from probabilities."""

from collections.abc import Mapping

import numpy as np
from shapely import LineString

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Window
from mapgen.vectorize.arrays import Bytes, Flags
from mapgen.vectorize.centrelines import trace_centrelines
from mapgen.vectorize.lines import centre_junctions, draw_lines
from mapgen.vectorize.repair import repair_roads
from mapgen.vectorize.thresholds import ThresholdsLike


def find_roads(
    prediction: Mapping[str, Bytes],
    valid: Flags,
    window: Window,
    thresholds: ThresholdsLike,
    settings: VectorSettings,
) -> list[tuple[LineString, float]]:
    """The roads of one prediction from junction to junction, in metres, each with its confidence."""
    graph = trace_centrelines(prediction["road"], valid, window, thresholds.road, settings)
    graph = repair_roads(graph, np.zeros(len(graph.points), np.bool_), thresholds.road, settings)
    every = np.ones(len(graph.chains), np.bool_)
    lines = draw_lines(centre_junctions(graph, every), every)
    return list(zip(lines, graph.chains.mean(graph.points["probability"]).tolist(), strict=True))
