import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from mapgen.config.loading import load_recipe
from mapgen.config.tuning import SearchSpace
from mapgen.errors import InputError
from mapgen.model.folder import load_model
from mapgen.networks.build import build_network
from mapgen.tuning.space import NetworkGrid, with_widths

GRID = NetworkGrid(SearchSpace())


def test_the_space_holds_the_default_models_shape():
    shape = load_model(None).card.architecture
    assert GRID.architecture(GRID.index_of(shape)) == with_widths(shape)


@pytest.mark.parametrize("index", [0, 1234, 7321, len(GRID) - 1])
def test_the_arithmetic_is_that_of_the_built_network(index):
    network = build_network(
        load_model(None).card.model_copy(update={"architecture": GRID.architecture(index)})
    )
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, 3, 64, 64))
    assert counter.get_total_flops() / 2 / 64**2 == pytest.approx(GRID.multiplications[index])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"first_width": [32, 32]}, "`first_width` lists a choice twice"),
        ({"first_width": list(range(8, 400))}, "over 200,000 networks"),
        ({"blocks": [[1, 1]]}, "tuning.space.blocks"),
        ({"widths": [32]}, "there is no key `tuning.space.widths`"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        load_recipe(None, {"tuning.space": space})
