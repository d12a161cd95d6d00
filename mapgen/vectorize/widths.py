"""The paved width of roads, from the imagery. The network's band is no guide: its labels have set widths."""

import numpy as np

from mapgen.geo import Window
from mapgen.vectorize.arrays import Bytes, Flags, Floats, Indices, Points, unit
from mapgen.vectorize.graph import Graph

# A stretch is measured by the median of its cross-sections, which removes cars, driveways and single trees.
_STRETCH_M = 24.0
_SECTIONS = 7
_STEP_M = 0.6
_MAX_HALF_WIDTH_M = 15.0
_MIN_WIDTH_M = 2.0
# The road's own colour is taken this near its centreline, and that of the verge this far from it.
_MIDDLE_M, _VERGE_M = 1.8, 4.8
# Grey levels. The edge is where the colour has come half way to the verge's, within these limits.
_MIN_CONTRAST, _MAX_CONTRAST = 12.0, 30.0


def measure_widths(graph: Graph, rgb: Bytes, valid: Flags, window: Window) -> Floats:
    """For each point, the width of the stretch of road that it is on. It is 0 where no edges show."""
    widths_m = np.zeros(len(graph.points))
    if not len(graph.links):
        return widths_m
    chains = graph.chains
    counts = np.rint(chains.length_m / _STRETCH_M).astype(np.intp)
    if not counts.any():
        return widths_m
    chain, first = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts
    start_m, stretch_m = chains.along_m[chains.ends[:, 0]], chains.length_m / np.maximum(counts, 1)
    shares = (np.arange(len(chain)) - first[chain])[:, None] + np.linspace(0, 1, _SECTIONS)
    centres = np.interp(
        start_m[chain, None] + shares * stretch_m[chain, None], chains.along_m, graph.xy[chains.path]
    )
    measured_m = _edge_to_edge_m(*_cross_sections(centres, rgb, valid, window))

    places = np.flatnonzero(counts[chains.chain])
    own = chains.chain[places]
    number = ((chains.along_m[places] - start_m[own]) / stretch_m[own]).astype(np.intp)
    widths_m[chains.path[places]] = measured_m[first[own] + np.minimum(number, counts[own] - 1)]
    return widths_m


def _cross_sections(centres: Points, rgb: Bytes, valid: Flags, window: Window) -> tuple[Bytes, Flags]:
    """Colours as (band, stretch, section, side, step outward), and which steps of each side are in view."""
    normal = 1j * unit(centres[:, -1] - centres[:, 0])
    outward_m = np.outer([1, -1], np.arange(_STEP_M / 2, _MAX_HALF_WIDTH_M, _STEP_M))
    xy = centres[..., None, None] + normal[:, None, None, None] * outward_m
    rows: Indices = np.floor(-xy.imag / window.grid.resolution_m - window.row).astype(np.intp)
    cols: Indices = np.floor(xy.real / window.grid.resolution_m - window.col).astype(np.intp)
    inside = (rows >= 0) & (rows < window.height) & (cols >= 0) & (cols < window.width)
    pixels = (rows * window.width + cols) * inside
    in_view = (inside & valid.take(pixels)).mean(axis=1) > 0.5
    return np.stack([band.take(pixels) for band in rgb]), np.asarray(in_view)


def _edge_to_edge_m(colours: Bytes, in_view: Flags) -> Floats:
    """Fit a step to each side's difference from the road's colour. A painted line is too thin to be one."""
    middle = colours[..., : round(_MIDDLE_M / _STEP_M)]
    difference = colours - np.median(middle, axis=(3, 4), keepdims=True).astype(np.float32)
    contrast = np.sort(np.sqrt((difference**2).mean(axis=0)), axis=1)[:, _SECTIONS // 2]
    verge = np.median(contrast[..., round(_VERGE_M / _STEP_M) :], axis=2, keepdims=True)
    level = (verge / 2).clip(_MIN_CONTRAST, _MAX_CONTRAST)
    likeness = np.maximum(1 - contrast / level, -1)
    steps = np.cumsum(likeness, axis=2).argmax(axis=2) + 1
    beyond = np.minimum(steps + 1, likeness.shape[2] - 1)
    seen = (beyond > steps) & np.take_along_axis(in_view, beyond[..., None], axis=2)[..., 0]
    width_m = steps.sum(axis=1) * _STEP_M
    return np.asarray(width_m * (seen.all(axis=1) & (width_m >= _MIN_WIDTH_M)))
