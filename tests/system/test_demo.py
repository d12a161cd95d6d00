"""`mapgen demo` as a newcomer runs it."""

import os
import subprocess
import sys
from collections import Counter

from mapgen.pipeline.evaluate import evaluate_map
from tests.support.maps import read_properties


def test_the_demo_repairs_the_labels_and_maps_the_town(tmp_path):
    out, command = tmp_path / "demo", [sys.executable, "-m", "mapgen", "demo", "--out"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no_weights")}
    done = subprocess.run([*command, str(out)], env=offline, capture_output=True, text=True)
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
