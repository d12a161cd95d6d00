import numpy as np
import pytest
import shapely
from shapely import LineString, affinity

from mapgen.config.mapping import VectorSettings
from mapgen.vectorize.centrelines import trace_centrelines
from mapgen.vectorize.widths import measure_widths
from tests.support.scenes import burn, probabilities_of, window_of

SHAPE = (200, 200)
ROAD = affinity.rotate(LineString([(-50, 60), (170, 60)]), 20)


def width_of(grey):
    """The network's band is 8 m wide, whatever the imagery shows."""
    valid, window = np.ones(SHAPE, bool), window_of(SHAPE)
    graph = trace_centrelines(probabilities_of(SHAPE, roads=[ROAD])[2], valid, window, 0.5, VectorSettings())
    rgb = (grey + np.random.default_rng(0).normal(0, 4, (3, *SHAPE))).astype(np.uint8)
    (width_m,) = graph.chains.median_above_zero(measure_widths(graph, rgb, valid, window))
    return width_m


@pytest.mark.parametrize("width_m", [4, 7, 12, 22])
def test_the_width_is_that_of_the_pavement_despite_paint_cars_and_driveways(width_m):
    grey = np.where(burn([ROAD.buffer(width_m / 2)], SHAPE), 90, 150)
    grey[burn([shapely.box(x, 0, x + 4, 60) for x in (20, 60, 100)], SHAPE)] = 90
    cars = [ROAD.offset_curve(1).interpolate(at).buffer(1.2) for at in (70, 100, 130)]
    grey[burn([ROAD.buffer(0.2), *cars], SHAPE)] = 220
    assert width_of(grey) == pytest.approx(width_m, abs=0.7)


def test_a_road_without_visible_edges_has_no_width():
    assert width_of(np.full(SHAPE, 90)) == 0
