import numpy as np
import pytest
import shapely
from shapely import LineString, box

from mapgen.geo import LONLAT, Grid, reproject
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.mapper import StageClock
from mapgen.stitch.sweep import map_mosaic
from tests.support.rasters import write_raster
from tests.support.scenes import (
    WINDOW_M,
    as_set,
    iou,
    map_files,
    mapper_for,
    network_of,
    paint,
    shapes_of,
    small_model,
    town,
    write_scene,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def suburb(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("suburb") / "suburb.tif", (384, 384), *town(230))


def test_the_map_does_not_depend_on_the_cell_size(model, suburb):
    features = map_files(model, suburb, windows_per_cell=1)
    assert len(shapes_of(features, "building")) == 16
    assert network_of(shapes_of(features, "road")) == ([1] * 12 + [4] * 9, 1)
    assert as_set(map_files(model, suburb, windows_per_cell=2)) == as_set(features)
    assert as_set(map_files(model, suburb, windows_per_cell=5)) == as_set(features)


def test_a_device_that_takes_batches_gets_full_ones(model, tmp_path):
    mosaic = open_mosaic([write_scene(tmp_path / "a.tif", (128, 640), [box(70, 30, 90, 45)])])
    mapper, seen = mapper_for(model, windows_per_cell=8), []
    expected = as_set(map_mosaic(mapper, mosaic))
    mapper.predictor.batch_size = 3
    mapper.predictor._network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    assert as_set(map_mosaic(mapper, mosaic)) == expected
    assert seen == [3] * 4  # the two windows at the ends are narrower than the three between
    assert len(expected) == 1


@pytest.mark.parametrize("shape", [(400, 400), (300, 517), (20, 900), (900, 20)])
def test_an_object_in_the_last_corner_of_a_small_raster_is_found(model, tmp_path, shape):
    height_m, width_m = shape[0] * 0.6, shape[1] * 0.6
    house = box(width_m - 10, height_m - 10, width_m, height_m)
    (found,) = shapes_of(map_files(model, write_scene(tmp_path / "a.tif", shape, [house])), "building")
    assert iou(found, house) > 0.75


@pytest.mark.parametrize("per_cell", [1, 2])
def test_a_house_on_a_corner_and_a_warehouse_larger_than_a_window_are_one_polygon_each(
    model, tmp_path, per_cell
):
    house = box(WINDOW_M - 9, WINDOW_M - 6, WINDOW_M + 9, WINDOW_M + 6)
    warehouse = box(20, 110, 215, 215)
    scene = write_scene(tmp_path / "a.tif", (384, 384), [house, warehouse])
    found = sorted(
        shapes_of(map_files(model, scene, windows_per_cell=per_cell), "building"), key=shapely.area
    )
    assert [len(polygon.exterior.coords) for polygon in found] == [5, 5]
    assert iou(found[0], house) > 0.88
    assert iou(found[1], warehouse) > 0.98


def test_a_house_where_two_tiles_overlap_is_found_once_in_the_newer(model, tmp_path):
    houses = [box(10, 20, 25, 35), box(70, 20, 85, 35), box(125, 20, 140, 35)]
    for name, left_m in (("m_3311701_ne_11_060_20180601", 0), ("m_3311702_nw_11_060_20200601", 60)):
        tags = {"TIFFTAG_DATETIME": f"{name[-8:-4]}:06:01 00:00:00"}
        write_scene(tmp_path / f"{name}.tif", (100, 160), houses, left_m=left_m, tags=tags)
    found = sorted(map_files(model, tmp_path), key=lambda feature: feature.geometry.centroid.x)
    assert [feature.properties["image_id"][-8:-4] for feature in found] == ["2018", "2020", "2020"]
    assert [feature.properties["image_date"] for feature in found] == ["2018-06-01", *["2020-06-01"] * 2]


@pytest.mark.parametrize("per_cell", [1, 4])
def test_roads_and_houses_join_across_two_utm_zones(model, tmp_path, per_cell):
    west, east = Grid(10, 0.6), Grid(11, 0.6)
    centre = shapely.Point(-120, 37.4)
    origin = np.array(west.to_metres(centre).coords[0])

    def placed(shape):
        return west.to_lonlat(shapely.transform(shape, lambda xy: xy + origin))

    houses = [placed(box(-8, 20, 8, 35)), placed(box(-25, -35, -9, -20)), placed(box(-100, -80, 100, -55))]
    roads = [placed(LineString([(-200, 0), (200, 0)])), placed(LineString([(-150, 45), (150, 75)]))]
    for grid, left_m in ((west, -130), (east, -14)):
        corner = (np.array(grid.to_metres(centre).coords[0]) + np.array([left_m, 100])) // 0.6 * 0.6
        drawn = [
            [
                shapely.transform(grid.to_metres(s), lambda xy, corner=corner: (xy - corner) * (1, -1))
                for s in shapes
            ]
            for shapes in (houses, roads)
        ]
        pixels = paint((330, 240), *drawn)
        write_raster(
            tmp_path / f"{grid.zone}.tif", pixels, crs=f"EPSG:269{grid.zone}", west=corner[0], north=corner[1]
        )

    features = map_files(model, tmp_path, windows_per_cell=per_cell)
    lines = [feature.geometry for feature in features if feature.kind == "road"]
    assert network_of(lines) == ([1, 1, 1, 1], 2)
    assert [reproject(line, LONLAT, west.crs).length for line in lines] == pytest.approx([260, 260], abs=8)
    found = [feature.geometry for feature in features if feature.kind == "building"]
    assert len(found) == 3
    assert min(max(iou(house, other) for other in found) for house in houses) > 0.85


def test_chips_far_apart_cost_only_their_own_pixels(model, tmp_path):
    for name, top_m in (("a", 12.0), ("b", -600_000 + 12.0)):
        write_scene(
            tmp_path / f"{name}.tif", (60, 60), [box(20, top_m + 8, 35, top_m + 20)], left_m=12, top_m=top_m
        )
    mapper, mosaic, seen = mapper_for(model), open_mosaic([tmp_path]), []
    mapper.predictor._network.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0][0, 0].numel())
    )
    assert sorted(feature.properties["image_id"] for feature in map_mosaic(mapper, mosaic)) == ["a", "b"]
    assert sum(seen) < 8 * 96 * 96


def test_blank_ground_never_reaches_the_network(model, tmp_path):
    mosaic = open_mosaic([write_raster(tmp_path / "a.tif", np.zeros((3, 200, 200), np.uint8), nodata=0)])
    mapper = mapper_for(model)
    squares = [
        square for cell in mapper.cells(mosaic) for batch in mapper.batches(mosaic, cell) for square in batch
    ]
    assert squares
    assert mapper.map_squares(mosaic, squares, StageClock()) == []
