import shutil
from concurrent.futures import ThreadPoolExecutor

import geopandas
import numpy as np
import pytest
import shapely

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.imagery.mosaic import open_mosaic
from mapgen.pipeline import osm
from mapgen.pipeline.osm import open_labels
from tests.support.osm_files import GROUND, HAMLET_SIZES, OsmData, hamlet, ring, save_geojson, sizes
from tests.support.osm_servers import GeofabrikServer, OverpassServer
from tests.support.rasters import scene, write_raster


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    return open_mosaic([write_raster(tmp_path_factory.mktemp("imagery") / "a.tif", scene())])


@pytest.fixture
def readings(monkeypatch):
    """Each real reading of label files."""
    calls, read_labels = [], osm.read_labels
    monkeypatch.setattr(
        osm, "read_labels", lambda specs, **options: calls.append(specs) or read_labels(specs, **options)
    )
    return calls


def test_a_recipe_without_osm_has_no_labels(mosaic, tmp_path):
    assert open_labels(Recipe(), mosaic, tmp_path) is None


def test_the_index_is_reused_only_for_the_same_labels_rules_and_ground(mosaic, tmp_path, readings):
    path, work = hamlet().save(tmp_path / "a.osm"), tmp_path / "work"
    first = open_labels(Recipe(osm=[str(path)]), mosaic, work)
    assert open_labels(Recipe(osm=[str(shutil.copy(path, tmp_path / "b.osm"))]), mosaic, work) == first
    assert len(readings) == 1

    other_ground = open_mosaic([write_raster(tmp_path / "b.tif", np.full((3, 50, 50), 90, np.uint8))])
    others = [
        open_labels(Recipe(osm=[str(path)], labels={"lane_width_m": 3}), mosaic, work),
        open_labels(Recipe(osm=[str(path)]), other_ground, work),
    ]
    path.write_bytes(path.read_bytes().replace(b"house", b"no"))
    others.append(open_labels(Recipe(osm=[str(path)]), mosaic, work))
    assert len({labels.fingerprint for labels in [first, *others]}) == 4
    assert (sizes(first), sizes(others[-1])[0]) == (HAMLET_SIZES, [1200])


def test_a_states_extract_is_downloaded_and_indexed_once_for_all_workers(mosaic, tmp_path, readings):
    regions = {"us/california": (GROUND.buffer(1), hamlet().save(tmp_path / "a.osm.pbf"))}
    with GeofabrikServer(regions) as server, ThreadPoolExecutor(3) as pool:
        recipe = Recipe(osm=["auto"], sources=server.settings(tmp_path / "cache"))
        opened = list(pool.map(lambda _: open_labels(recipe, mosaic, tmp_path / "work"), range(3)))
    assert [sizes(labels) for labels in opened] == [HAMLET_SIZES] * 3
    assert len(server.downloads) == len(readings) == 1


def test_auto_adds_to_a_file(mosaic, tmp_path):
    own = save_geojson(tmp_path / "own.geojson", (shapely.box(100, 100, 105, 105), {}))
    with OverpassServer(hamlet().save(tmp_path / "a.osm.pbf")) as server:
        sources = server.settings(tmp_path / "cache")
        with pytest.raises(InputError, match="no file"):
            open_labels(Recipe(osm=["auto", f"{own}x"], sources=sources), mosaic, tmp_path)
        assert server.requests == []
        labels = open_labels(Recipe(osm=["auto", str(own)], sources=sources), mosaic, tmp_path)
    assert sizes(labels)[0] == [25, 120, 1200]


@pytest.mark.parametrize("name", ["far.osm", "far.gpkg"])
def test_labels_that_miss_the_imagery_give_both_extents(mosaic, tmp_path, name):
    data, path = OsmData(), tmp_path / name
    data.way(ring(100_000, 0, 100_010, 10), {"building": "yes"})
    data.save(tmp_path / "far.osm")
    geopandas.read_file(tmp_path / "far.osm", layer="multipolygons").to_file(tmp_path / "far.gpkg")
    for _ in range(2):  # a refusal is not cached as an empty index
        with pytest.raises(
            InputError, match=rf"{name}.*labels span -116\.99\d+,33\.8.* imagery -118\.07\d+,33\.8"
        ):
            open_labels(Recipe(osm=[str(path)]), mosaic, tmp_path / "work")


def test_a_file_without_labels_says_what_it_holds(mosaic, tmp_path):
    path = save_geojson(tmp_path / "addresses.geojson", (shapely.Point(5, 5), {}), (shapely.Point(9, 5), {}))
    with pytest.raises(InputError, match=r"addresses\.geojson.*points: 2"):
        open_labels(Recipe(osm=[str(path)]), mosaic, tmp_path)
