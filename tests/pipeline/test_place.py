import json

import pytest
import shapely

import mapgen
from mapgen.cli import main
from mapgen.cli.arguments import normalise_arguments
from mapgen.config.loading import load_recipe
from mapgen.errors import InputError
from mapgen.pipeline.imagery import open_imagery
from tests.support.census import CensusServer
from tests.support.osm_files import hamlet
from tests.support.rasters import scene, window_at, write_raster

TOWN = window_at(100, 150).outline()


@pytest.fixture
def recipe(tmp_path):
    """A file whose own box lies elsewhere."""
    write_raster(tmp_path / "a.tif", scene(300, 300))
    with CensusServer({"Chico city, CA": TOWN}) as census:
        sources = census.settings(tmp_path / "cache").model_dump(mode="json", exclude_unset=True)
        text = json.dumps({"imagery": "a.tif", "bbox": [1, 2, 3, 4], "sources": sources})
        (tmp_path / "recipe.yaml").write_text(text, encoding="utf-8")
        yield tmp_path / "recipe.yaml"


def test_a_place_clips_the_map(recipe, tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["predict", "--recipe", str(recipe), "--place", "chico,", "CA", "--out", str(tmp_path / "map")])
    record = json.loads((tmp_path / "map" / "run.json").read_bytes())
    assert record["map"]["bounds"] == pytest.approx(TOWN.bounds, abs=1e-5)
    assert record["settings"]["place"] == "chico, CA"


def test_a_fetched_recipe_holds_the_outline(recipe, tmp_path):
    labels = hamlet().save(tmp_path / "hamlet.osm.pbf")
    saved = mapgen.fetch(load_recipe(recipe, {"osm": [labels]}), place="Chico, CA", out=tmp_path / "saved")
    offline = load_recipe(saved.recipe, {})
    assert offline.place is None
    assert shapely.hausdorff_distance(open_imagery(offline).area, TOWN) < 1e-8


def test_a_place_and_a_box_exclude_each_other(recipe):
    with pytest.raises(InputError, match="one of --place, --bbox and --area"):
        mapgen.plan(recipe, place="Chico, CA", bbox=TOWN.bounds)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--place Butte County, California --out a", ["--place", "Butte County, California", "--out", "a"]),
        ("--place Santa Fe, New Mexico a.tif", ["--place", "Santa Fe, New Mexico", "a.tif"]),
        ("--place Chico,CA tests", ["--place", "Chico,CA", "tests"]),
    ],
)
def test_a_place_without_quotes(typed, meant):
    assert normalise_arguments(typed.split()) == meant
