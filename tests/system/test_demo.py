"""mapgen as a newcomer installs it, and `mapgen demo` from that installation."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from mapgen.pipeline.evaluate import evaluate_map
from tests.support.installing import copy_source, files_of, pip
from tests.support.maps import read_properties


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def site(source, tmp_path_factory):
    """mapgen from a wheel. Its dependencies are those of this environment."""
    folder = tmp_path_factory.mktemp("installed")
    pip("wheel", source, "--wheel-dir", folder)
    pip("install", *folder.glob("*.whl"), "--target", folder / "site")
    return folder / "site"


def test_the_wheel_is_whole_and_a_git_url_installs_the_same(source, site, tmp_path):
    pip("install", f"git+{source.as_uri()}", "--target", tmp_path)
    assert files_of(tmp_path) == files_of(site)
    assert files_of(site).keys() >= files_of(source).keys() | {
        "models/weights.safetensors",
        "models/model.onnx",
        "models/small/model.int8.onnx",
        "models/large/weights.safetensors",
        "pipelines/county.yaml",
    }


def test_the_demo_repairs_the_labels_and_maps_the_town(site, tmp_path):
    out, command = tmp_path / "demo", [sys.executable, "-m", "mapgen", "demo", "--out"]
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "no_weights"),
        "PYTHONPATH": str(site),
    }
    where = [sys.executable, "-c", "import mapgen.models as m; print(m.__file__)"]
    assert subprocess.check_output(where, env=offline, cwd=tmp_path, text=True).startswith(str(site))
    done = subprocess.run([*command, str(out)], env=offline, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "generated" in done.stderr
    assert str(out / "report.html") in done.stdout + done.stderr

    page = (out / "report.html").read_text(encoding="utf-8")
    assert "This town is generated" in page
    assert "Labels before and after repair" in page
    sources = Counter(label["source"] for label in read_properties(out / "labels" / "buildings.geojson"))
    assert min(sources["aligned"], sources["added"]) >= 40
    assert any(feature["class"] == "building" for feature in read_properties(out / "unconfirmed.geojson"))

    town = out / "town"
    scores = evaluate_map(out, reference=town / "truth.geojson", imagery=[town / "town.tif"])
    assert scores.building_f1 > 0.85
    assert scores.road_f1 > 0.9
    assert f"Against the true map,\n{scores.building_loose_precision:.0%} of these buildings" in page
