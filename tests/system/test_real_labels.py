"""Label files as others wrote them, and scores that others computed."""

import os
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely

from mapgen.geo import Grid
from mapgen.geo.vectors import read_layer
from mapgen.pipeline.evaluate import evaluate_map
from mapgen.pipeline.osm import download_osm
from tests.support.osm_files import read
from tests.support.osm_servers import GeofabrikServer, OverpassServer
from tests.support.rasters import write_raster

UNITED_STATES = shapely.box(-125, 24, -66, 50)
# Buildings and roads.
COUNTS = {
    "West-Oakland.osm.bz2": (150, 269),
    "back_bay_2026.osm.pbf": (4024, 878),
    "bangor_maine.osm.pbf": (429, 1760),
    "piedmont_buildings_overpass.json.gz": (4701, 0),
    "piedmont_roads_overpass.json.gz": (0, 753),
    "tech_square_2014.osm": (32, 36),
}


@pytest.fixture
def data():
    assert os.environ.get("MAPGEN_DATA"), "Set MAPGEN_DATA to the folder of benchmark data."
    return Path(os.environ["MAPGEN_DATA"])


def test_every_osm_sample_is_read(data, tmp_path):
    counts = {}
    for path in sorted((data / "formats" / "osm").iterdir()):
        features = read(tmp_path, path, near=UNITED_STATES).features
        counts[path.name] = features.count("building"), features.count("road")
        assert all(feature.geometry.is_valid for feature in features.read())
    assert counts == COUNTS


@pytest.mark.parametrize("name", ["back_bay_2026.osm.pbf", "tech_square_2014.osm"])
def test_buildings_agree_with_gdals_reader(data, tmp_path, name):
    path = data / "formats" / "osm" / name
    areas = geopandas.read_file(path, layer="multipolygons", USE_CUSTOM_INDEXING="NO")
    underground = areas.other_tags.fillna("").str.contains('"location"=>"underground"')
    theirs = areas[areas.building.notna() & (areas.building != "no") & ~underground].make_valid().union_all()
    features = read(tmp_path, path, near=UNITED_STATES).features
    ours = shapely.union_all([building.geometry for building in features.read("building")])
    assert ours.symmetric_difference(theirs).area < 0.001 * theirs.area


def test_both_services_give_the_labels_of_the_file(data, tmp_path):
    path, area = (
        data / "formats" / "osm" / "back_bay_2026.osm.pbf",
        shapely.box(-71.082, 42.348, -71.078, 42.352),
    )

    def labels(*files):
        features = read(tmp_path, *files, near=area).features.read()
        return [feature for feature in features if feature.geometry.intersects(area)]

    expected = labels(path)
    assert len(expected) > 100
    with OverpassServer(path, faults=["partial remark"]) as server:
        assert labels(*download_osm(area, server.settings(tmp_path))) == expected
    with GeofabrikServer({"us/massachusetts": (area.buffer(1), path)}, faults=["cut"]) as server:
        assert labels(*download_osm(area, server.settings(tmp_path))) == expected


def score_case(folder, name, found, reference):
    """The cases come without imagery, so a grey scene is laid under them."""
    shutil.copy(found, folder / name)
    shapes = shapely.GeometryCollection(
        [row.geometry for path in (found, reference) for row in read_layer(path)]
    )
    grid = Grid.at(shapes.centroid.x, 0.5)
    window = grid.window(grid.to_metres(shapes).bounds).expand(20)
    grey = np.full((3, *window.shape), 90, np.uint8)
    scene = write_raster(folder / "grey.tif", grey, crs=grid.crs, transform=window.transform)
    return evaluate_map(folder, reference=reference, imagery=[scene], min_area_m2=0)


def test_the_building_case_of_solaris(data, tmp_path):
    found, reference = (data / "metrics" / f"buildings_{name}.geojson" for name in ("pred", "gt"))
    scores = score_case(tmp_path, "buildings.geojson", found, reference)
    assert (scores.buildings_true, scores.buildings_false, scores.buildings_missed) == (8, 20, 20)
    assert scores.building_f1 == pytest.approx(0.2857, abs=1e-4)


def test_the_road_case_of_cosmiq(data, tmp_path):
    found, reference = (data / "metrics" / f"roads_{name}.geojson" for name in ("prop", "gt"))
    scores = score_case(tmp_path, "roads.geojson", found, reference)
    both_ways = scores.road_apls, scores.road_routes_kept, scores.road_routes_real
    assert both_ways == pytest.approx((0.631, 0.463, 0.989), abs=0.035)
