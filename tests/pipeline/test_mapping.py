import errno
import json
import os

import numpy as np
import pytest
import shapely

import mapgen
from mapgen.config.mapping import MappingSettings, VectorSettings
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, OutputError, SourceError
from mapgen.imagery.mosaic import open_mosaic
from mapgen.model.folder import load_model
from mapgen.pipeline.mapping import map_imagery
from mapgen.store.run import read_run
from tests.support.rasters import write_raster
from tests.support.scenes import GRID, from_metres, map_files, small_model, write_scene

HOUSES = [shapely.box(x, 20, x + 15, 35) for x in (20, 80, 140, 200)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_model(tmp_path_factory.mktemp("model"))


def write_tile(folder, number):
    return write_scene(folder / f"{number}.tif", (100, 100), HOUSES, left_m=60 * number, blockysize=10)


@pytest.fixture
def tiles(tmp_path):
    for number in range(4):
        write_tile(tmp_path / "tiles", number)
    return tmp_path / "tiles"


def run(model, imagery, out, **settings):
    recipe = Recipe(out=out, mapping=MappingSettings(windows_per_cell=1, **settings))
    return map_imagery(recipe, open_mosaic([imagery]), load_model(model))


def read(out, name):
    return json.loads((out / f"{name}.geojson").read_bytes())["features"]


def cell_files(out):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.rglob("*.cell")}


def test_the_folder_holds_the_mappers_features_and_the_time_by_stage(model, tiles, tmp_path):
    result = run(model, tiles, tmp_path / "out")
    assert (result.buildings, result.roads, result.failures) == (4, 0, [])
    expected = {feature.properties["id"] for feature in map_files(model, tiles)}
    assert {feature["properties"]["id"] for feature in read(result.folder, "buildings")} == expected
    record = read_run(result.folder)
    assert record.map.finished_cells == 4
    assert {"mapping", "reading_cpu", "network_cpu", "vectorizing_cpu", "stitching_cpu"} <= set(
        record.timings_s
    )


def test_a_second_run_reuses_cells_unless_the_settings_changed(model, tiles, tmp_path, caplog):
    caplog.set_level("INFO", "mapgen")
    run(model, tiles, tmp_path / "out")
    before = cell_files(tmp_path / "out")
    assert run(model, tiles, tmp_path / "out").buildings == 4
    assert cell_files(tmp_path / "out") == before
    assert caplog.text.count("Reused") == caplog.text.count("Reused 4 of 4 cells") == 1
    assert read_run(tmp_path / "out").map.reused_cells == 4
    assert run(model, tiles, tmp_path / "out", vectors=VectorSettings(min_building_m2=500)).buildings == 0
    assert len(list(tmp_path.rglob("*.cell"))) == 4


def test_a_truncated_tile_is_a_gap_that_spares_its_neighbours_and_a_rerun_fills_it(model, tiles, tmp_path):
    out, broken = tmp_path / "out", tiles / "0.tif"
    broken.write_bytes(broken.read_bytes()[:15_000])
    result = run(model, tiles, out)
    assert result.buildings == 3
    assert result.failures
    assert all("0.tif" in failure for failure in result.failures)
    record = read_run(out).map
    if not record.unreadable:
        assert len(record.failed_cells) == len(result.failures)
        gaps = [f["geometry"] for f in read(out, "coverage") if f["properties"]["status"] == "failed"]
        gap = from_metres(GRID.to_metres(shapely.union_all([shapely.geometry.shape(gap) for gap in gaps])))
        assert gap.bounds == pytest.approx((0, 0, 60, 60), abs=3)

    before = cell_files(out)
    write_tile(tiles, 0)
    result = run(model, tiles, out)
    assert (result.buildings, result.failures) == (4, [])
    assert len(before.items() & cell_files(out).items()) >= 2


def test_a_full_disk_keeps_finished_cells_and_the_earlier_map(model, tiles, tmp_path, monkeypatch):
    out, room, sync = tmp_path / "out", [None] * 2, os.fsync
    run(model, tiles / "0.tif", out, vectors=VectorSettings(min_building_m2=30))
    earlier = cell_files(out)

    def fill_up(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(OutputError, match="disk is full"):
            run(model, tiles, out)
    assert len(read(out, "buildings")) == 1
    saved = {path: path.stat().st_mtime_ns for path in out.rglob("*.cell")}
    assert len(saved) == len(earlier) + 2
    assert run(model, tiles, out).buildings == 4
    assert sum(path.exists() and path.stat().st_mtime_ns == time for path, time in saved.items()) == 2


@pytest.mark.parametrize(("value", "notice"), [(0, "no valid pixels"), (None, "No buildings or roads")])
def test_an_empty_scene_gives_a_notice_and_empty_collections(model, tmp_path, caplog, value, notice):
    if value is None:
        scene = write_scene(tmp_path / "a.tif", (100, 100))
    else:
        scene = write_raster(tmp_path / "a.tif", np.full((3, 100, 100), value, np.uint8), nodata=value)
    result = run(model, scene, tmp_path / "out")
    assert notice in caplog.text
    assert result.failures == []
    assert read(result.folder, "buildings") == read(result.folder, "roads") == []


def test_a_run_in_which_every_cell_fails_keeps_the_earlier_map_and_cells(model, tiles, tmp_path):
    out = run(model, tiles, tmp_path / "out").folder
    earlier, mosaic = set(out.rglob("*.cell")), open_mosaic([tiles])
    mosaic.close()
    for tile in tiles.iterdir():
        tile.unlink()
    with pytest.raises(SourceError, match="No ground could be mapped"):
        map_imagery(Recipe(out=out), mosaic, load_model(model))
    assert len(read(out, "buildings")) == 4
    assert earlier <= set(out.rglob("*.cell"))


def test_an_input_that_the_run_would_replace_is_refused(model, tiles, tmp_path):
    out = run(model, tiles / "0.tif", tmp_path / "out").folder
    for inputs in ({"osm": (f"{out / 'map.gpkg'}:buildings",)}, {"area": out / "coverage.geojson"}):
        with pytest.raises(InputError, match="is an input"):
            map_imagery(Recipe(out=out, **inputs), open_mosaic([tiles]), load_model(model))


@pytest.mark.linux
def test_a_file_name_that_is_not_utf8_does_not_lose_the_map(model, tiles, tmp_path):
    odd = (tiles / "0.tif").rename(tiles / os.fsdecode(b"caf\xe9.tif"))
    recipe = Recipe(out=tmp_path / "out", imagery=(str(odd),))
    assert map_imagery(recipe, open_mosaic([tiles]), load_model(model)).buildings >= 3
    assert read_run(recipe.out).settings["imagery"][0].endswith("caf\ufffd.tif")


def test_an_earlier_map_as_labels_speaks_only_for_its_own_ground(model, tiles, tmp_path):
    earlier = run(model, tiles / "0.tif", tmp_path / "earlier").folder
    result = mapgen.predict(tiles, model=model, osm=earlier / "map.gpkg", out=tmp_path / "out")
    statuses = [feature["properties"]["osm_status"] for feature in read(result.folder, "buildings")]
    assert (statuses.count("mapped"), statuses.count(None)) == (1, 3)
