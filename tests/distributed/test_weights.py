import pytest
import torch
from torch import nn

from mapgen.distributed.weights import Weights


def test_vectors_do_not_depend_on_the_memory_layout():
    plain, last = nn.Conv2d(2, 3, 2), nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    Weights([last]).state.write(Weights([plain]).state.read())
    assert torch.equal(last.weight, plain.weight)
    assert last.weight.is_contiguous(memory_format=torch.channels_last)


def test_shared_tensors_count_once_and_buffers_only_in_the_state():
    norm = nn.BatchNorm1d(1)
    weights = Weights([norm, nn.Sequential(norm)])
    weights.state.write(torch.tensor([3, 4, 5, 6, 6.9]))
    weights.parameters.add(torch.tensor([3.0, 4.0]))
    assert weights.state.read().tolist() == [6, 8, 5, 6, 7]
    assert weights.distance(torch.tensor([6.0, 9, 0, 0, 0]), weights.state.read()) == pytest.approx(0.1)
