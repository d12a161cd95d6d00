"""Joining the cluster that a launcher has started, and starting one on this machine."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import torch

from mapgen.config.cluster import ClusterSettings
from mapgen.config.training import StrategyName
from mapgen.distributed.asynchronous import AdPsgd, Hierarchical, RandomRing, Ring
from mapgen.distributed.cluster import ClusterStrategy
from mapgen.distributed.horovod import local_rendezvous, start_horovod
from mapgen.distributed.placement import read_placement
from mapgen.distributed.progress_relay import relay_progress
from mapgen.distributed.rendezvous import LOOPBACK, RendezvousStore, serve_store
from mapgen.distributed.strategy import Strategy
from mapgen.distributed.supervisor import supervise
from mapgen.distributed.synchronous import AllReduce, DelayByOne
from mapgen.errors import InputError
from mapgen.networks.device import use_device

DEFAULT_STRATEGY: StrategyName = "adpsgd"
TORCH_STRATEGIES: dict[str, type[ClusterStrategy]] = {
    kind.name: kind for kind in (AllReduce, AdPsgd, Ring, RandomRing, DelayByOne, Hierarchical)
}


def is_worker() -> bool:
    """Whether a launcher started this process, which must then start no workers of its own."""
    return read_placement() is not None


def join(name: StrategyName | None, settings: ClusterSettings, *, device: str | None = None) -> Strategy:
    """Wait for the other workers. The caller closes the strategy, also after a failure."""
    placement = read_placement()
    if placement is None or placement.world_size == 1:
        return Strategy()
    name = name or ("horovod" if placement.under_horovod else DEFAULT_STRATEGY)
    if placement.under_horovod != (name == "horovod"):
        launcher = "horovodrun" if name == "horovod" else "torchrun"
        raise InputError(
            f"The strategy {name} does not run under this launcher. Use {launcher} or --workers."
        )
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(threads_each(placement.local_size))
    use_device(device, index=placement.local_rank)
    if placement.under_horovod:
        return start_horovod(placement, settings)
    return TORCH_STRATEGIES[name](
        placement, RendezvousStore.from_environment(placement.rank, settings), settings
    )


def threads_each(workers: int) -> int:
    """A share of what one process would use: torch knows OMP_NUM_THREADS, and Dask a container's quota."""
    from dask.system import cpu_count

    return max(1, min(torch.get_num_threads(), int(cpu_count())) // workers)


def launch_local(workers: int, arguments: Sequence[str], *, strategy: StrategyName | None) -> None:
    """Run `python -m mapgen ARGUMENTS` on local workers. Raises unless worker 0 succeeds."""
    run_workers(workers, [sys.executable, "-m", "mapgen", *arguments], strategy=strategy)


def run_workers(workers: int, command: Sequence[str], *, strategy: StrategyName | None) -> None:
    """Unlike under torchrun, everything listens on loopback, and one worker's death need not end the rest."""
    threads = str(threads_each(workers))
    shared = {
        # When a peer dies, torch would print native stack traces ahead of our one sentence.
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        **os.environ,
        "NCCL_SOCKET_IFNAME": "lo",
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads),
    }
    shared.pop("GLOO_SOCKET_IFNAME", None)
    with ExitStack() as stack:
        store = None
        if strategy == "horovod":
            places = stack.enter_context(local_rendezvous(workers))
        else:
            server = serve_store(LOOPBACK)
            store = RendezvousStore(LOOPBACK, server.port, ClusterSettings(), server=server)
            stack.callback(store.close)
            places = [local_environment(rank, workers, store.port) for rank in range(workers)]
        relay_environment, forward_progress = stack.enter_context(relay_progress())
        places[0] |= relay_environment
        processes: list[subprocess.Popen[bytes]] = []
        for place in places:
            processes.append(stack.enter_context(subprocess.Popen(command, env=shared | place)))
            stack.callback(processes[-1].kill)
        supervise(processes, store, on_poll=forward_progress)


def local_environment(rank: int, workers: int, port: int) -> dict[str, str]:
    """What torchrun would set."""
    return {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(workers),
        "LOCAL_WORLD_SIZE": str(workers),
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
