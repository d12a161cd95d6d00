import shutil

import numpy as np
import pytest
import rasterio

import mapgen
from mapgen.inference.backends.pytorch import TorchPredictor
from tests.support.scenes import GRID, NORTH, WEST, burn, small_model
from tests.support.village import HOUSES, SHAPE, read_features, write_village

STRICT = {"probabilities": True, "thresholds": {"building": 0.97}, "vectors": {"min_building_margin": 0}}


@pytest.fixture
def job(tmp_path):
    return {"imagery": write_village(tmp_path / "village.tif"), "model": small_model(tmp_path / "model")}


def village_in(path, west=WEST):
    with rasterio.open(path) as raster:
        assert (raster.descriptions, raster.crs) == (("building", "road"), GRID.crs)
        assert raster.scales == pytest.approx((1 / 255,) * 2)
        window = raster.window(west, NORTH - 0.6 * SHAPE[0], west + 0.6 * SHAPE[1], NORTH)
        return raster.read(window=window.round_offsets().round_lengths(), masked=True)


def agreement(found):
    roofs, houses = found[0].filled(0) > 127, burn(HOUSES, SHAPE)
    return (roofs & houses).sum() / (roofs | houses).sum()


def test_the_raster_is_a_cog_that_lies_on_the_imagery(job, tmp_path):
    plain = mapgen.predict(**job, out=tmp_path / "plain")
    result = mapgen.predict(**job, out=tmp_path / "map", probabilities=True)
    found = village_in(result.folder / "probabilities.tif")
    assert agreement(found) > 0.9
    assert found[1, 150, 30] > 200 > 20 > found[1, 120, 30]
    with rasterio.open(result.folder / "probabilities.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
    assert read_features(result.folder / "roads.geojson") == read_features(plain.folder / "roads.geojson")

    mapgen.review(result.folder)
    assert (result.folder / "probabilities.tif").exists()
    mapgen.predict(**job, out=tmp_path / "map")
    assert not [*result.folder.glob("probabilities*"), *result.folder.glob("work/answers/*")]


def test_scattered_ground_gives_a_vrt_without_the_ground_between(job, tmp_path):
    far = write_village(tmp_path / "far.tif", west=WEST + 30_000)
    mapgen.predict([job["imagery"], far], model=job["model"], out=tmp_path / "map", probabilities=True)
    path = tmp_path / "map" / "probabilities.vrt"
    assert len(list(path.parent.glob("probabilities_*.tif"))) == 2
    assert min(agreement(village_in(path, west)) for west in (WEST, WEST + 30_000)) > 0.9
    assert not village_in(path).mask.any()
    assert village_in(path, WEST + 6000).mask.all()


@pytest.mark.parametrize("workers", [None, 1])
def test_other_thresholds_need_no_network_and_give_a_fresh_runs_map(job, tmp_path, monkeypatch, workers):
    fresh = mapgen.predict(**job, recipe=mapgen.Recipe(mapping=STRICT), out=tmp_path / "fresh")
    out = mapgen.predict(**job, out=tmp_path / "map", probabilities=True, workers=workers).folder
    before = read_features(out / "buildings.geojson")
    kept = {path: path.stat().st_mtime_ns for path in out.glob("work/answers/*/*/*")}
    monkeypatch.delattr(TorchPredictor, "_predict")
    assert not mapgen.predict(**job, recipe=mapgen.Recipe(mapping=STRICT), out=out, workers=workers).failures
    assert (
        read_features(out / "buildings.geojson")
        == read_features(fresh.folder / "buildings.geojson")
        != before
    )
    assert len(kept) == 4
    assert kept == {path: path.stat().st_mtime_ns for path in out.glob("work/answers/*/*/*")}


def test_new_imagery_and_deleted_answers_are_mapped_again(job, tmp_path):
    out = mapgen.predict(**job, out=tmp_path / "map", probabilities=True).folder
    shutil.rmtree(out / "work" / "answers")
    mapgen.predict(**job, out=out, probabilities=True)
    assert agreement(village_in(out / "probabilities.tif")) > 0.9
    write_village(job["imagery"], houses=[])
    mapgen.predict(**job, out=out, probabilities=True)
    assert np.max(village_in(out / "probabilities.tif")[0]) < 20


def test_ground_that_a_run_left_out_comes_back_and_the_raster_is_no_imagery(job, tmp_path):
    far = write_village(tmp_path / "far.tif", west=WEST + 30_000)
    for imagery in ([job["imagery"], far], far, tmp_path):
        result = mapgen.predict(imagery, model=job["model"], out=tmp_path / "map", probabilities=True)
    assert (result.buildings, result.failures) == (18, [])
    assert agreement(village_in(result.folder / "probabilities.vrt")) > 0.9
