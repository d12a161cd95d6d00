"""The large model with its real encoder, which is downloaded once, on real chips."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mapgen
from mapgen.config.architecture import Architecture
from mapgen.config.training import TrainingSettings
from mapgen.model.folder import load_model
from mapgen.networks.build import load_encoder
from mapgen.store.run import read_run


@pytest.fixture
def data():
    assert os.environ.get("MAPGEN_DATA"), "Set MAPGEN_DATA to the folder of benchmark data."
    return Path(os.environ["MAPGEN_DATA"]) / "country"


def chips(data, pattern, count):
    return sorted((data / "train").glob(pattern))[:count]


def test_it_finds_houses_and_takes_no_boat_for_one(data, tmp_path):
    houses, boats = chips(data, "towns/mediumresidential*.tif", 4), chips(data, "empty/harbor*.tif", 4)
    mapgen.predict([*houses, *boats], model="large", out=tmp_path)
    scores = mapgen.evaluate(tmp_path, reference=data / "labels.osm.pbf", imagery=[*houses, *boats])
    assert scores.building_iou > 0.75


def test_it_is_tuned_on_cached_features_and_teaches(data, tmp_path):
    subset = {"imagery": [str(tmp_path / "chips")], "encoded_variants": 2}
    settings = TrainingSettings(
        steps=2, rounds=1, batch_size=2, cache=tmp_path / "cache", subsets={"all": subset}
    )
    (tmp_path / "chips").mkdir()
    for chip in chips(data, "towns/mediumresidential*.tif", 3):
        shutil.copy(chip, tmp_path / "chips")
    inputs = {"imagery": tmp_path / "chips", "osm": data / "labels.osm.pbf"}

    def cached_features():
        return len(list(tmp_path.glob("cache/features-*/*.npy")))

    tuned = mapgen.train(mapgen.Recipe(training=settings), init="large", out=tmp_path / "tuned", **inputs)
    assert read_run(tuned.folder).training.rounds[1].iou["building"] > 0.6
    assert len(load_model(tuned.model).weights) == len(load_model("large").weights) < 25e6
    assert cached_features() == 3 + 2

    more = chips(data, "unlabelled/denseresidential*.tif", 1)
    hinted = settings.model_copy(update={"feature_distillation": 0.5})
    student = mapgen.train(
        mapgen.Recipe(training=hinted), teacher="large", unlabelled=more, out=tmp_path / "student", **inputs
    )
    assert load_model(student.model).card.architecture == load_model(None).card.architecture
    assert cached_features() == 3 + 2 + 1


@pytest.mark.parametrize("adapt", [False, True])
def test_its_encoder_changes_only_if_the_recipe_adapts_it(data, tmp_path, adapt):
    houses = chips(data, "towns/mediumresidential*.tif", 2)
    subset = {"imagery": list(map(str, houses)), "encoded_variants": 0}
    settings = TrainingSettings(
        steps=2,
        rounds=0,
        batch_size=2,
        learning_rate=0.001,
        subsets={"all": subset},
        architecture=Architecture(adapted_blocks=6),
        adapt_encoder=adapt,
    )
    inputs = {"imagery": houses, "osm": data / "labels.osm.pbf"}
    tuned = mapgen.train(mapgen.Recipe(training=settings), init="large", out=tmp_path, **inputs)
    assert read_run(tuned.folder).training.rounds[0].iou["building"] > 0.6
    pixels = torch.randn(1, 3, 32, 32)
    before, after = (load_encoder(load_model(name))(pixels) for name in ("large", tuned.model))
    assert torch.equal(before, after) != adapt


def test_without_its_encoder_it_says_what_to_do(data, tmp_path):
    command = [sys.executable, "-m", "mapgen", "predict", *chips(data, "towns/*.tif", 1), "--model", "large"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    ended = subprocess.run([*command, "--out", tmp_path / "map"], env=offline, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "Cannot download facebook/dinov2-small" in ended.stderr
    assert "Traceback" not in ended.stderr
