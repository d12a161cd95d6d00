"""Process groups of torch.distributed that can be aborted, and all-reduce over them."""

import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.distributed_c10d import AllgatherOptions  # type: ignore[attr-defined]

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.membership import Membership
from mapgen.distributed.rendezvous import Watchdog
from mapgen.errors import ClusterError

UNUSED_TAG = 99


class Group:
    """Workers that sum tensors together. This base class is a group of one."""

    rank = 0
    size = 1

    def all_reduce(self, tensor: Tensor) -> None:
        """Replace a contiguous tensor by the sum over the members. Raises RuntimeError if one is lost."""

    def abort(self) -> None:
        """Make pending and later sums fail. Any thread may call."""


def abort_gloo(group: dist.ProcessGroupGloo) -> None:
    """Gloo has no abort, but a timeout closes a group's sockets and so wakes whoever waits on them."""
    for peer in set(range(group.size())) - {group.rank()}:
        with suppress(RuntimeError):
            group.recv([torch.empty(1)], peer, UNUSED_TAG).wait(timedelta(milliseconds=1))  # type: ignore[attr-defined]


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """On Linux, give threads that start in this block SCHED_BATCH, so that they preempt no other.

    Gloo's polling thread would otherwise preempt a sender, and then spin on that sender's lock.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # a sandbox may refuse
            if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


class GroupFactory:
    """Makes groups. Their members must ask for them in the same order."""

    def __init__(self, membership: Membership, settings: ClusterSettings, *, use_nccl: bool) -> None:
        self.membership, self.settings, self.use_nccl = membership, settings, use_nccl
        with _batch_scheduling():
            if interface := os.environ.get("GLOO_SOCKET_IFNAME"):
                self._device = dist.ProcessGroupGloo.create_device(interface=interface.split(",")[0])
            else:
                self._device = dist.ProcessGroupGloo.create_device(hostname=self._own_address())

    def _own_address(self) -> str:
        """The address that reaches the store. Gloo's default, the host's name, is often loopback."""
        store = self.membership.store
        routes = socket.getaddrinfo(store.host, store.port, type=socket.SOCK_DGRAM)
        family, kind, _, _, address = min(routes, key=lambda route: route[0] != socket.AF_INET)
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # sends nothing
            return str(probe.getsockname()[0])

    def store(self, name: str, ranks: Sequence[int]) -> Store:
        # A connection of its own, since a group that waits on the store would hold up the heartbeat.
        return PrefixStore(f"group/{name}/{ranks[0]}-{ranks[-1]}", self.membership.store.client.clone())

    def gloo(self, name: str, ranks: Sequence[int]) -> dist.ProcessGroupGloo:
        # No public call chooses the address of one group.
        options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        options._devices, options._threads = [self._device], 1
        options._timeout = timedelta(seconds=self.settings.start_timeout_s)
        watchdog = Watchdog()
        try:
            return watchdog.call(
                lambda: dist.ProcessGroupGloo(
                    self.store(name, ranks), ranks.index(self.membership.rank), len(ranks), options
                ),
                timeout_s=self.settings.start_timeout_s,
                check=self.membership.check,
            )
        except ClusterError:
            raise
        except (RuntimeError, TimeoutError) as error:
            raise ClusterError(
                f"Worker {self.membership.rank} cannot connect to the others of {list(ranks)}. Check the "
                "firewall, and set GLOO_SOCKET_IFNAME to the network interface that the nodes share."
            ) from error
        finally:
            watchdog.close()

    def group(self, name: str, nodes: Sequence[Sequence[int]]) -> Group:
        """All the workers of some nodes, this worker's among them."""
        ranks = sorted(rank for node in nodes for rank in node)
        if len(ranks) == 1:
            return Group()
        whole = TorchGroup(self, name, ranks)
        if (
            not self.settings.staged
            or len({len(node) for node in nodes}) > 1
            or len(nodes) in (1, len(ranks))
        ):
            return whole
        own = next(node for node in nodes if self.membership.rank in node)
        place = own.index(self.membership.rank)
        inside = TorchGroup(self, f"{name}/inside", own)
        return StagedGroup(whole, inside, TorchGroup(self, f"{name}/across", [node[place] for node in nodes]))


class TorchGroup(Group):
    """NCCL for tensors on a GPU where every worker has its own, and gloo for all else."""

    def __init__(self, factory: GroupFactory, name: str, ranks: Sequence[int]) -> None:
        self.rank, self.size = ranks.index(factory.membership.rank), len(ranks)
        # Heartbeats detect a lost worker. This timeout detects a broken route between two live ones.
        self._timeout = timedelta(seconds=factory.settings.step_timeout_s + factory.settings.peer_timeout_s)
        self._gloo = factory.gloo(name, ranks)
        self._nccl = None
        if factory.use_nccl:
            options = dist.ProcessGroupNCCL.Options()
            options._timeout = self._timeout
            self._nccl = dist.ProcessGroupNCCL(
                factory.store(f"{name}/nccl", ranks), self.rank, self.size, options
            )

    def _run(self, collective: str, options: Any, result: Tensor, *inputs: Tensor) -> None:
        options.timeout = self._timeout
        backend = self._nccl if self._nccl is not None and result.is_cuda else self._gloo
        tensors = [tensor if backend is self._nccl else tensor.cpu() for tensor in (result, *inputs)]
        getattr(backend, collective)(*(tensors if inputs else [tensors]), options).wait()
        if tensors[0] is not result:
            result.copy_(tensors[0])

    def all_reduce(self, tensor: Tensor) -> None:
        self._run("allreduce", dist.AllreduceOptions(), tensor)

    # A backend has these two under public names only from torch 2.14 on.
    def reduce_scatter(self, part: Tensor, whole: Tensor) -> None:
        self._run("_reduce_scatter_base", dist.ReduceScatterOptions(), part, whole)

    def all_gather(self, whole: Tensor, part: Tensor) -> None:
        self._run("_allgather_base", AllgatherOptions(), whole, part)

    def abort(self) -> None:
        abort_gloo(self._gloo)
        if self._nccl is not None:
            self._nccl.abort()


class StagedGroup(Group):
    """Hierarchical all-reduce: reduce-scatter in each node, all-reduce across nodes, then all-gather."""

    def __init__(self, whole: Group, inside: TorchGroup, across: Group) -> None:
        self.rank, self.size = whole.rank, whole.size
        self._whole, self._inside, self._across = whole, inside, across

    def all_reduce(self, tensor: Tensor) -> None:
        if tensor.numel() < self.size:  # too small to share out
            self._whole.all_reduce(tensor)
            return
        padded = torch.nn.functional.pad(tensor, (0, -tensor.numel() % self._inside.size))
        part = padded.new_empty(padded.numel() // self._inside.size)
        self._inside.reduce_scatter(part, padded)
        self._across.all_reduce(part)
        self._inside.all_gather(padded, part)
        tensor.copy_(padded[: tensor.numel()])

    def abort(self) -> None:
        for group in (self._whole, self._inside, self._across):
            group.abort()
