"""From the probabilities of one window to its finished buildings, its fragments and its raw roads."""

from collections.abc import Sequence

import cv2
import numpy as np

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Window
from mapgen.imagery.image import Image
from mapgen.inference.features import Origin, footprint_features
from mapgen.inference.fragments import Fragment, cut_fragments
from mapgen.inference.results import WindowResult
from mapgen.inference.windows import ROAD_OVERLAP_M, WindowInput, inside_m
from mapgen.inference.zones import inside_zone_m
from mapgen.model.card import Thresholds
from mapgen.model.predictor import Prediction
from mapgen.store.coverage import CoveragePolygon, mapped_polygons
from mapgen.vectorize.arrays import Bytes
from mapgen.vectorize.buildings import find_footprints
from mapgen.vectorize.centrelines import trace_centrelines
from mapgen.vectorize.graph import Graph
from mapgen.vectorize.roof_layers import BUILDING, roof_layers
from mapgen.vectorize.thresholds import resolve_overlaps
from mapgen.vectorize.widths import measure_widths


def extract(
    window_in: WindowInput,
    prediction: Prediction,
    images: Sequence[Image],
    thresholds: Thresholds,
    settings: VectorSettings,
) -> WindowResult:
    core, grid = window_in.core, window_in.core.grid
    source = window_in.pixels.source[window_in.slices]
    pixels = window_in.pixels
    prediction = resolve_overlaps(prediction, thresholds)
    roofs = roof_layers(
        prediction, pixels.rgb, pixels.valid, resolution_m=grid.resolution_m, threshold=thresholds.building
    )[:, *window_in.slices]

    fragments = [
        Fragment(box, patch, Origin.of(images[source[box.slices(core)].flat[patch[BUILDING].argmax()]]))
        for box, patch in cut_fragments(roofs, core, window_in.square, thresholds.building)
    ]
    found = find_footprints(roofs, grid.resolution_m, thresholds, settings)
    sources = source[*found.pixel.T].tolist()
    origins = {index: Origin.of(images[index]) for index in set(sources)}
    corner_m = np.array([core.col, -core.row]) * grid.resolution_m
    buildings = footprint_features(grid, found, corner_m, [origins[index] for index in sources])

    roads, road_sources = _roads(window_in, prediction["road"], thresholds.road, settings)
    image_ids = [images[index].id for index in road_sources]
    return WindowResult(
        window_in.square, buildings, fragments, roads, image_ids, _coverage(window_in, images)
    )


def _coverage(window_in: WindowInput, images: Sequence[Image]) -> list[CoveragePolygon]:
    """Cropped to the valid pixels, the coverage at the edge of a tile is a box, which needs no tracing."""
    core = window_in.core
    left, top, width, height = cv2.boundingRect(window_in.pixels.valid[window_in.slices].view(np.uint8))
    box = Window(core.grid, core.col + left, core.row + top, width, height)
    return mapped_polygons(box, window_in.pixels.source[box.slices(window_in.pixels.window)], images)


def _roads(
    window_in: WindowInput, road: Bytes, threshold: float, settings: VectorSettings
) -> tuple[Graph, list[int]]:
    """The skeleton on the square and just beyond, so that a road along the border cannot fall between two."""
    window, size_m = window_in.pixels.window, window_in.core.grid.resolution_m
    graph = trace_centrelines(road, window_in.pixels.valid, window, threshold, settings)
    own = np.minimum(inside_m(graph.xy, window_in.square), inside_zone_m(graph.xy)) > -ROAD_OVERLAP_M
    graph = graph.keep(own[graph.links[:, 0]] & own[graph.links[:, 1]]).compact()
    graph.points["width_m"] = measure_widths(graph, window_in.pixels.rgb, window_in.pixels.valid, window)
    rows = np.minimum((-graph.xy.imag / size_m - window.row).astype(np.intp), window.height - 1)
    cols = np.minimum((graph.xy.real / size_m - window.col).astype(np.intp), window.width - 1)
    sources, graph.points["image"] = np.unique(window_in.pixels.source[rows, cols], return_inverse=True)
    return graph, sources.tolist()
