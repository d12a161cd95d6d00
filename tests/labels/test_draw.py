import numpy as np
import pytest
import shapely

from mapgen.labels.draw import Label, draw, draw_edges, pixels_under
from tests.support.scenes import window_of
from tests.support.village import in_metres

WINDOW = window_of((100, 120))
COURT = Label("building", in_metres(shapely.box(6, 12, 36, 30) - shapely.box(12, 18, 24, 24)))


def test_a_building_covers_its_area_and_leaves_its_courtyard():
    drawn = draw([COURT], WINDOW) / 255
    assert drawn.sum() * 0.36 == pytest.approx(COURT.geometry.area, rel=0.03)
    assert drawn[35, 30] == 0
    rows, cols = np.nonzero(drawn > 0.5)
    assert (rows.min(), rows.max(), cols.min(), cols.max()) == (20, 49, 10, 59)


def test_overlapping_buildings_do_not_cancel():
    assert (draw([COURT, COURT], WINDOW) == draw([COURT], WINDOW)).all()


def test_a_road_from_far_away_is_drawn_at_its_width():
    road = Label("road", in_metres(shapely.LineString([(-9000, 30), (9000, 30)])), 7.0)
    across = draw([road], WINDOW)[:, 60] / 255
    assert across.sum() * 0.6 == pytest.approx(7, abs=0.25)
    assert np.average(np.arange(100) + 0.5, weights=across) * 0.6 == pytest.approx(30, abs=0.1)


def test_a_party_wall_is_an_edge():
    twins = [Label("building", in_metres(shapely.box(x, 6, x + 12, 18))) for x in (6, 18)]
    edges = draw_edges(twins, WINDOW)
    assert edges[20, 30] > 200
    assert edges[20, 20] == 0


def test_pixels_under_a_shape_stay_in_the_window():
    rows, cols = pixels_under(Label("building", in_metres(shapely.box(-6, 6, 6, 12))), WINDOW)
    assert (rows.min(), rows.max(), cols.min(), cols.max()) == (10, 19, 0, 9)
    assert len(pixels_under(COURT.shifted(500, 0), WINDOW)[0]) == 0
