import numpy as np
import pytest
from shapely import LineString, Point, box

from mapgen.vectorize.detours import go_round, moved_outside

HOUSES = np.array([box(10, -1, 20, 9), box(40, -9, 50, 2)])


@pytest.mark.parametrize("ends", [[(0, 0), (60, 0)], [(60, 0), (0, 0)], [(11, -20), (11, 20)]])
def test_a_line_passes_each_building_on_its_nearer_side(ends):
    line = LineString(ends)
    detour = go_round(line, HOUSES)
    assert [detour.coords[0], detour.coords[-1]] == ends
    assert min(detour.distance(house) for house in HOUSES) == pytest.approx(0.5)
    assert detour.hausdorff_distance(line) < 2.6


def test_a_node_leaves_a_building_by_the_nearest_wall():
    assert moved_outside(Point(15, 0), HOUSES) == pytest.approx(15 - 1.75j)
    assert moved_outside(Point(30, 0), HOUSES) == 30
