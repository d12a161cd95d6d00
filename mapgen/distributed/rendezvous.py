"""The key-value store through which workers coordinate: torch's TCPStore, with timeouts that hold."""

import json
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import timedelta
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
import torch
from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.placement import read_number
from mapgen.errors import ClusterError, InputError

Result = TypeVar("Result")

LOOPBACK = "127.0.0.1"
# The store refuses values above 8 MiB, and copies each several times, which is cheaper for small ones.
CHUNK_FLOATS = 1 << 18
WAIT_SLICE_S = 0.25
USE_LIBUV = sys.platform != "win32"  # torch's Windows builds lack it


class Watchdog:
    """Makes calls in a thread of its own, because a call to a frozen host ignores torch's timeouts."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="watchdog", daemon=True).start()

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            try:
                future.set_result(function())
            except Exception as error:  # noqa: BLE001 (raised again in the caller's thread)
                future.set_exception(error)

    def call(
        self, function: Callable[[], Result], *, timeout_s: float, check: Callable[[], None] = lambda: None
    ) -> Result:
        """`check` may end the wait early by raising."""
        future: Future[Result] = Future()
        self._calls.put((function, future))
        # Count waits instead of reading the clock, so that suspending the whole job causes no timeout.
        for _ in range(int(timeout_s / WAIT_SLICE_S) + 1):
            if wait([future], WAIT_SLICE_S).done:
                return future.result()
            check()
        raise TimeoutError(f"no answer in {timeout_s:g} s")

    def close(self) -> None:
        self._calls.put(None)


def serve_store(host: str, port: int = 0) -> TCPStore:
    """A store that listens on one address. Left to itself, torch listens on all."""
    try:
        listener = socket.create_server((host, port), backlog=1024)
    except OSError as error:
        raise ClusterError(
            f"Cannot listen on port {port} for the other workers ({error.strerror}). Set another MASTER_PORT."
        ) from error
    return TCPStore(
        host or LOOPBACK,
        listener.getsockname()[1],
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=USE_LIBUV,
    )


class RendezvousStore:
    """Values are JSON or float32 vectors. Any thread may call, and every call ends in bounded time."""

    def __init__(
        self, host: str, port: int, settings: ClusterSettings, *, server: TCPStore | None = None
    ) -> None:
        self.host, self.port = host, port
        self._server = server  # the server runs only while a reference to it exists
        self._timeout_s = settings.peer_timeout_s
        self._watchdog = Watchdog()
        self._failure: str | None = None
        patience = timedelta(seconds=settings.start_timeout_s)
        try:
            client = self._watchdog.call(
                lambda: TCPStore(host, port, timeout=patience, use_libuv=USE_LIBUV),
                timeout_s=settings.start_timeout_s,
            )
        except (RuntimeError, TimeoutError) as error:
            raise ClusterError(
                f"Cannot reach the rendezvous store at {host}:{port}. "
                "Check the address, the firewall, and that the first node has started."
            ) from error
        # torchrun keeps its store when it restarts the workers.
        self.client: Store = PrefixStore(f"mapgen/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", client)

    @classmethod
    def from_environment(cls, rank: int, settings: ClusterSettings) -> "RendezvousStore":
        host, port = os.environ.get("MASTER_ADDR"), read_number("MASTER_PORT", 0)
        if not host or not 0 < port < 65536:
            raise InputError(
                "RANK and WORLD_SIZE are set, but MASTER_ADDR and MASTER_PORT name no address. "
                "Launch with torchrun, or unset them."
            )
        if rank != 0 or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            return cls(host, port, settings)
        # A host's own name often resolves to loopback there, so other nodes need every interface.
        return cls(
            host,
            port,
            settings,
            server=serve_store(LOOPBACK if host in (LOOPBACK, "localhost") else "", port),
        )

    def _call(self, function: Callable[[], Result]) -> Result:
        if self._failure is None:
            try:
                return self._watchdog.call(function, timeout_s=self._timeout_s)
            except (RuntimeError, TimeoutError):
                self._failure = (
                    f"The host of the rendezvous store, {self.host}:{self.port}, was lost. "
                    "Run the same command again to go on from the last checkpoint."
                )
        raise ClusterError(self._failure)

    def add(self, key: str, amount: int) -> int:
        return self._call(lambda: self.client.add(key, amount))

    def put(self, key: str, value: object) -> None:
        self._call(lambda: self.client.set(key, json.dumps(value)))

    def get(self, key: str) -> Any:
        """None if nobody has put the key."""
        return json.loads(self._read(key) or "null")

    def get_all(self, keys: list[str]) -> list[Any]:
        # One round trip is enough when all the keys exist.
        if self._call(lambda: self.client.check(keys)):
            return [json.loads(value) for value in self._call(lambda: self.client.multi_get(keys))]
        return [self.get(key) for key in keys]

    def append(self, key: str, value: object) -> None:
        self._call(lambda: self.client.append(key, json.dumps(value) + "\n"))  # type: ignore[attr-defined]

    def entries(self, key: str) -> list[Any]:
        return [json.loads(line) for line in self._read(key).splitlines()]

    def _read(self, key: str) -> bytes:
        return self._call(lambda: self.client.get(key) if self.client.check([key]) else b"")

    def put_vector(self, key: str, vector: torch.Tensor) -> None:
        for index, chunk in enumerate(vector.cpu().split(CHUNK_FLOATS)):
            self._call(partial(self.client.set, f"{key}/{index}", chunk.numpy().tobytes()))

    def get_vector(self, key: str, size: int) -> torch.Tensor:
        vector = torch.empty(size)
        for index, chunk in enumerate(vector.split(CHUNK_FLOATS)):
            chunk.numpy()[:] = np.frombuffer(
                self._call(partial(self.client.get, f"{key}/{index}")), np.float32
            )
        return vector

    def drop_vector(self, key: str, size: int) -> None:
        for index in range(-(-size // CHUNK_FLOATS)):
            self._call(partial(self.client.delete_key, f"{key}/{index}"))

    def close(self) -> None:
        # Writes are not acknowledged, and the answer to a read shows that they have arrived.
        with suppress(ClusterError):
            self._read("closing")
        self._watchdog.close()
        self._server = None
