from copy import deepcopy

import pytest
import torch
from torch import nn

from mapgen.config.architecture import Architecture
from mapgen.config.training import TrainingSettings
from mapgen.errors import InputError
from mapgen.model.card import ModelCard
from mapgen.model.folder import load_model
from mapgen.networks.build import build_network, load_network, reshape_model, to_model
from mapgen.networks.low_rank import LowRankUpdates
from mapgen.training.features import FeatureCache
from mapgen.training.start import starting_models


def test_training_and_mapping_see_the_same_adapted_encoder():
    torch.manual_seed(0)
    published = nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Sequential(nn.Linear(9, 4))).requires_grad_(
        False
    )
    updates, inputs = LowRankUpdates({"0": (6, 9), "2.0": (9, 4)}), torch.randn(5, 6)
    training, mapping = deepcopy(published), deepcopy(published)
    updates.attach_to(training)
    assert torch.equal(training(inputs), published(inputs))

    training(inputs).sum().backward()
    torch.optim.SGD(updates.parameters(), 0.1).step()
    updates.merge_into(mapping)
    assert not torch.allclose(mapping(inputs), published(inputs), atol=0.1)
    assert torch.allclose(mapping(inputs), training(inputs), atol=1e-5)


def test_cached_features_are_shared_until_the_updates_are_trained(tmp_path):
    frozen, adapted = (
        ModelCard(architecture=Architecture(foundation="dinov2-small", adapted_blocks=count))
        for count in (0, 1)
    )
    start, network = to_model(frozen, build_network(frozen)), build_network(adapted)
    next(network.encoder_updates.children()).up.weight.data.fill_(0.1)
    published, untrained, trained = (
        FeatureCache(tmp_path, model, torch.device("cpu")).arrays.folder
        for model in (start, reshape_model(start, adapted), to_model(adapted, network))
    )
    assert published == untrained != trained


def test_a_card_without_updates_keeps_the_text_that_names_its_model():
    model = load_model(None)
    assert model.files()["model.json"] == (model.folder / "model.json").read_bytes()
    assert b"adapted_blocks" not in model.files()["model.json"]


def test_the_updates_go_with_their_foundation():
    start = starting_models(TrainingSettings(init="large", architecture={"foundation": None})).start
    assert load_network(start).encoder_updates is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"adapt_encoder": True}, "adapt_encoder needs a model on a `foundation`"),
        ({"architecture": {"adapted_blocks": 2}}, "adapted_blocks needs a `foundation`"),
    ],
)
def test_only_a_foundation_can_be_adapted(settings, cause):
    with pytest.raises(InputError, match=cause):
        starting_models(TrainingSettings(**settings))
