import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

from mapgen.inference.backends.pytorch import TorchPredictor
from mapgen.model.folder import load_model
from mapgen.networks.build import load_network
from mapgen.networks.tensors import normalise
from tests.support.models import colour_model, random_model
from tests.support.rasters import scene
from tests.support.scenes import paint
from tests.support.village import HOUSES

RGB = scene(64, 96)[None]
VALID = np.ones((1, 64, 96), bool)


@pytest.mark.parametrize("name", ["lean", "unet"])
def test_folding_batch_norms_keeps_the_answer(name):
    model = random_model(name)
    with torch.no_grad():
        plain = load_network(model)(normalise(torch.from_numpy(RGB), torch.from_numpy(VALID), model.card))
    fast = TorchPredictor(model, device="cpu", dtype=torch.float32)(RGB, VALID)
    assert plain.sigmoid().std() > 1 / 255
    for channel, head in enumerate(("building", "edge", "road")):
        assert np.abs(fast[head] - plain[:, channel].sigmoid().numpy() * 255).max() < 0.6
    assert np.abs(fast["direction"] - (plain[:, 3:].clamp(-1, 1).numpy() + 1) * 127.5).max() < 0.6


def test_blank_ground_gives_nothing_and_its_colour_does_not_matter():
    predictor, valid, white = TorchPredictor(random_model(), device="cpu"), VALID.copy(), RGB.copy()
    valid[:, :, 50:] = False
    white[..., 50:] = 255
    found = predictor(RGB, valid)
    assert found["building"][..., :50].any()
    assert not any(found[head][..., 50:].any() for head in ("building", "edge", "road"))
    assert (found["direction"][..., 50:] == 128).all()
    np.testing.assert_equal(predictor(white, valid), found)


def test_best_quality_does_not_depend_on_the_way_up():
    predictor = TorchPredictor(random_model(), quality="best", device="cpu", dtype=torch.float32)
    turned = predictor(np.rot90(RGB, axes=(2, 3)), np.rot90(VALID, axes=(1, 2)))
    mirrored, upright = predictor(RGB[..., ::-1], VALID), predictor(RGB, VALID)
    for head, values in upright.items():
        assert np.abs(turned[head].astype(int) - np.rot90(values, axes=(-2, -1))).max() <= 1
    # A mirror keeps the cosine of a wall's angle, and changes the sign of its sine.
    expected = (upright["direction"][..., ::-1] - 127.5) * np.reshape([1, -1], (2, 1, 1))
    assert np.abs(expected[:, 1]).max() > 3
    assert np.abs(mirrored["direction"] - 127.5 - expected).max() <= 1


@pytest.mark.parametrize(("device_type", "patience_s", "together"), [("cpu", 600, 2), ("mps", 1, 0)])
def test_threads_share_a_cpu_and_take_turns_on_a_gpu(device_type, patience_s, together):
    meeting, met = threading.Barrier(2, timeout=patience_s), []

    def wait_for_the_other(*_):
        with suppress(threading.BrokenBarrierError):
            met.append(meeting.wait())

    predictors = [TorchPredictor(random_model(), device="cpu") for _ in range(2)]
    for predictor in predictors:
        predictor.device_type = device_type  # the tensors stay on the CPU
        predictor._network.head.register_forward_pre_hook(wait_for_the_other)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(*pool.map(lambda predictor: predictor(RGB, VALID), predictors))
    assert len(met) == together


@pytest.mark.parametrize(
    ("device", "dtype"), [("cpu", torch.bfloat16), pytest.param("cuda", torch.float16, marks=pytest.mark.gpu)]
)
def test_half_precision_gives_the_float32_map(tmp_path, device, dtype):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    model, rgb, valid = (
        load_model(colour_model(tmp_path)),
        paint((128, 128), HOUSES)[None],
        np.ones((1, 128, 128), bool),
    )
    exact = TorchPredictor(model, device="cpu", dtype=torch.float32)(rgb, valid)["building"] > 127
    half = TorchPredictor(model, device=device, dtype=dtype)(rgb, valid)["building"] > 127
    assert (exact & half).sum() / (exact | half).sum() > 0.995
