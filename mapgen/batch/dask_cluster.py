"""Reaching a Dask cluster, and feeding it a bounded stream of tasks."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import dask
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.client import ClosedClientError

from mapgen.errors import ClusterError, InputError
from mapgen.progress import current_monitor, raise_if_cancelled

Item = TypeVar("Item")

CONNECT_TIMEOUT_S = 20.0
PROBE_TIMEOUT_S = 5.0
# Long enough for a batch queue or an autoscaler to bring workers.
NO_WORKERS_TIMEOUT_S = 900.0
_TASKS_PER_THREAD = 4
_CHECK_EVERY_S = 5.0
_FETCH_TIMEOUT_S = 60.0
_LOOPBACK = "127.0.0.1"
_LOCAL_CONFIG: dict[str, object] = {
    # Dask has glibc hand memory back at once, and the network then spends its time on page faults.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Dask's servers answer HTTP even without a dashboard. Without routes, they answer 404.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # The scheduler runs in this process, where these checks would take 2% of a core even while it is idle.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.active-memory-manager.start": False,
    # By default a dead worker is given up unless it is back in 15 s, which a busy machine does not manage.
    "distributed.deploy.lost-worker-timeout": NO_WORKERS_TIMEOUT_S,
}
# Dask's advice, to have the workers load the data, does not fit: they have no access to it.
_SEND_LARGE_TASKS = {"distributed.admin.large-graph-warning-threshold": "1TB"}

log = logging.getLogger(__name__)


@contextmanager
def local_cluster(workers: int, *, threads_each: int = 1) -> Iterator[Client]:
    """Worker processes on this machine. They listen on loopback only, for Dask runs whatever it is sent."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_CONFIG))
        stack.enter_context(_restoring_environment())
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads_each,
            host=_LOOPBACK,
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
            worker_dashboard_address=None,
            # Workers hold no data that could be spilled, and a paused one would never go on.
            memory_limit=0,
            silence_logs=logging.ERROR,
            local_directory=stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)),
        )
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))


@contextmanager
def _restoring_environment() -> Iterator[None]:
    """Dask sets its workers' variables, such as OMP_NUM_THREADS, in this process, and leaves them set."""
    names = {*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED", "__DASK_PARENT_PID"}
    earlier = {name: os.environ[name] for name in names & os.environ.keys()}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(earlier)


@contextmanager
def remote_cluster(address: str, *, timeout_s: float | None = None) -> Iterator[Client]:
    try:
        client = Client(address, timeout=timeout_s or CONNECT_TIMEOUT_S, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address} is not a scheduler's address. Give one like tcp://host:8786.") from error
    except (OSError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot reach the Dask scheduler at {address} ({error}). Check the address, and start it."
        ) from error
    with client:
        yield client


def check_scheduler(address: str) -> None:
    """Fail before long work starts if no scheduler answers."""
    with remote_cluster(address, timeout_s=PROBE_TIMEOUT_S):
        pass


def ask_workers(client: Client, task: Callable[[], Any]) -> list[Any]:
    """Run a task on each worker that is there now, or on the first to join. Gives its results or errors."""
    capacity = _Capacity(client)
    try:
        futures = [
            client.submit(task, workers=[address], allow_other_workers=True, pure=False)
            for address in client.nthreads()
        ] or [client.submit(task, pure=False)]
    except (ClosedClientError, OSError) as error:
        raise _lost() from error
    return [_outcome(future, capacity) for future in futures]


def stream(
    client: Client,
    task: Callable[[Item], Any],
    items: Iterable[Item],
    *,
    per_thread: int = _TASKS_PER_THREAD,
    at_most: int = sys.maxsize,
) -> Iterator[tuple[Item, Any]]:
    """Yield each item with its result or its error, as they finish. Only a few are ever in flight."""
    suspects = []
    for item, outcome in _stream(client, task, items, per_thread, at_most):
        if isinstance(outcome, KilledWorker):
            suspects.append(item)
        else:
            yield item, outcome
    # Dask fails every task that was queued on a worker that died. Retried alone, only the cause fails again.
    for item in suspects:
        yield from _stream(client, task, [item], 1, 1)


def _stream(
    client: Client, task: Callable[[Item], Any], items: Iterable[Item], per_thread: int, at_most: int
) -> Iterator[tuple[Item, Any]]:
    pending, done = iter(items), SimpleQueue[Future[Any]]()
    in_flight: dict[Future[Any], Item] = {}
    capacity = _Capacity(client)
    while True:
        room = min(max(1, capacity.threads()) * per_thread, at_most) - len(in_flight)
        if batch := list(islice(pending, max(room, 0))):
            try:
                with dask.config.set(_SEND_LARGE_TASKS):
                    futures = client.map(task, batch, pure=False)
            except ClosedClientError as error:
                raise _lost() from error
            for future, item in zip(futures, batch, strict=True):
                in_flight[future] = item
                future.add_done_callback(done.put)
        if not in_flight:
            return
        try:
            finished = [done.get(timeout=_CHECK_EVERY_S)]
        except Empty:
            raise_if_cancelled(current_monitor())
            continue
        finished += [done.get() for _ in range(done.qsize())]
        for future, outcome in zip(finished, _outcomes(client, finished, capacity), strict=True):
            yield in_flight.pop(future), outcome


def _outcomes(client: Client, futures: list[Future[Any]], capacity: "_Capacity") -> list[Any]:
    if all(future.status == "finished" for future in futures):
        gather = partial(client.gather, futures, asynchronous=True)
        try:
            return list(client.sync(gather, callback_timeout=_FETCH_TIMEOUT_S))
        except Exception:  # a worker died with a result, whose task then waits or fails
            log.debug("Fetching results one by one", exc_info=True)
    return [_outcome(future, capacity) for future in futures]


def _outcome(future: Future[Any], capacity: "_Capacity") -> Any:
    while True:
        try:
            return future.result(timeout=_FETCH_TIMEOUT_S)
        except Exception as error:
            if future.status == "error":
                return error
            if not isinstance(error, TimeoutError):
                raise _lost() from error
        capacity.threads()  # raises if the cluster has had no workers for too long


def _lost() -> ClusterError:
    return ClusterError(
        "The Dask scheduler was lost. Finished work is kept: start it and run the same command again."
    )


class _Capacity:
    """Follows a cluster that grows and shrinks, and gives up on one that stays empty."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads = 0
        self._checked_at = self._had_workers_at = time.monotonic()
        self._check()

    def threads(self) -> int:
        if time.monotonic() - self._checked_at >= _CHECK_EVERY_S:
            self._check()
        return self._threads

    def _check(self) -> None:
        if self._client.status != "running":
            raise _lost()
        try:
            threads = sum(self._client.nthreads().values())
        except OSError as error:
            raise _lost() from error
        if not threads and self._had_workers_at == self._checked_at:
            log.warning("The Dask cluster has no workers. Waiting for some to join.")
        self._threads, self._checked_at = threads, time.monotonic()
        if threads:
            self._had_workers_at = self._checked_at
        elif self._checked_at - self._had_workers_at > NO_WORKERS_TIMEOUT_S:
            raise ClusterError(
                f"The Dask cluster has had no workers for {NO_WORKERS_TIMEOUT_S:.0f} s. "
                "Finished work is kept: start workers and run the same command again."
            )
