"""The strategies on real processes that exchange real weights over loopback, with no network to train.

    python -m benchmarks.cluster_exchange scaling|straggler|consensus|costs [--strategies NAME...]

scaling    16 workers and 14 MB of weights. Compute is simulated by a sleep. The speed-up is against one
           worker that is timed in the same way. The clock runs from the first step to the end of the
           consensus, and `hierarchical` has four workers on each node.
straggler  The same with 8 workers, without and with one that sleeps ten times as long.
consensus  Each worker starts from its own unit vector and all take each turn together. The rate is the
           factor by which their distance from the mean shrinks in a turn, over the later half of the turns.
costs      Processor time of each part of `adpsgd`, between two workers, for the projection to GPUs.
"""

import argparse
import math
import time
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from benchmarks.cluster_results import DEFAULT_RESULTS, Row, record
from mapgen.config.training import StrategyName
from mapgen.distributed.asynchronous import AdPsgd
from mapgen.distributed.strategy import Strategy
from mapgen.distributed.weights import FlatTensors
from tests.support.cluster import barrier, run, until

WEIGHTS, TENSORS = 3_500_000, 70
STRAGGLER_FACTOR = 10
# Until the distance has shrunk about a thousand times, which is far above the noise of float32.
TURNS = {("ring", 8): 36, ("ring", 16): 120, ("random-ring", 8): 12, ("random-ring", 16): 12}
SAMPLES = 12


def weights() -> nn.ParameterList:
    network = nn.ParameterList([torch.randn(WEIGHTS // TENSORS) for _ in range(TENSORS)])
    for weight in network:
        weight.grad = torch.randn_like(weight)
    return network


def sleep_through(strategy: Strategy, steps: int, step_s: float, slow_rank: int | None) -> Row:
    network = weights()
    strategy.begin("benchmark", [network], steps=steps)
    started = time.monotonic()
    while strategy.claim_step() is not None:
        time.sleep(step_s * (STRAGGLER_FACTOR if strategy.rank == slow_rank else 1))
        strategy.reduce_gradients(network)
        network[0].data -= 1e-3 * network[0].grad
        strategy.after_step()
    stepping_s = time.monotonic() - started
    strategy.consensus()
    seconds, records = time.monotonic() - started, strategy.workers()
    return {
        "seconds": seconds,
        "stepping_seconds": stepping_s,
        "steps": [each.steps for each in records],
        "exchanges_per_step": sum(each.exchanges for each in records) / steps,
    }


def timed(name: str, workers: int, steps: int, step_s: float, slow_rank: int | None = None) -> Row:
    layout = {"workers_per_node": 4} if name == "hierarchical" else {}
    rows: list[Row] = run(name, workers, sleep_through, steps, step_s, slow_rank, **layout)
    return rows[0] | {"seconds": max(row["seconds"] for row in rows)}


def scaling(options: argparse.Namespace) -> None:
    workers, alone_steps = options.workers or 16, min(10, options.steps_each)
    alone_s = sleep_through(Strategy(), alone_steps, options.step_s, None)["seconds"] / alone_steps
    for name in options.strategies:
        row = timed(name, workers, workers * options.steps_each, options.step_s)
        speed_up = alone_s * sum(row["steps"]) / row["seconds"]
        record(options.results, "scaling", name, row | {"workers": workers, "speed_up": speed_up})


def straggler(options: argparse.Namespace) -> None:
    workers = options.workers or 8
    for name in options.strategies:
        # Where all wait for the slow one, every round takes as long, so a few rounds show the ratio.
        in_step = name in ("allreduce", "horovod", "delay-by-one")
        steps = workers * max(1, options.steps_each // (24 if in_step else 3))
        even, slowed = (timed(name, workers, steps, options.step_s, slow) for slow in (None, workers - 1))
        figures = {
            "workers": workers,
            "even_seconds": even["seconds"],
            "ratio": slowed["seconds"] / even["seconds"],
        }
        record(options.results, "straggler", name, slowed | figures)


def mix_in_step(strategy: AdPsgd, turns: int) -> list[float]:
    """This worker's squared distance from the mean, before the first turn and at even intervals."""
    assert strategy.mixer
    size = strategy.world_size
    weight = torch.eye(size)[strategy.rank].clone() - 1 / size
    squares = [float(weight.square().sum())]
    strategy.mixer.open(FlatTensors([weight]))
    stride = turns // SAMPLES
    for turn in range(stride, turns + 1, stride):
        barrier(strategy)
        for _ in range(stride):
            strategy.mixer.after_step()
        until(lambda: strategy.workers()[strategy.rank].exchanges == 2 * turn)  # noqa: B023 (called at once)
        squares.append(float(strategy.mixer.snapshot().square().sum()))
    barrier(strategy)
    strategy.mixer.finish()
    return squares


def consensus(options: argparse.Namespace) -> None:
    for (name, workers), turns in TURNS.items():
        squares = torch.tensor(run(name, workers, mix_in_step, turns)).sum(0)
        distances = (squares / squares[0]).sqrt().tolist()
        figures = {
            "strategy": name,
            "workers": workers,
            "rate": (distances[-1] / distances[SAMPLES // 2]) ** (2 / turns),
            "turns": turns,
            "fixed_ring_rate": 1 / 3 + 2 / 3 * math.cos(2 * math.pi / workers),
            "distances": [float(f"{distance:.4g}") for distance in distances],
        }
        record(options.results, "consensus", f"{name}-{workers}", figures)


def spend_processor(strategy: Strategy, steps: int) -> dict[str, float]:
    network = weights()
    strategy.begin("benchmark", [network], steps=steps)
    process, thread = time.process_time(), time.thread_time()
    while strategy.claim_step() is not None:
        time.sleep(0.2)
        strategy.after_step()
    in_loop_s, total_s = time.thread_time() - thread, time.process_time() - process
    own = strategy.workers()[strategy.rank]
    strategy.consensus()
    return {
        "between_steps_ms": 1000 * in_loop_s / own.steps,
        "exchange_ms": 1000 * (total_s - in_loop_s) / own.exchanges,
        "consensus_ms": 1000 * (time.process_time() - process - total_s),
    }


def costs(options: argparse.Namespace) -> None:
    rows: list[dict[str, Any]] = run("adpsgd", 2, spend_processor, 2 * options.steps_each)
    figures = {key: max(row[key] for row in rows) for key in rows[0]}
    record(options.results, "costs", "adpsgd", figures | {"megabytes": WEIGHTS * 4 / 1e6})


def main() -> None:
    benchmarks = {each.__name__: each for each in (scaling, straggler, consensus, costs)}
    names = get_args(StrategyName)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--strategies", nargs="+", choices=names, default=names)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--steps-each", type=int, default=120, help="`straggler` takes a third as many")
    parser.add_argument("--step-s", type=float, default=0.5)
    parser.add_argument("--results", type=Path, default=DEFAULT_RESULTS)
    options = parser.parse_args()
    benchmarks[options.benchmark](options)


if __name__ == "__main__":
    main()
