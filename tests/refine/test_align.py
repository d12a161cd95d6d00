import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.labels.draw import Label
from mapgen.refine.align import NO_SHIFT, find_shift
from tests.support.scenes import probabilities_of, window_of
from tests.support.village import HOUSES, MAIN_STREET, SHAPE, SIDE_STREET, in_metres

WINDOW, VALID = window_of(SHAPE), np.ones(SHAPE, bool)
ROOFS, _, STREETS = probabilities_of(SHAPE, HOUSES, [MAIN_STREET, SIDE_STREET]).astype(np.float32) / 255
metres = st.floats(-4, 4)


def houses(east, north):
    return [Label("building", in_metres(house, east=east, north=north)) for house in HOUSES]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(metres, metres)
def test_a_known_shift_is_recovered(east, north):
    found = find_shift(houses(east, north), ROOFS, VALID, WINDOW, max_shift_m=5)
    assert found == pytest.approx((-east, -north), abs=0.3 if np.hypot(east, north) > 0.8 else 0.8)


def test_labels_that_are_right_stay():
    assert find_shift(houses(0, 0), ROOFS, VALID, WINDOW, max_shift_m=5) == NO_SHIFT


def test_labels_that_the_model_cannot_see_stay():
    assert find_shift(houses(3, 0), ROOFS * 0.1, VALID, WINDOW, max_shift_m=5) == NO_SHIFT


def test_a_straight_road_takes_the_expected_shift_along_itself():
    road = [Label("road", in_metres(MAIN_STREET, east=2.4, north=3), 7.0)]
    found = find_shift(road, STREETS, VALID, WINDOW, max_shift_m=5, expected=(-2.4, -3))
    assert found == pytest.approx((-2.4, -3), abs=0.6)
