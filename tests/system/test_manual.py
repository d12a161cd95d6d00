"""The manual's examples that need no network, with the shipped model on real imagery."""

import os
import re
import shlex
import shutil
from pathlib import Path

import geopandas
import pytest

from mapgen.cli import main
from mapgen.config.loading import load_recipe, shipped_recipes
from mapgen.model.folder import load_model
from mapgen.store.run import read_run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "models" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The files that the examples name: a few training chips, OSM with gaps, and a layer of footprints."""
    assert os.environ.get("MAPGEN_DATA"), "Set MAPGEN_DATA to the folder of benchmark data."
    data = Path(os.environ["MAPGEN_DATA"]).absolute() / "california"
    monkeypatch.chdir(tmp_path)
    Path("naip").mkdir()
    for chip in sorted((data / "train" / "mapped").glob("long_beach_2020_*.tif"))[:8]:
        shutil.copy(chip, "naip")
    shutil.copy(data / "osm_damaged.osm.pbf", "town.osm.pbf")
    areas = geopandas.read_file(
        data / "osm.osm.pbf", layer="multipolygons", bbox=(-118.3, 33.7, -118.0, 33.9)
    )
    areas[areas.building.notna()][["geometry"]].to_file("footprints.geojson")


def test_an_analysts_job(desk):
    for line in "".join(examples(ROOT / "docs" / "commands.md", "sh")).splitlines():
        with pytest.raises(SystemExit) as leaving:
            main(shlex.split(line.replace("--steps 300", "--steps 20"))[1:])
        assert leaving.value.code == 0, line
    first, tuned = (read_run(Path(folder)).map for folder in ("map", "tuned-map"))
    assert first.total("building", "mapped").count > 0.8 * first.total("building").count > 100
    assert tuned.model == load_model(Path("tuned")).fingerprint() != first.model
    assert tuned.total("road").length_m == pytest.approx(first.total("road").length_m, rel=0.25)


def test_the_python_examples(desk, capsys):
    for example in examples(ROOT / "docs" / "python-api.md", "python"):
        exec(example, {})
    _, building_iou, *progress = capsys.readouterr().out.splitlines()
    assert float(building_iou) > 0.6
    assert any(line.startswith("Mapping cells") for line in progress)
    everything, large = (
        read_run(Path(folder)).map.total("building").count for folder in ("map", "large-buildings")
    )
    assert 0 < large < everything


def test_every_recipe_loads(tmp_path):
    texts = [text for page in PAGES for text in examples(page, "yaml") if "apiVersion" not in text]
    for text in [*texts, *(path.read_text(encoding="utf-8") for path in shipped_recipes().values())]:
        (tmp_path / "recipe.yaml").write_text(text, encoding="utf-8")
        assert load_recipe(tmp_path / "recipe.yaml", {}).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
