"""Joining the fragments of buildings that window borders cut, and outlining each once it is whole."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from mapgen.config.mapping import VectorSettings
from mapgen.geo import Feature, Window
from mapgen.imagery.footprints import enclose
from mapgen.inference.features import footprint_features
from mapgen.inference.fragments import Fragment
from mapgen.model.card import Thresholds
from mapgen.vectorize.arrays import components
from mapgen.vectorize.buildings import find_footprints
from mapgen.vectorize.roof_layers import LAYER_COUNT

# No roof is this long, but a poor model can call a whole desert one. Beyond it, pieces stay apart.
MAX_BUILDING_PX = 4096
# Outlining takes about 60 bytes for each pixel of a sheet.
_SHEET_PX = 512


def join_fragments(
    fragments: Sequence[Fragment], region: Window | None, thresholds: Thresholds, settings: VectorSettings
) -> tuple[list[Feature], list[Fragment]]:
    """Outline the buildings that are whole, and hand back the fragments of those that reach the border."""
    whole, waiting, interior = [], [], region and region.expand(-1)
    for group in _groups(fragments):
        box = enclose(fragment.window for fragment in group)
        if max(box.shape) > MAX_BUILDING_PX:
            whole += [(fragment.window, [fragment]) for fragment in group]
        elif interior and box.intersection(interior) != box:
            waiting += group
        else:
            whole.append((box, group))
    whole.sort(key=lambda item: item[0].height)
    return [found for sheet in _sheets(whole) for found in _outline(sheet, thresholds, settings)], waiting


def _groups(fragments: Sequence[Fragment]) -> list[list[Fragment]]:
    if not fragments:
        return []
    col, row, width, height = np.array(
        [(part.window.col, part.window.row, part.window.width, part.window.height) for part in fragments]
    ).T
    boxes = shapely.box(col, row, col + width, row + height)
    group = components(len(fragments), shapely.STRtree(boxes).query(boxes).T)
    groups: list[list[Fragment]] = [[] for _ in range(group.max() + 1)]
    for fragment, number in zip(fragments, group.tolist(), strict=True):
        groups[number].append(fragment)
    return groups


# A fragment, and the column and row of a sheet at which it is pasted.
_Placed = tuple[Fragment, int, int]


def _sheets(groups: list[tuple[Window, list[Fragment]]]) -> Iterator[list[_Placed]]:
    """Lay groups out in rows. Outlining a sheet of them costs little more than outlining one."""
    sheet: list[_Placed] = []
    left = top = bottom = 0
    for box, group in groups:
        if left + box.width > _SHEET_PX:
            left, top = 0, bottom
        if sheet and top + box.height > _SHEET_PX:
            yield sheet
            sheet, left, top, bottom = [], 0, 0, 0
        sheet += [(part, left + part.window.col - box.col, top + part.window.row - box.row) for part in group]
        left, bottom = left + box.width + 1, max(bottom, top + box.height + 1)
    if sheet:
        yield sheet


def _outline(sheet: list[_Placed], thresholds: Thresholds, settings: VectorSettings) -> list[Feature]:
    grid = sheet[0][0].window.grid
    height = max(top + part.window.height for part, _, top in sheet)
    width = max(left + part.window.width for part, left, _ in sheet)
    canvas, owner = np.zeros((LAYER_COUNT, height, width), np.uint8), np.zeros((height, width), np.int32)
    for index, (part, left, top) in enumerate(sheet):
        place = slice(top, top + part.window.height), slice(left, left + part.window.width)
        np.maximum(canvas[:, *place], part.layers, out=canvas[:, *place])
        owner[place] = index
    found = find_footprints(canvas, grid.resolution_m, thresholds, settings)
    owners = [sheet[index] for index in owner[*found.pixel.T]]
    corners = np.array([(part.window.col - left, top - part.window.row) for part, left, top in owners])
    corners_m = corners.reshape(-1, 2) * grid.resolution_m
    return footprint_features(grid, found, corners_m, [part.origin for part, _, _ in owners])
