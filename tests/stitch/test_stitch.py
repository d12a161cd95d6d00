"""The stitch on given probabilities, where the right answer is known and no network has to run."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from shapely import LineString, affinity

from mapgen.config.mapping import VectorSettings
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Pixels
from mapgen.inference.extract import extract
from mapgen.inference.results import CellResult
from mapgen.inference.windows import window_input
from mapgen.model.card import ModelCard
from mapgen.stitch import blocks, buildings
from mapgen.stitch.sweep import stitch_cells
from mapgen.vectorize.buildings import find_buildings
from tests.support.scenes import (
    WINDOW_M,
    WINDOW_PX,
    as_set,
    by_head,
    from_metres,
    iou,
    network_of,
    probabilities_of,
    shapes_of,
    town,
    window_of,
)

CARD = ModelCard(window_px=WINDOW_PX, halo_px=32)
IMAGES = [Image("scene", "scene.tif", None, shapely.box(-119, 33, -118, 34), 0.6)]
VECTORS = VectorSettings(min_spur_m=20)  # well under the shortest dead end that is drawn here
quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def map_windows(probabilities, *, disagree=None):
    """With `disagree`, each window sees the ground up to a pixel off, as windows of a real network do."""
    whole, results = window_of(probabilities.shape[1:]), []
    padded = np.pad(probabilities, ((0, 0), (1, 1), (1, 1)), mode="edge")
    for square in whole.cells(WINDOW_PX):
        seen = square.expand(CARD.halo_px).intersection(whole)
        down, across = (1, 1) if disagree is None else disagree.integers(0, 3, 2)
        answer = padded[:, down:, across:][:, *seen.slices(whole)]
        pixels = Pixels(seen, answer[[0, 0, 0]], np.ones(seen.shape, bool), np.zeros(seen.shape, np.int32))
        results.append(
            extract(window_input(square, pixels), by_head(answer), IMAGES, CARD.thresholds, VECTORS)
        )
    return results


def in_cells(windows, per_cell):
    cells = {}
    for window in windows:
        cells.setdefault(window.square.snap(per_cell * WINDOW_PX), []).append(window)
    return [CellResult(cell, cells[cell]) for cell in sorted(cells, key=lambda cell: (cell.row, cell.col))]


def stitch(windows, per_cell=1):
    return list(stitch_cells(in_cells(windows, per_cell), IMAGES, CARD, VECTORS))


def noise(seed, blur, shape):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=(3, *shape)), (0, blur, blur))
    return (90 + 200 * values / values.std()).clip(0, 255).astype(np.uint8)


@quick
@given(
    angle=st.sampled_from([0, 0, 0.5, 2]) | st.floats(0, 90),
    east=st.floats(-5, 5),
    south=st.floats(-5, 5),
    seed=st.integers(0, 99),
)
def test_a_road_graph_keeps_its_connections_when_cut_into_cells(angle, east, south, seed):
    # Unturned, these streets run along the borders of the windows and cross at their corners.
    at = WINDOW_M * np.arange(1, 4)
    streets = [LineString([(a, at[0] - 35), (a, at[-1] + 35)]) for a in at]
    streets += [LineString([(at[0] - 35, a), (at[-1] + 35, a)]) for a in at]
    streets = affinity.translate(affinity.rotate(shapely.MultiLineString(streets), angle), east, south)
    probabilities = probabilities_of((512, 512), roads=streets.geoms)
    found = shapes_of(stitch(map_windows(probabilities, disagree=np.random.default_rng(seed))), "road")
    assert network_of(found) == ([1] * 12 + [4] * 9, 1)
    assert shapely.MultiLineString(found).within(streets.buffer(4.5))
    assert sum(line.length for line in found) == pytest.approx(streets.length - 12 * 3, rel=0.04)


@quick
@given(seed=st.integers(0, 2**32 - 1), blur=st.floats(0.5, 8))
def test_any_probabilities_give_valid_rfc_7946_features(seed, blur):
    features = stitch(map_windows(noise(seed, blur, (280, 140))))
    assert len({feature.properties["id"] for feature in features}) == len(features) > 0
    nodes = {}
    for feature in features:
        shape, xy = feature.geometry, shapely.get_coordinates(feature.geometry)
        assert shape.is_valid and not shape.is_empty  # noqa: PT018
        assert (xy == xy.round(7)).all()
        assert 0 <= feature.properties["confidence"] <= 1
        if feature.kind == "building":
            assert shape.exterior.is_ccw
            assert not any(ring.is_ccw for ring in shape.interiors)
        else:
            for key, end in (("from_node", 0), ("to_node", -1)):
                assert nodes.setdefault(feature.properties[key], shape.coords[end]) == shape.coords[end]
    assert len(set(nodes.values())) == len(nodes)


def test_the_features_do_not_depend_on_the_cell_size_or_on_storage():
    windows = map_windows(noise(1, 4, (520, 260)))
    stored = [CellResult.decode(cell.encode()) for cell in in_cells(windows, 2)]
    expected = as_set(stitch(windows))
    assert len(expected) > 100
    assert as_set(stitch(windows, 3)) == as_set(stitch(windows, 8)) == expected
    assert as_set(stitch_cells(stored, IMAGES, CARD, VECTORS)) == expected


def test_cut_buildings_come_out_as_if_there_were_no_borders():
    houses = [affinity.rotate(house, 7 * index) for index, house in enumerate(town(384)[0])]
    probabilities = probabilities_of((640, 640), houses)
    uncut = [
        from_metres(p)
        for p, _ in find_buildings(by_head(probabilities), window_of((640, 640)), CARD.thresholds, VECTORS)
    ]
    found = shapes_of(stitch(map_windows(probabilities)), "building")
    assert len(found) == len(houses)
    assert min(max(iou(house, other) for other in found if other.intersects(house)) for house in uncut) > 0.98


def test_a_long_network_is_given_out_while_cells_still_come(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PX", 1536)
    roads = [
        LineString([(200, -9), (200, 1300)]),
        *(LineString([(165, y), (239, y)]) for y in range(50, 1200, 100)),
    ]
    cells = in_cells(map_windows(probabilities_of((2048, 384), roads=roads)), 1)
    waiting, features, cells_left = iter(cells), [], []
    for feature in stitch_cells(waiting, IMAGES, CARD, VECTORS):
        features.append(feature)
        cells_left.append(waiting.__length_hint__())
    assert network_of(shapes_of(features, "road")) == ([1] * 26 + [4] * 12, 1)
    assert sum(left > 0 for left in cells_left) > len(features) / 3


def test_a_missing_cell_costs_only_its_own_ground():
    houses = [shapely.box(x, 30, x + 15, 42) for x in (20, 100, 180)]
    windows = map_windows(probabilities_of((128, 384), houses, [LineString([(-9, 60), (240, 60)])]))
    features = stitch([windows[0], windows[2]])
    assert len(shapes_of(features, "building")) == 2
    assert network_of(shapes_of(features, "road")) == ([1, 1, 1, 1], 2)


def test_a_roof_beyond_the_limit_stays_in_pieces_that_cover_it(monkeypatch):
    monkeypatch.setattr(buildings, "MAX_BUILDING_PX", 200)
    roof = shapely.box(10, 10, 220, 60)
    found = shapes_of(stitch(map_windows(probabilities_of((128, 384), [roof]))), "building")
    assert len(found) == 3
    assert iou(shapely.union_all(found), roof) > 0.97


@pytest.mark.parametrize("x", [40, WINDOW_M])
def test_a_gap_is_not_closed_through_a_building(x):
    roads = [LineString([(-40, 40), (x - 12, 40)]), LineString([(x + 12, 40), (200, 40)])]
    for houses, parts in (([], 1), ([shapely.box(x - 6, 32, x + 6, 48)], 2)):
        features = stitch(map_windows(probabilities_of((128, 256), houses, roads)))
        assert network_of(shapes_of(features, "road"))[1] == parts


@quick
@given(seed=st.integers(0, 2**32 - 1))
def test_no_road_runs_through_a_building(seed):
    rng = np.random.default_rng(seed)
    roads = [LineString([(-9, 70), (160, 80)]), LineString([(60, -9), (70, 160)])]
    houses = [
        affinity.rotate(shapely.box(x, y, x + 11, y + 9), rng.uniform(0, 90))
        for x, y in np.array([(20, 68), (58, 70), (110, 72), (58, 25)]) + rng.uniform(-6, 6, (4, 2))
    ]
    features = stitch(map_windows(probabilities_of((256, 256), houses, roads)))
    lines, outlines = shapes_of(features, "road"), shapes_of(features, "building")
    assert len(outlines) == 4
    assert sum(line.length for line in lines) > 100
    assert not shapely.intersects(shapely.union_all(outlines), lines).any()
