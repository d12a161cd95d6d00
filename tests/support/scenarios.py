"""What the workers of the strategy tests do. Processes that are not forked from pytest import it by name."""

import os
import signal
import threading
import time

import pytest
import torch
from torch import nn

from mapgen.distributed.weights import FlatTensors
from mapgen.errors import InputError, MapgenError
from tests.support.cluster import barrier, descend, freeze_self, kill_self, mark, until, vector


def run_phase(strategy, phase, network, steps, *, done=0, each_step=lambda own: None):
    """Every step adds 1 to the first weight of its worker's copy, and the step's number to the second."""
    numbers, scheduled = [], []
    strategy.begin(phase, [network], steps=steps, done=done)
    while (step := strategy.claim_step()) is not None:
        numbers.append(step)
        scheduled.append(strategy.scheduled_step(step))
        descend(strategy, network[0], [-1, -step])
        each_step(len(numbers))
        strategy.after_step()
    strategy.consensus()
    return {
        "numbers": numbers,
        "scheduled": scheduled,
        "weights": network[0].tolist(),
        "done": strategy.steps_done,
        "stopped": strategy.stop_requested,
        "records": strategy.workers(),
    }


def pause(_):
    time.sleep(0.005)


def fit(strategy):
    """Two networks with an optimiser each, as in the CycleGAN, and workers that start apart."""
    torch.manual_seed(strategy.rank)
    body = nn.Sequential(nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 1))
    body.to(memory_format=torch.channels_last)
    critic = nn.ModuleDict({"used": nn.Linear(1, 1), "unused": nn.Linear(1, 1)})
    optimisers = [torch.optim.AdamW(network.parameters(), lr=0.05) for network in (body, critic)]

    def losses():
        pixels = torch.randn(32, 2, 2, 2)
        target = pixels[:, 0, 0, :1] - pixels[:, 1, 1, 1:]
        return (body(pixels) - target).square().mean(), (critic["used"](target) - target / 2).square().mean()

    strategy.begin("fit", [body, critic], steps=40 * strategy.world_size + 1)
    unused = critic["unused"].weight.item()
    while strategy.claim_step() is not None:
        for loss, optimiser in zip(losses(), optimisers, strict=True):
            optimiser.zero_grad()
            loss.backward()
            strategy.reduce_gradients(optimiser.param_groups[0]["params"])
            optimiser.step()
        strategy.after_step()
    strategy.consensus()
    body.eval()
    return {
        "state": [tensor.tolist() for network in (body, critic) for tensor in network.state_dict().values()],
        "losses": [loss.item() for loss in losses()],
        "unused moved": critic["unused"].weight.item() - unused,
    }


def statistics(strategy):
    norm = nn.BatchNorm1d(1)
    strategy.begin("statistics", [norm], steps=0)
    assert strategy.claim_step() is None
    norm.running_mean.fill_(strategy.rank)
    strategy.consensus()
    return norm.running_mean.item()


def shared_work(strategy, folder):
    taken = []

    def work(item):
        taken.append(item)
        mark(folder, f"busy-{strategy.rank}")
        until(lambda: len(list(folder.glob("busy-*"))) == strategy.world_size)
        mark(folder, f"item-{item}")

    strategy.share("cells", list("abcdefghijk"), work)
    seen = len(list(folder.glob("item-*")))
    strategy.share("cells", [], work)
    strategy.once("file", lambda: mark(folder, f"once-{strategy.rank}"))
    return {"taken": taken, "seen": seen, "once": [path.name for path in folder.glob("once-*")]}


def stop_on_sigterm(strategy):
    signal.signal(signal.SIGTERM, lambda *_: strategy.request_stop())

    def each_step(own):
        pause(own)
        if own == 3 and strategy.rank == strategy.world_size - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    return run_phase(strategy, "stop", vector(0, 0), 10**6, each_step=each_step)


def healthy_run(strategy, folder, extra):
    """Everything that leaves the workers in good health, in one launch. A stop must come last."""
    size = strategy.world_size
    return {
        "whole": run_phase(strategy, "whole", vector(strategy.rank, 0), 12 * size, each_step=pause),
        "ragged": run_phase(strategy, "ragged", vector(0, 0), 100 + 2 * size + 1, done=100),
        "spent": run_phase(strategy, "spent", vector(7, 7), 5, done=5),
        "fit": fit(strategy),
        "statistics": statistics(strategy),
        "shared": shared_work(strategy, folder),
        "scale": strategy.learning_rate_scale,
        "leader": strategy.is_leader,
        **{name: scenario(strategy, *arguments) for name, scenario, arguments in extra},
        "stop": stop_on_sigterm(strategy),
    }


def pull_to_own_rank(strategy):
    """Three rounds on the loss (w - 4 rank)² / 4. Returns the weight after each, and the consensus."""
    network, seen = vector(0), []
    strategy.begin("pull", [network], steps=3 * strategy.world_size)
    while strategy.claim_step() is not None:
        descend(strategy, network[0], (network[0].data - 4 * strategy.rank) / 2)
        strategy.after_step()
        seen.append(network[0].item())
    strategy.consensus()
    return [*seen, network[0].item()]


def mix_once(strategy, values, stepping, exchanges):
    """One exchange from unequal weights, during which every worker makes a step of +100."""
    weight = torch.tensor([float(values[strategy.rank])])
    earlier = strategy.workers()[strategy.rank].exchanges
    strategy.mixer.open(FlatTensors([weight]))
    barrier(strategy)
    if strategy.rank in stepping:
        strategy.mixer.after_step()
    weight += 100
    if exchanges[strategy.rank]:
        until(lambda: strategy.workers()[strategy.rank].exchanges - earlier == exchanges[strategy.rank])
    barrier(strategy)
    strategy.mixer.finish()
    return weight.item() - 100


def straggle(strategy, folder, slow):
    """The slow workers' first step lasts until the others have spent the budget."""

    def each_step(own):
        pause(own)
        if strategy.rank in slow:
            until((folder / "last").exists)
        elif strategy.steps_done >= 150:
            mark(folder, "last")

    before = {"records before": strategy.workers()}
    return before | run_phase(strategy, "straggle", vector(0, 0), 160, each_step=each_step)


def inject_faults(strategy, folder, faults, steps):
    """Some workers fail in their third step. The rest go on to shared work and another phase."""
    acts = {"kill": kill_self, "freeze": freeze_self, "hang": threading.Event().wait}

    def each_step(own):
        pause(own)
        if own == 3:
            mark(folder, f"stepping-{strategy.rank}")
            until(lambda: len(list(folder.glob("stepping-*"))) == strategy.world_size)
            if strategy.rank in faults:
                acts[faults[strategy.rank]]()

    first = run_phase(strategy, "first", vector(0, 0), steps, each_step=each_step)
    strategy.share("cells", range(7), lambda item: mark(folder, f"item-{item}"))
    return first, run_phase(strategy, "second", vector(0, 0), 60, each_step=pause)


def lose_lease_holders(strategy, folder, slow_s):
    """Worker 1 dies and worker 2 freezes with an item in hand. Worker 3 is merely slow."""
    finished = []

    def work(item):
        mark(folder, f"busy-{strategy.rank}")
        until(lambda: len(list(folder.glob("busy-*"))) == strategy.world_size)
        if strategy.rank in (1, 2):
            (kill_self, freeze_self)[strategy.rank - 1]()
        if strategy.rank == 3 and not finished:
            time.sleep(slow_s)
        finished.append(item)

    strategy.share("cells", range(9), work)
    return finished


def fail_in_work(strategy, how):
    def work(item=1):
        if item == 1:
            raise InputError("a.tif is broken.") if how == "share" else ZeroDivisionError("oops")

    if how == "share":
        strategy.share("cells", range(5), work)
    else:
        strategy.once("merging", work)


def stop_in_work(strategy):
    def work(item):
        pause(item)
        if item == 4:
            strategy.request_stop()

    strategy.share("cells", range(100_000), work)


def resume(strategy, weights, done, steps):
    # Only worker 0's checkpoint counts.
    network, done = (vector(*weights), done) if strategy.is_leader else (vector(0, 0), 0)
    return run_phase(strategy, "stop", network, steps, done=done)


def resume_then_fail(strategy, weights, done, steps):
    resumed = resume(strategy, weights, done, steps)
    with pytest.raises(MapgenError) as raised:
        fail_in_work(strategy, "share")
    return resumed, raised.value


def run_phase_on_gpu(strategy):
    return run_phase(strategy, "gpu", vector(0, 0).cuda(), 20)


def disagree(strategy):
    strategy.begin("phase", [vector(*range(2 + strategy.rank))], steps=10)


def sum_in_stages(strategy, size):
    """Gradients that fill several chunks of the store and do not divide by the workers of a node."""
    network = nn.ParameterList([torch.arange(size) % 7.0 * (strategy.rank + 1)])
    strategy.begin("large", [network], steps=strategy.world_size)
    while strategy.claim_step() is not None:
        descend(strategy, network[0], torch.arange(size) % 5 * strategy.rank)
        strategy.after_step()
    strategy.consensus()
    expected = torch.arange(size) % 7 - torch.arange(size) % 5 * (strategy.world_size - 1) / 2
    return type(strategy._groups[0]).__name__, (network[0] - expected).abs().max().item()
