"""Watching local workers until the job has ended."""

import sys
import time
from collections.abc import Callable, Sequence
from subprocess import Popen

from mapgen.distributed.membership import HAS_LEFT, RESUME, publish_event, read_events
from mapgen.distributed.rendezvous import RendezvousStore
from mapgen.errors import ClusterError, InputError, StoppedError
from mapgen.progress import current_monitor, on_cancel

POLL_S = 0.1
# For workers to end by themselves once the job is over.
GRACE_S = 30.0


def supervise(
    processes: Sequence[Popen[bytes]], store: RendezvousStore | None, *, on_poll: Callable[[], None]
) -> None:
    """Return if worker 0, which writes the outputs, succeeds. The caller kills whatever is left."""
    try:
        with on_cancel(lambda: _ask_to_stop(processes, store)):
            ended = _wait(processes, store, on_poll)
    except KeyboardInterrupt:  # in a program that calls the library: let the workers write their checkpoint
        _ask_to_stop(processes, store)
        _wait(processes, store, on_poll)
        raise
    if ended.get(0) == 0:
        return
    if current_monitor().cancelled:
        raise StoppedError(f"The workers were stopped. {RESUME}")
    if InputError.exit_code in ended.values():
        raise InputError("The workers cannot use their input, for the reason above.")
    outcome = _describe(ended[0]) if 0 in ended else "stopped answering"
    raise ClusterError(f"Worker 0 {outcome}, so training did not finish. {RESUME}")


def _wait(
    processes: Sequence[Popen[bytes]], store: RendezvousStore | None, on_poll: Callable[[], None]
) -> dict[int, int]:
    """The exit codes, by rank, once the job is over."""
    ended: dict[int, int] = {}
    lost: set[int] = set()
    deadline = float("inf")
    while set(range(len(processes))) - ended.keys() - lost and time.monotonic() < deadline:
        time.sleep(POLL_S)
        for rank, process in enumerate(processes):
            if rank not in ended and (code := process.poll()) is not None:
                ended[rank] = code
                if store:  # so that the others need not wait for its heartbeat to time out
                    publish_event(store, "gone", rank, _describe(code))
        if store:
            lost = {rank for rank, why in read_events(store, "gone").items() if why != HAS_LEFT}
        # Horovod, which has no store here, needs every worker.
        if 0 in ended or 0 in lost or (store is None and any(ended.values())):
            deadline = min(deadline, time.monotonic() + GRACE_S)
        on_poll()
    return ended


def _ask_to_stop(processes: Sequence[Popen[bytes]], store: RendezvousStore | None) -> None:
    if sys.platform != "win32":
        for process in processes:
            process.terminate()
    elif store:  # Windows has no SIGTERM, and terminate() would kill at once
        publish_event(store, "stop", 0)


def _describe(exit_code: int) -> str:
    return f"was killed by signal {-exit_code}" if exit_code < 0 else f"ended with exit code {exit_code}"
