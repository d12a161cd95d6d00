import json

import pytest
import torch

from mapgen.config.architecture import Architecture
from mapgen.config.training import TrainingSettings
from mapgen.errors import InputError
from mapgen.model.card import ModelCard
from mapgen.model.folder import load_model
from mapgen.networks.build import build_network, load_network, to_model
from mapgen.training.start import starting_models
from tests.support.models import colour_model


def card_of(**architecture):
    return ModelCard(architecture=Architecture(**architecture))


def test_the_lean_network_is_built_as_asked():
    network = build_network(
        card_of(blocks=(3, 3, 3), widths=(24, 40, 56), dilations=(1, 2, 4), decoder_widths=(32, 24, 16))
    )
    assert [len(stage) for stage in network.stages] == [3, 3, 3]
    assert [stage[-1].conv2.out_channels for stage in network.stages] == [24, 40, 56]
    assert [layer[0].dilation[0] for layer in network.context] == [1, 2, 4]
    assert network.head.in_channels == 16
    assert network.eval()(torch.zeros(1, 3, 32, 48)).shape == (1, 3, 32, 48)


def test_a_format_1_card_that_asked_for_too_many_blocks_loads_as_it_was_built(tmp_path):
    card = card_of(blocks=(2, 2, 1))
    to_model(card, build_network(card)).save(tmp_path)
    written = {"format_version": 1, "architecture": {"name": "lean", "blocks": [3, 3, 1]}}
    (tmp_path / "model.json").write_text(json.dumps(written), encoding="utf-8")
    assert [len(stage) for stage in load_network(load_model(tmp_path)).stages] == [2, 2, 1]


def test_a_deeper_model_with_a_new_head_starts_with_the_same_answers(tmp_path):
    deeper = Architecture(blocks=(1, 3, 2), decoder_blocks=(1, 1))
    models = starting_models(
        TrainingSettings(
            init=str(colour_model(tmp_path)), architecture=deeper, wall_directions=True, halo_px=64
        )
    )
    pixels = torch.randn(1, 3, 64, 64)
    before, after = (load_network(model)(pixels) for model in (models.original, models.start))
    torch.testing.assert_close(after[:, :3], before)
    assert not after[:, 3:].any()
    assert (models.start.card.architecture, models.start.card.halo_px) == (deeper, 64)


@pytest.fixture
def deep_default(monkeypatch):
    card = card_of(blocks=(1, 1, 2), decoder_blocks=(2, 1))
    model = to_model(card, build_network(card))
    monkeypatch.setattr("mapgen.training.start.load_model", lambda _: model)
    return model


def test_a_recipe_that_names_the_first_architecture_keeps_the_default_model_whole(deep_default, caplog):
    first = Architecture(name="lean", encoder="tu-resnet18", blocks=(1, 1, 1))
    assert starting_models(TrainingSettings(architecture=first)).start == deep_default
    assert "keeps its own shape" in caplog.text


def test_a_model_is_reshaped_only_in_the_keys_that_are_set(deep_default):
    start = starting_models(TrainingSettings(architecture=Architecture(blocks=(1, 2, 2)))).start
    assert start.card.architecture == Architecture(blocks=(1, 2, 2), decoder_blocks=(2, 1))


def test_lean_keys_cannot_reshape_a_unet(tmp_path):
    card = card_of(name="unet")
    to_model(card, build_network(card)).save(tmp_path)
    with pytest.raises(InputError, match="a `unet`, lacks"):
        starting_models(TrainingSettings(init=str(tmp_path), architecture=Architecture(dilations=(2,))))


def test_another_encoder_needs_a_fresh_start():
    with pytest.raises(InputError, match=r"architecture\.encoder differs"):
        starting_models(TrainingSettings(architecture=Architecture(encoder="tu-resnet34")))


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"encoder": "nonsense"}, "Cannot build"),
        ({"encoder": "tu-lcnet_050"}, "needs a ResNet"),
        ({"encoder": "resnet18", "widths": (16, 16, 16)}, "one of timm's"),
        ({"encoder": "tu-resnet10t", "blocks": (1, 2, 1)}, "no block that can be repeated"),
    ],
)
def test_an_unusable_encoder_is_named(architecture, message):
    with pytest.raises(InputError, match=message):
        build_network(card_of(**architecture))
