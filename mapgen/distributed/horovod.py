"""All-reduce on Horovod, which is an optional install."""

import importlib.util
import math
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import Tensor

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.cluster import Nodes
from mapgen.distributed.groups import Group, GroupFactory
from mapgen.distributed.membership import RESUME, Membership
from mapgen.distributed.placement import Placement
from mapgen.distributed.rendezvous import LOOPBACK, RendezvousStore, serve_store
from mapgen.distributed.synchronous import AllReduce
from mapgen.errors import ClusterError, InputError

CYCLE_MS = 3


def require_horovod() -> None:
    if importlib.util.find_spec("horovod") is None:
        raise InputError(
            "The strategy horovod needs Horovod, which is not installed. "
            "Build it with `make horovod`, or use --strategy allreduce, which follows the same rule."
        )


def _addresses() -> dict[str, str]:
    """IPv4 addresses by network interface."""
    return {
        interface: entry.address
        for interface, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)
        if entry.family == socket.AF_INET
    }


@contextmanager
def local_rendezvous(workers: int) -> Iterator[list[dict[str, str]]]:
    """Each local worker's environment. horovodrun would listen on every interface, this on loopback."""
    require_horovod()
    from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts
    from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    slots = get_host_assignments(parse_hosts(f"localhost:{workers}"), workers)
    interfaces = [interface for interface, address in _addresses().items() if address == LOOPBACK]
    with RendezvousHTTPServer((LOOPBACK, 0), RendezvousHandler, False) as server:
        server.init(slots)
        threading.Thread(target=server.serve_forever, name="rendezvous", daemon=True).start()
        shared = create_run_env_vars(LOOPBACK, interfaces, str(server.server_address[1]))
        try:
            yield [shared | create_slot_env_vars(slot) for slot in slots]
        finally:
            server.shutdown()


class HorovodGroup(Group):
    def __init__(self, membership: Membership) -> None:
        self.rank, self.size, self._membership = membership.rank, membership.size, membership

    def all_reduce(self, tensor: Tensor) -> None:
        import horovod.torch as hvd

        sent = tensor if hvd.nccl_built() else tensor.cpu()
        try:
            handle = hvd.allreduce_async_(sent, op=hvd.Sum)
        except ValueError as error:  # how Horovod says that it has shut down
            raise RuntimeError(error) from error
        # Horovod's own wait spins, and holds the interpreter's lock, which would stop the heartbeat.
        self._membership.wait_for(lambda: hvd.poll(handle), max_poll_s=0.002)
        tensor.copy_(hvd.synchronize(handle))


class Horovod(AllReduce):
    name = "horovod"

    def _connect(self, factory: GroupFactory, team_nodes: Nodes) -> None:
        self._groups.append(HorovodGroup(self._membership))


def start_horovod(placement: Placement, settings: ClusterSettings) -> Horovod:
    """Horovod has no store, so worker 0 serves one and tells the others where."""
    require_horovod()
    os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(math.ceil(settings.peer_timeout_s)))
    os.environ.setdefault("HOROVOD_CYCLE_TIME", str(CYCLE_MS))
    import horovod.torch as hvd

    host = _addresses().get(os.environ.get("HOROVOD_GLOO_IFACE", ""), LOOPBACK)
    server = serve_store(host) if placement.rank == 0 else None
    try:
        hvd.init()
        address = torch.tensor([*socket.inet_aton(host), server.port if server else 0])
        *octets, port = hvd.broadcast(address, root_rank=0).tolist()
    except (RuntimeError, ValueError) as error:
        raise ClusterError(f"Horovod could not connect its workers ({error}). {RESUME}") from error
    return Horovod(
        placement, RendezvousStore(socket.inet_ntoa(bytes(octets)), port, settings, server=server), settings
    )
