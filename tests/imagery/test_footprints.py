import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity

from mapgen.geo import Grid
from mapgen.imagery.footprints import FootprintIndex


@st.composite
def shapes(draw):
    """A turned rectangle near the edge between zones 17 and 18, in degrees."""
    west, south = draw(st.floats(-78.01, -77.995)), draw(st.floats(36.6, 36.61))
    width, height = draw(st.floats(0.0002, 0.01)), draw(st.floats(0.0002, 0.01))
    return affinity.rotate(shapely.box(west, south, west + width, south + height), draw(st.integers(0, 89)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    footprints=st.lists(shapes(), min_size=1, max_size=4),
    area=st.none() | shapes(),
    resolution_m=st.sampled_from([0.3, 0.6, 1.0]),
    size_px=st.sampled_from([512, 768, 3072]),
)
def test_cells_tile_the_ground_exactly_once(footprints, area, resolution_m, size_px):
    index = FootprintIndex(footprints, area)
    cells = [cell for run in index.cell_rows(resolution_m, size_px) for cell in run.cells(size_px)]
    order = [(cell.grid.zone, cell.row, cell.col) for cell in cells]
    assert order == sorted(set(order))
    assert len(cells) == index.count_cells(resolution_m, size_px)
    assert all(cell.col % size_px == cell.row % size_px == 0 for cell in cells)
    assert all(index.covers(cell) for cell in cells)

    wanted = shapely.union_all(footprints) if area is None else shapely.union_all(footprints) & area
    owned = [cell.grid.to_lonlat(shapely.segmentize(cell.owned_m(), 50)) for cell in cells]
    shares = shapely.area(shapely.intersection(np.array(owned, dtype=object), wanted))
    # A sum that equals the union has no overlap, and a union that equals the ground has no gap.
    slack = 2e-7 * (wanted.length + 1e-9)
    assert shares.sum() == pytest.approx(wanted.area, abs=slack)
    assert (wanted - shapely.union_all(owned)).area <= slack
    assert (shares > 0).all()


def test_a_footprint_that_ends_on_cell_borders_adds_no_cell_beyond_them():
    grid = Grid(11, 0.6)
    cell = next(grid.window((400_000, 3_750_000, 400_001, 3_750_001)).cells(512))
    assert list(FootprintIndex([cell.outline()], None).cell_rows(0.6, 512)) == [cell]


def test_no_footprints_give_no_cells():
    assert FootprintIndex([], None).count_cells(0.6, 512) == 0
