import json
import subprocess
import sys

import pytest
import shapely

from mapgen.config.mapping import MappingSettings
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.pipeline import speed
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.plan import plan_job
from tests.support.models import colour_model
from tests.support.naip import serve_naip
from tests.support.rasters import scene, window_at, write_raster


@pytest.fixture
def naip():
    with serve_naip() as server:
        yield server


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return colour_model(tmp_path_factory.mktemp("model"), window_px=64)


def test_files_are_counted_and_the_model_is_timed_once(naip, model, tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", scene(300, 500))
    recipe = Recipe(imagery=[str(path)], model=model, sources=naip.settings(tmp_path))
    plan = plan_job(recipe)
    assert plan.cells == len(list(open_imagery(recipe).cells(0.6, 256)))
    assert plan.megapixels == pytest.approx(0.15, rel=0.002)
    assert (plan.images, plan.estimated, plan.stream_bytes, plan.fetch_bytes) == (1, False, 0, 0)
    assert plan.hours == pytest.approx(plan.megapixels / plan.megapixels_per_s / 3600)
    assert "timing the model" in plan.describe()
    assert "Download" not in plan.describe()

    monkeypatch.delattr(speed, "_from_model")
    assert plan_job(recipe) == plan
    colorado = recipe.model_copy(update={"imagery": (), "bbox": (-109.05, 37, -102.05, 41)})
    assert plan_job(colorado).megapixels_per_s == plan.megapixels_per_s
    best = colorado.model_copy(update={"mapping": MappingSettings(quality="best")})
    assert "rough" in plan_job(best).speed_basis


def test_a_small_box_is_searched_but_not_read(naip, model, tmp_path):
    naip.add(write_raster(tmp_path / "a.tif", scene(400, 400)))
    plan = plan_job(Recipe(bbox=window_at().outline().bounds, model=model, sources=naip.settings(tmp_path)))
    assert plan.fetch_bytes == pytest.approx(4 * 400 * 400, rel=0.002)
    assert plan.stream_bytes == pytest.approx(4 * 200 * 200, rel=0.03)
    assert {entry["route"] for entry in naip.requests()} == {"search"}


def test_a_slow_connection_sets_the_hours(naip, model, tmp_path):
    def plan(mbit_s):
        sources = naip.settings(tmp_path, download_mbit_s=mbit_s)
        return plan_job(Recipe(bbox=(-109.05, 37, -102.05, 41), model=model, sources=sources))

    slow, fast = plan(0.01), plan(1e6)
    assert slow.hours == slow.download_hours == pytest.approx(slow.stream_bytes / 1250 / 3600)
    assert "limited by the download" in slow.describe()
    assert fast.hours == pytest.approx(fast.megapixels / fast.megapixels_per_s / 3600)
    assert "limited" not in fast.describe()


def test_a_state_is_estimated_from_its_area(naip, model, tmp_path):
    area = tmp_path / "wyoming.geojson"
    area.write_text(shapely.to_geojson(shapely.box(-111.05, 41, -104.05, 45)), encoding="utf-8")
    mapping = MappingSettings(windows_per_cell=32)
    plan = plan_job(Recipe(area=area, model=model, mapping=mapping, sources=naip.settings(tmp_path)))
    assert plan.area_km2 == pytest.approx(253_335, rel=0.002)
    assert 1 < plan.cells * 2048**2 / 1e6 / plan.megapixels < 1.02
    assert not naip.requests()


def test_the_contiguous_us_needs_neither_the_network_nor_torch(naip, tmp_path):
    recipe = Recipe(bbox=(-125, 24, -66, 50), sources=naip.settings(tmp_path))
    program = """if True:
        import sys, mapgen
        print(mapgen.plan(mapgen.Recipe.model_validate_json(sys.argv[1])).model_dump_json())
        assert "torch" not in sys.modules"""
    plan = json.loads(subprocess.check_output([sys.executable, "-c", program, recipe.model_dump_json()]))
    assert plan["megapixels"] == pytest.approx(22e6, rel=0.03)
    assert plan["images"] == pytest.approx(215_000, rel=0.03)
    assert not naip.requests()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "Give --imagery, or --bbox"),
        ({"bbox": (0, 40, 10, 50)}, "contiguous US"),
        ({"bbox": (40, -80, 45, -70)}, "latitude first"),
        ({"bbox": (-110, 40, -100, 45), "model": "nowhere"}, "not a model folder"),
    ],
)
def test_what_cannot_be_planned(naip, tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        plan_job(Recipe(sources=naip.settings(tmp_path), **fields))
