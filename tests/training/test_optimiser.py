import pytest
import torch
from torch import nn

from mapgen.training.optimiser import Muon


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_evens_out_the_step_and_keeps_the_norm(dtype, monkeypatch):
    monkeypatch.setattr("mapgen.training.optimiser.fast_dtype", lambda *_, **__: dtype)
    torch.manual_seed(0)
    weight = nn.Parameter(torch.randn(16, 16, 3, 3))
    before = weight.detach().clone()
    weight.grad = torch.randn_like(weight) * torch.logspace(0, -1, 16).view(16, 1, 1, 1)
    Muon([weight], 0.01).step()
    step = (weight.detach() - before).flatten(1)
    singular = torch.linalg.svdvals(step)
    assert singular[0] / singular[-1] < 2
    assert float(step.norm() / before.norm()) == pytest.approx(0.01, rel=0.02)
    assert float(weight.detach().norm()) == pytest.approx(float(before.norm()))
    assert (step * weight.grad.flatten(1)).sum() < 0


def test_muon_restores_a_norm_that_averaging_shrank():
    weight = nn.Parameter(torch.ones(16, 16, 1, 1))
    optimiser, weight.grad = Muon([weight], 0.01), torch.randn_like(weight)
    optimiser.step()
    weight.data *= 0.9
    optimiser.step()
    assert float(weight.detach().norm()) == pytest.approx(16)


@pytest.mark.parametrize("workers", [2, 4, 8])
@pytest.mark.parametrize("steps_per_exchange", [1, 5])
def test_muon_and_late_exchanges_keep_a_ring_together(workers, steps_per_exchange):
    torch.manual_seed(0)
    start = torch.randn(16, 16, 1, 1)
    weights = [nn.Parameter(start.clone()) for _ in range(workers)]
    optimiser = Muon(weights, 0.03)
    for _ in range(100):
        snapshots = torch.stack(weights).detach()
        for _ in range(steps_per_exchange):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            optimiser.step()
        corrections = (snapshots.roll(1, 0) + snapshots.roll(-1, 0) - 2 * snapshots) / 3
        for weight, correction in zip(weights, corrections, strict=True):
            weight.detach().add_(correction)
    final = torch.stack(weights).detach()
    assert float(final.mean(0).norm() / start.norm()) == pytest.approx(1, abs=0.1)
    assert max((each - final.mean(0)).norm() for each in final) < 0.3 * start.norm()
