"""Several nodes on one Linux machine: network namespaces joined by a bridge, with no way out. Needs root."""

import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import psutil

SUBNET = "10.77.0"
STORE_PORT = 29500


def _ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


@contextmanager
def namespace() -> Iterator[str]:
    """One with loopback only. Whatever still runs in it at the end is killed."""
    name = f"mapgen-{uuid.uuid4().hex[:8]}"
    _ip(f"netns add {name}")
    try:
        _ip(f"-n {name} link set lo up")
        yield name
    finally:
        signal_node(name, signal.SIGKILL)
        _ip(f"netns delete {name}")


@contextmanager
def network(count: int) -> Iterator[list[str]]:
    with ExitStack() as stack:
        switch, *nodes = (stack.enter_context(namespace()) for _ in range(count + 1))
        _ip(f"-n {switch} link add switch up type bridge")
        for index, node in enumerate(nodes):
            _ip(f"-n {switch} link add port{index} type veth peer name eth0 netns {node}")
            _ip(f"-n {switch} link set port{index} master switch up")
            _ip(f"-n {node} address add {SUBNET}.{index + 1}/24 dev eth0")
            _ip(f"-n {node} link set eth0 up")
        yield nodes


def inside(node: str, command: Sequence[str]) -> list[str]:
    return ["ip", "netns", "exec", node, *command]


def torchrun(nodes: Sequence[str], index: int, arguments: Sequence[str], *, per_node: int = 1) -> list[str]:
    """The command of one node. The first hosts the store."""
    launcher = (
        f"-m torch.distributed.run --nnodes {len(nodes)} --node-rank {index} --nproc-per-node {per_node} "
        f"--master-addr {SUBNET}.1 --master-port {STORE_PORT}"
    )
    return inside(nodes[index], [sys.executable, *launcher.split(), *arguments])


def signal_node(node: str, number: int) -> None:
    """Signal every process of a node, as a crash or a freeze of the whole machine would."""
    listed = subprocess.run(["ip", "netns", "pids", node], capture_output=True, check=True).stdout
    for pid in listed.split():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(int(pid)).send_signal(number)
