import json
from pathlib import Path

import pytest
import torch

from mapgen.config.loading import load_recipe
from mapgen.errors import InputError
from mapgen.model.folder import load_model
from mapgen.networks.build import load_network
from tests.support.models import colour_model, edited


@pytest.fixture
def folder(tmp_path):
    return colour_model(tmp_path / "model", resolution_m=0.5)


def edit_card(folder, **fields):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields), encoding="utf-8")


def test_a_saved_model_opens_unchanged(folder, tmp_path):
    model = load_model(folder)
    model.save(tmp_path / "copy")
    assert load_model(tmp_path / "copy").fingerprint() == model.fingerprint()
    assert model.card.resolution_m == 0.5


def test_an_output_folder_stands_for_its_model(folder):
    assert load_model(folder.parent).fingerprint() == load_model(folder).fingerprint()


def test_the_shipped_model_opens_and_knows_both_classes():
    thresholds = load_model(None).card.thresholds
    assert max(thresholds.building, thresholds.road) < 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 99, "unheard_of": 1}, "format version 99.*Upgrade"),
        ({"format_version": None}, "not a mapgen model"),
        ({"heads": [{"name": "building", "kind": "building"}]}, "must include building, edge and road"),
        ({"halo_px": 7}, "multiples of 16"),
        ({"architecture": {"blocks": [2, 2, 2]}}, "not the network"),
    ],
)
def test_a_bad_card_is_named(folder, fields, message):
    edit_card(folder, **fields)
    with pytest.raises(InputError, match=message):
        load_network(load_model(folder))


def test_truncated_weights_are_named(folder):
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"weights\.safetensors is missing, damaged"):
        load_model(folder)


def test_weights_that_are_not_numbers_are_refused(folder):
    edited(load_model(folder), lambda network: network.head.bias[:1].fill_(torch.nan)).save(folder)
    with pytest.raises(InputError, match="not numbers"):
        load_model(folder)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(InputError, match="not a model folder"):
        load_model(tmp_path)


def test_small_names_a_lighter_model_that_maps_without_torch(tmp_path):
    (tmp_path / "job.yaml").write_text("model: small", encoding="utf-8")
    small, default = load_model(load_recipe(tmp_path / "job.yaml", {}).model), load_model(None)
    assert len(small.weights) < 0.6 * len(default.weights)
    assert small.exports.graphs.keys() == default.exports.graphs.keys()


def test_large_names_the_shipped_model_unless_a_folder_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("recipes").mkdir()
    Path("recipes/job.yaml").write_text("model: large", encoding="utf-8")
    assert load_model(load_recipe("recipes/job.yaml", {}).model).card.architecture.foundation
    colour_model(Path("recipes/large"), resolution_m=0.4)
    assert load_model(load_recipe("recipes/job.yaml", {}).model).card.resolution_m == 0.4
    colour_model(Path("large"), resolution_m=0.5)
    assert load_model("large").card.resolution_m == 0.5
