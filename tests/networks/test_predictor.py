import numpy as np
import pytest
import torch

from mapgen.config.architecture import Architecture
from mapgen.networks.card import BUILDING, ModelCard
from mapgen.networks.model import Model, load_model
from mapgen.networks.predictor import Predictor, normalise
from mapgen.networks.unet import build_network
from tests.support.models import colour_model
from tests.support.rasters import scene
from tests.support.scenes import paint
from tests.support.village import HOUSES

RGB = scene(64, 96)[None]
VALID = np.ones((1, 64, 96), bool)


def random_model(name="lean"):
    torch.manual_seed(0)
    card = ModelCard(architecture=Architecture(name=name))
    network = build_network(card.architecture)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(-1, 1.5)
            module.running_mean.normal_(0, 0.3)
    return Model(card, network.eval())


@pytest.mark.parametrize("name", ["lean", "unet"])
def test_folding_batch_norms_keeps_the_answer(name):
    model = random_model(name)
    with torch.no_grad():
        plain = model.network(normalise(torch.from_numpy(RGB), torch.from_numpy(VALID), model.card)).sigmoid()
    fast = Predictor(model, device="cpu", dtype=torch.float32)(RGB, VALID)
    assert plain.std() > 1 / 255
    assert np.abs(fast - plain.numpy() * 255).max() < 0.6


def test_blank_ground_gives_nothing_and_its_colour_does_not_matter():
    predictor, valid, white = Predictor(random_model(), device="cpu"), VALID.copy(), RGB.copy()
    valid[:, :, 50:] = False
    white[..., 50:] = 255
    found = predictor(RGB, valid)
    assert found[..., :50].any()
    assert not found[..., 50:].any()
    assert (predictor(white, valid) == found).all()


def test_best_quality_does_not_depend_on_the_way_up():
    predictor = Predictor(random_model(), quality="best", device="cpu", dtype=torch.float32)
    turned = predictor(np.rot90(RGB, axes=(2, 3)), np.rot90(VALID, axes=(1, 2)))
    assert np.abs(turned.astype(int) - np.rot90(predictor(RGB, VALID), axes=(2, 3))).max() <= 1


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
    exact = Predictor(model, device="cpu", dtype=torch.float32)(rgb, valid)[0, BUILDING] > 127
    half = Predictor(model, device=device, dtype=dtype)(rgb, valid)[0, BUILDING] > 127
    assert (exact & half).sum() / (exact | half).sum() > 0.995
