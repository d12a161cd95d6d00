import json
import logging
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

import mapgen
from mapgen.errors import InputError
from mapgen.inference import backends
from mapgen.inference.backends import open_predictor
from mapgen.inference.backends.onnx_runtime import OnnxPredictor
from mapgen.inference.backends.pytorch import TorchPredictor
from mapgen.inference.backends.regions import cover, with_halo
from mapgen.model.card import ModelCard
from mapgen.model.exports import EXPORT_FILES, FLOAT32_FILE, INT8_FILE, SCREEN_FILE, Exports
from mapgen.model.folder import load_model
from mapgen.networks.build import build_network, to_model
from mapgen.networks.onnx_graphs import float32_graph, int8_graph, round_filters
from mapgen.training.export import export_model
from tests.support.exports import cached, exported_model
from tests.support.models import edited, random_model
from tests.support.rasters import scene
from tests.support.scenes import paint
from tests.support.village import HOUSES, in_metres, overlap, read_features, write_labels, write_village

FARM = paint((512, 512), [shapely.box(200, 40, 220, 55)], [shapely.LineString([(20, -10), (20, 400)])])[None]
VALID = np.ones((1, 512, 512), bool)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return exported_model(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(("name", "quality"), [("lean", "fast"), ("lean", "best"), ("unet", "fast")])
def test_float32_gives_torchs_answer(name, quality):
    plain, rgb, valid = random_model(name), scene(96, 128)[None], np.ones((1, 96, 128), bool)
    valid[:, 70:] = False
    exported = replace(plain, exports=Exports({FLOAT32_FILE: float32_graph(plain)}))
    wanted = TorchPredictor(plain, quality=quality, device="cpu", dtype=torch.float32)(rgb, valid)
    found = OnnxPredictor(exported, quality=quality)(rgb, valid)
    for head, values in wanted.items():
        assert found[head].shape == values.shape
        assert np.abs(found[head].astype(int) - values).max() <= 1


def test_int8_keeps_the_default_models_heads():
    default, rgb, valid = load_model(None), scene(128, 128)[None], np.ones((1, 128, 128), bool)
    wanted, found = (OnnxPredictor(default, precision=own)(rgb, valid) for own in ("float32", "int8"))
    for head, values in wanted.items():
        # Off roofs, directions are not trained, and so are less steady.
        assert np.abs(found[head].astype(int) - values).mean() < (8 if head == "direction" else 3)


@pytest.mark.parametrize(("side", "summed"), [(3, (2, 3)), (1, (1, 2, 3))])
def test_rounding_errors_cancel_within_a_kernel(side, summed):
    weights = np.random.default_rng(0).normal(size=(8, 32, side, side)).astype(np.float32)
    weights[0] = 0
    rounded, step = round_filters(weights), np.abs(weights[1:]).max((1, 2, 3), keepdims=True) / 64
    assert not rounded[0].any()
    levels, error = rounded[1:] / step, (rounded - weights)[1:] / step
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)
    np.testing.assert_allclose(np.abs(levels).max((1, 2, 3)), 64, atol=1e-3)
    assert np.abs(error).max() < 1
    assert np.abs(error.sum(summed)).max() < 0.501


def test_quantizing_gives_the_root_logger_no_handler(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    # It logs about dead filters, which only trained weights have.
    int8_graph(load_model(None), [np.ones((1, 32, 32, 3), np.float32)])
    assert not logging.root.handlers


def test_the_folder_is_plain_onnx_and_holds_the_weights_once(model, tmp_path):
    model.save(tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / FLOAT32_FILE)
    assert session.run(None, {"pixels": np.zeros((2, 32, 64, 3), np.float32)})[0].shape == (2, 3, 16, 32)
    assert len(load_model(None).exports.graphs[FLOAT32_FILE]) < 100_000
    assert load_model(tmp_path).exports == model.exports


def test_the_screen_skips_empty_ground_and_keeps_the_map(model):
    whole, screened = (OnnxPredictor(model, skip_empty=skip) for skip in (False, True))
    network, seen = screened._network, []
    screened._network = lambda pixels: seen.append(pixels[..., 0].size) or network(pixels)
    wanted, found = whole(FARM, VALID), screened(FARM, VALID)
    assert 0 < sum(seen) < 0.5 * VALID.size
    for head in ("building", "road"):
        assert (wanted[head] > 127).any()
        np.testing.assert_equal(found[head] > 127, wanted[head] > 127)
    assert whole.fingerprint != screened.fingerprint


@pytest.mark.parametrize(("spacing_m", "screened_px"), [(24, [256]), (300, [256, 768])])
def test_in_a_town_only_the_middle_of_a_window_is_screened(model, spacing_m, screened_px):
    places = range(0, 460, spacing_m)
    rgb = paint((768, 768), [shapely.box(x, y, x + 16, y + 14) for x in places for y in places], [])[None]
    predictor = OnnxPredictor(model, skip_empty=True)
    screen, seen = predictor._screen, []
    predictor._screen = lambda pixels: seen.append(len(pixels)) or screen(pixels)
    assert (predictor(rgb, np.ones((1, 768, 768), bool))["building"][0, 10, 10]) > 127
    assert seen == screened_px


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_regions_hold_each_busy_block_once_and_never_cost_more(busy):
    held, cost = np.zeros(busy.shape, int), 0
    for region in cover(busy, halo=2):
        held[region] += 1
        cost += busy[with_halo(region, 2, busy.shape)].size
    assert (held[busy] == 1).all()
    assert held.max() <= 1
    assert cost <= busy.size


def test_regions_follow_a_ring_road():
    ring = np.ones((52, 52), bool)
    ring[3:-3, 3:-3] = False
    assert sum(ring[region].size for region in cover(ring, halo=2)) < 1.2 * ring.sum()


def test_a_screen_gives_way_to_what_a_tuned_model_finds(model, tmp_path):
    def find_roofs_everywhere(network):
        network.head.bias[:4] += 20

    tuned = export_model(edited(model, find_roofs_everywhere), *cached(tmp_path, FARM[0]), start=model)
    assert tuned.exports.graphs[SCREEN_FILE] == model.exports.graphs[SCREEN_FILE]
    assert (open_predictor(tuned, device="cpu")(FARM, VALID)["building"] > 127).all()


def test_an_encoder_that_traces_to_one_size_stays_with_torch(tmp_path, caplog):
    card = ModelCard(architecture={"name": "unet", "encoder": "tu-mobilevit_xxs"})
    plain = to_model(card, build_network(card))
    assert export_model(plain, *cached(tmp_path, FARM[0]), start=plain).exports is None
    assert "will map with torch" in caplog.text


def test_int8_is_dropped_where_it_changes_the_map(model, tmp_path):
    def add_a_loud_channel(network):
        network.stem[1].bias[7] = 1e5

    tuned = export_model(edited(model, add_a_loud_channel), *cached(tmp_path, FARM[0]), start=model)
    assert INT8_FILE in model.exports.graphs.keys() - tuned.exports.graphs.keys()
    assert open_predictor(tuned, device="cpu").precision == "float32"
    with pytest.raises(InputError, match="int8 needs"):
        open_predictor(tuned, precision="int8")


def test_the_precision_follows_the_processor_and_the_quality(model, monkeypatch):
    for is_fast, quality, precision in (
        (True, "fast", "int8"),
        (False, "fast", "float32"),
        (True, "best", "float32"),
    ):
        monkeypatch.setattr(backends, "has_fast_int8", lambda is_fast=is_fast: is_fast)
        assert open_predictor(model, quality=quality, device="cpu").precision == precision
    assert isinstance(open_predictor(replace(model, exports=None), device="cpu"), TorchPredictor)


def test_exports_of_other_weights_are_not_used(model, tmp_path, caplog):
    model.save(tmp_path)
    other = edited(model, lambda network: network.head.bias.add_(1))
    (tmp_path / "weights.safetensors").write_bytes(other.weights)
    assert load_model(tmp_path).exports is None
    assert "of other weights" in caplog.text
    other.save(tmp_path)
    assert not any((tmp_path / name).exists() for name in EXPORT_FILES)


@pytest.mark.parametrize("name", EXPORT_FILES)
def test_a_damaged_export_is_named(model, tmp_path, name):
    model.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name} is missing or damaged"):
        load_model(tmp_path)


def test_newer_exports_ask_for_an_upgrade(model, tmp_path):
    model.save(tmp_path)
    (tmp_path / "exports.json").write_text(json.dumps({"format_version": 2}), encoding="utf-8")
    with pytest.raises(InputError, match="Upgrade"):
        load_model(tmp_path)


def test_a_trained_model_maps_without_importing_torch(model, tmp_path):
    model.save(tmp_path / "start")
    imagery, labels = write_village(tmp_path / "village.tif"), write_labels(tmp_path / "osm.geojson", HOUSES)
    training = {"rounds": 0, "steps": 1, "batch_size": 2, "crop_px": 64, "screen_steps": 2}
    recipe = mapgen.Recipe(training=training)
    trained = mapgen.train(
        recipe, imagery=imagery, osm=labels, init=tmp_path / "start", out=tmp_path / "tuned"
    )
    exports = load_model(trained.model).exports
    assert all(exports.graphs.get(name) != model.exports.graphs[name] for name in (INT8_FILE, SCREEN_FILE))
    script = """if True:
        import os, sys
        sys.modules["torch"] = None
        import mapgen
        mapgen.predict(sys.argv[1], model=sys.argv[2], out=sys.argv[3], device="cpu")
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    """
    subprocess.run([sys.executable, "-c", script, imagery, tmp_path / "start", tmp_path / "map"], check=True)
    found = shapely.union_all([shape for shape, _ in read_features(tmp_path / "map" / "buildings.geojson")])
    assert overlap(found, shapely.union_all([in_metres(house) for house in HOUSES])) > 0.85
