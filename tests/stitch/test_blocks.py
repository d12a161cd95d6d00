"""Blocks and their seams: the lattice must leave no trace in the map."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import LineString, affinity

from mapgen.geo import Grid, Window
from mapgen.stitch import blocks
from mapgen.stitch.blocks import by_block, reading_order
from mapgen.stitch.leftovers import Leftover
from tests.stitch.test_stitch import map_windows, stitch
from tests.support.scenes import WINDOW_PX, iou, network_of, probabilities_of, shapes_of

SIDE_PX = 1536
# The scene's corner lies on a corner of every lattice here, so the blocks of 768 px meet at its middle.
MIDDLE_M = SIDE_PX * 0.6 / 2
ONE_BLOCK_PX = 128 * 101


@pytest.fixture(scope="module")
def windows():
    """Streets that cross every seam, run along one and meet at a corner, and roofs on seams and corners."""
    at = MIDDLE_M + np.array([-380, -230, 0, 120, 350])
    streets = [LineString([(a, 30), (a + (a - MIDDLE_M) / 20, 890)]) for a in at]
    streets += [LineString([(20, a), (900, a)]) for a in at]
    roofs = [
        shapely.box(MIDDLE_M + 150, MIDDLE_M - 200, MIDDLE_M + 330, MIDDLE_M - 20),
        affinity.rotate(shapely.box(270, 270, 400, 350), 20),
        shapely.box(600, 600, 630, 625),
        *(affinity.rotate(shapely.box(x, 140, x + 16, 165), x) for x in (110, 150, 300, 420, 610)),
    ]
    probabilities = probabilities_of((SIDE_PX, SIDE_PX), roofs, streets)
    return map_windows(probabilities, disagree=np.random.default_rng(0))


@pytest.mark.parametrize("block_px", [WINDOW_PX, 256, 768])
def test_any_lattice_gives_the_map_that_one_block_gives(windows, monkeypatch, block_px):
    monkeypatch.setattr(blocks, "BLOCK_PX", ONE_BLOCK_PX)
    assert len({window.square.snap(ONE_BLOCK_PX) for window in windows}) == 1
    whole = stitch(windows)
    monkeypatch.setattr(blocks, "BLOCK_PX", block_px)
    features = stitch(windows)

    found, uncut = (
        sorted(shapes_of(each, "building"), key=lambda shape: shape.bounds) for each in (features, whole)
    )
    assert len(found) == 8
    assert shapely.hausdorff_distance(found, uncut).max() < 0.03
    roads, expected = shapes_of(features, "road"), shapes_of(whole, "road")
    assert network_of(roads) == network_of(expected) == ([1] * 20 + [4] * 25, 1)
    assert shapely.MultiLineString(roads).hausdorff_distance(shapely.MultiLineString(expected)) < 2


def test_features_and_their_order_do_not_depend_on_the_cell_size(windows, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PX", 768)
    expected = stitch(windows)
    for per_cell in (4, 5, 32):
        assert stitch(windows, per_cell) == expected


def test_leftovers_survive_their_encoding(windows, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PX", 256)
    expected, add = stitch(windows), blocks.Seams.add
    monkeypatch.setattr(
        blocks.Seams, "add", lambda seams, region, left: add(seams, region, Leftover.decode(left.encode()))
    )
    assert stitch(windows) == expected


@pytest.mark.parametrize("gap_at_m", [MIDDLE_M - 10, MIDDLE_M, MIDDLE_M + 60])
def test_a_gap_is_closed_at_a_seam_unless_a_building_stands_in_it(monkeypatch, gap_at_m):
    monkeypatch.setattr(blocks, "BLOCK_PX", 768)
    roads = [LineString([(-9, 40), (gap_at_m - 12, 40)]), LineString([(gap_at_m + 12, 40), (930, 40)])]
    for houses, degrees in (([], [1, 1]), ([shapely.box(gap_at_m - 6, 32, gap_at_m + 6, 48)], [1] * 4)):
        features = stitch(map_windows(probabilities_of((128, SIDE_PX), houses, roads)))
        assert network_of(shapes_of(features, "road"))[0] == degrees


def test_roads_deep_in_a_block_wait_for_a_roof_that_reaches_them_from_the_seam(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PX", 768)
    hall = shapely.box(215, 222, MIDDLE_M + 40, 238)
    roads = [LineString([(230, 168), (230, 218)]), LineString([(230, 242), (230, 292)])]
    features = stitch(map_windows(probabilities_of((384 + 128, 896), [hall], roads)))
    (outline,), lines = shapes_of(features, "building"), shapes_of(features, "road")
    assert iou(outline, hall) > 0.9
    assert network_of(lines) == ([1] * 4, 2)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    places=st.sets(st.tuples(st.integers(10, 11), st.integers(-6, 6), st.integers(-6, 6))),
    cell_px=st.integers(1, 12),
    block_px=st.integers(1, 12),
)
def test_each_block_comes_once_in_order_with_all_of_its_cells(places, cell_px, block_px):
    cells = [
        Window(Grid(zone, 0.6), col * cell_px, row * cell_px, cell_px, cell_px)
        for zone, row, col in sorted(places)
    ][:12]
    expected = {}
    for cell in cells:
        for block in cell.cells(block_px):
            expected.setdefault(block, []).append(cell)
    in_order = sorted(expected.items(), key=lambda item: reading_order(item[0]))
    assert list(by_block(cells, lambda cell: cell, block_px)) == in_order
