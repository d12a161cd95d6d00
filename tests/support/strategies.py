"""The strategies by family, and checks on what their workers return."""

from typing import get_args

from mapgen.config.training import StrategyName

ALL = get_args(StrategyName)
GOSSIP = ("adpsgd", "ring", "random-ring")
SYNCHRONOUS = ("allreduce", "horovod", "delay-by-one")
FOR_EVER = 10**6


def layout(name):
    return {"workers_per_node": 2} if name == "hierarchical" else {}


def numbers(results):
    return sorted(number for result in results for number in result["numbers"])


def same(values):
    first, *others = values
    assert all(other == first for other in others)
    return first
