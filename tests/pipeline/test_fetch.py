import datetime
import os
import shutil

import numpy as np
import pytest
import shapely

from mapgen.config.loading import load_recipe
from mapgen.config.recipe import Recipe
from mapgen.config.training import TrainingSettings
from mapgen.errors import InputError, OutputError
from mapgen.pipeline.fetch import fetch_inputs
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.osm import open_labels
from tests.support.naip import serve_naip
from tests.support.osm_files import HAMLET_SIZES, hamlet, sizes
from tests.support.osm_servers import OverpassServer
from tests.support.rasters import scene, window_at, write_raster

RGB = scene(512, 512)
WINDOW = window_at(400, 400)


@pytest.fixture
def naip():
    with serve_naip() as server:
        yield server


@pytest.fixture
def tile(tmp_path):
    return write_raster(tmp_path / "served" / "tile.tif", RGB, tiled=True)


@pytest.fixture
def recipe(naip, tmp_path):
    with OverpassServer(hamlet().save(tmp_path / "hamlet.osm.pbf")) as overpass:
        sources = naip.settings(tmp_path, overpass_url=overpass.settings(tmp_path).overpass_url)
        yield Recipe(bbox=WINDOW.outline().bounds, out=tmp_path / "out", sources=sources)


def changed(recipe, **fields):
    return recipe.model_copy(update=fields)


def test_what_is_fetched_works_elsewhere_without_a_network(naip, tile, recipe, tmp_path):
    naip.add(tile, date="2020-05-17", item_id="ca_m_1_.6_20200517")
    area = tmp_path / "town.geojson"
    area.write_text(shapely.to_geojson(WINDOW.outline()), encoding="utf-8")
    result = fetch_inputs(changed(recipe, bbox=None, area=area))
    assert (result.failures, result.downloaded_bytes) == ([], tile.stat().st_size)
    assert f"mapgen run {result.recipe}" in result.describe()

    moved, asked = shutil.move(result.folder, tmp_path / "node"), len(naip.requests())
    shutil.rmtree(tmp_path / "cache")
    offline = load_recipe(moved / "recipe.yaml", {})
    assert offline.imagery
    assert "auto" not in offline.osm
    mosaic = open_imagery(offline)
    assert [(image.id, image.date) for image in mosaic.images] == [
        ("ca_m_1_.6_20200517", datetime.date(2020, 5, 17))
    ]
    assert np.array_equal(mosaic.read(WINDOW).rgb, RGB[:, :400, :400])
    assert mosaic.read(WINDOW.expand(50)).valid.sum() == 400 * 400
    assert sizes(open_labels(offline, mosaic, tmp_path)) == HAMLET_SIZES
    assert len(naip.requests()) == asked
    assert not any(b"SECRET" in path.read_bytes() for path in moved.rglob("*") if path.is_file())


@pytest.mark.parametrize("faults", [["cut", "cut"], ["cut", "whole"], [503, "drop"], ["cut", 403]])
def test_a_download_survives_faults_and_logs_no_token(naip, tile, recipe, caplog, faults):
    caplog.set_level("DEBUG", "urllib3")
    naip.add(tile)
    naip.fail("blob", None, *faults)
    assert fetch_inputs(recipe).imagery[0].read_bytes() == tile.read_bytes()
    assert "SECRET" not in caplog.text


def test_a_token_that_expires_between_scenes_is_renewed(naip, tile, recipe):
    for name in "ab":
        naip.add(tile, item_id=name)
    naip.set(token_uses=3)
    assert len(fetch_inputs(recipe).imagery) == 2
    assert len(naip.requests("token")) == 2


def test_the_same_command_goes_on_where_it_stopped(naip, tile, recipe):
    naip.add(tile)
    naip.fail("blob", None, "cut", *[503] * 9)
    first = fetch_inputs(recipe)
    assert (first.imagery, first.recipe.exists()) == ([], False)
    assert "tile.tif: it answered HTTP 503" in first.failures[0]
    with pytest.raises(InputError, match="holds no imagery"):
        open_imagery(Recipe(imagery=[str(first.folder)]))

    naip.fail("blob")
    second = fetch_inputs(recipe)
    assert naip.requests("blob")[-1]["range"] == f"bytes={first.downloaded_bytes}-"
    assert 0 < second.downloaded_bytes == tile.stat().st_size - first.downloaded_bytes < tile.stat().st_size
    assert second.imagery[0].read_bytes() == tile.read_bytes()
    assert fetch_inputs(recipe).downloaded_bytes == 0


def test_half_of_an_older_version_is_not_completed(naip, tile, recipe):
    naip.add(tile)
    naip.fail("blob", None, "cut", 404)
    assert fetch_inputs(recipe).failures
    write_raster(tile, 255 - RGB, tiled=True)
    assert fetch_inputs(recipe).imagery[0].read_bytes() == tile.read_bytes()


def test_a_broken_scene_is_named_and_the_others_are_saved(naip, tile, recipe):
    naip.add(tile)
    broken = shutil.copy(tile, tile.with_name("broken.tif"))
    naip.add(broken)
    os.truncate(broken, 100_000)
    result = fetch_inputs(recipe)
    assert [path.name for path in result.imagery] == ["tile.tif"]
    (failure,) = result.failures
    assert "broken.tif: it is cut short" in failure
    assert not list(result.folder.rglob("*.part"))


def test_the_disk_is_checked_before_anything_is_downloaded(naip, tile, recipe, monkeypatch):
    naip.add(tile)
    usage = shutil.disk_usage(tile.parent)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=tile.stat().st_size - 1))
    with pytest.raises(OutputError, match="GB free"):
        fetch_inputs(recipe)
    assert sum(entry["bytes"] for entry in naip.requests("blob")) == 1
    assert not (recipe.out / "osm").exists()


def test_scenes_of_an_earlier_fetch_stay_out_of_the_recipe(naip, tile, recipe):
    for year in (2018, 2020):
        naip.add(tile, date=f"{year}-06-01", item_id=f"ca_{year}")
    fetch_inputs(recipe)
    saved = load_recipe(fetch_inputs(changed(recipe, year=2018)).recipe, {})
    assert saved.imagery == (str(recipe.out / "imagery" / "ca_2018.tif"),)


def test_ids_become_safe_and_distinct_file_names(naip, tile, recipe):
    for name in ("../up", "a:b", "A", "a"):
        naip.add(tile, item_id=name)
    saved = fetch_inputs(recipe).imagery
    assert {path.resolve().parent for path in saved} == {(recipe.out / "imagery").resolve()}
    assert len({path.name.lower() for path in saved}) == 4
    assert len(open_imagery(Recipe(imagery=[str(recipe.out / "imagery")])).images) == 4


def test_for_local_imagery_only_osm_is_fetched(naip, tile, recipe):
    result = fetch_inputs(changed(recipe, imagery=(str(tile),), bbox=None))
    assert (result.imagery, len(result.osm), naip.requests()) == ([], 1, [])
    assert load_recipe(result.recipe, {}).imagery == (str(tile),)


def test_a_setting_stays_in_the_recipe_though_it_equals_its_default(tile, recipe):
    training = TrainingSettings(wall_directions=True)  # unlike no setting, it adds the head to a model
    result = fetch_inputs(changed(recipe, imagery=(str(tile),), bbox=None, training=training))
    assert load_recipe(result.recipe, {}).training.model_fields_set == {"wall_directions"}


def test_a_scene_that_was_replaced_by_one_of_the_same_size_is_fetched_again(naip, tile, recipe):
    naip.add(tile)
    fetch_inputs(recipe)
    write_raster(tile, 255 - RGB, tiled=True)
    assert fetch_inputs(recipe).imagery[0].read_bytes() == tile.read_bytes()
