"""Failure detection by heartbeats, which worker 0 checks, and barriers that skip lost workers."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.placement import Placement
from mapgen.distributed.rendezvous import RendezvousStore
from mapgen.errors import ClusterError, InputError, MapgenError, StoppedError
from mapgen.store.worker_record import WorkerRecord

RESUME = "Run the same command again to go on from the last checkpoint."
EVENTS = "events"
HAS_LEFT = "has left"
SUSPECT_AFTER_BEATS = 6
MAX_BEAT_S = 0.5
MAX_POLL_S = 0.05
RELAYED_ERRORS: list[type[MapgenError]] = [InputError, StoppedError, ClusterError]

log = logging.getLogger(__name__)


def publish_event(store: RendezvousStore, kind: str, rank: int, detail: object = None) -> None:
    store.append(EVENTS, [kind, rank, detail])


def read_events(store: RendezvousStore, kind: str) -> dict[int, Any]:
    return _of_kind(store.entries(EVENTS), kind)


def _of_kind(events: list[Any], wanted: str) -> dict[int, Any]:
    """The first event of each rank, in the order in which they happened."""
    found: dict[int, Any] = {}
    for kind, rank, detail in events:
        if kind == wanted:
            found.setdefault(rank, detail)
    return found


class Membership:
    """A worker that has been declared lost never comes back: if it wakes, it ends with a message."""

    def __init__(self, store: RendezvousStore, placement: Placement, settings: ClusterSettings) -> None:
        self.store, self.rank, self.size = store, placement.rank, placement.world_size
        self.record = WorkerRecord(rank=self.rank, steps=0, waiting_s=0)
        # The workers without which this one cannot go on.
        self.required = set(range(self.size))
        # Workers that have missed a few heartbeats. Exchanges skip them, but they may come back.
        self.suspected: frozenset[int] = frozenset()
        # Why each worker that has left, or was declared lost, is gone.
        self.gone: dict[int, str] = {}
        self.stop_wanted = False
        # Called after each heartbeat, in the heartbeat thread.
        self.watchers: list[Callable[[], None]] = []
        self._settings = settings
        self._beat_s = min(MAX_BEAT_S, settings.peer_timeout_s / 20)
        self._failure: MapgenError | None = None
        self._barriers = 0
        self._until_deadline_s = float("inf")
        self._is_waiting = False
        self._last_heartbeats: dict[int, int] = {}
        self._silent_beats = dict.fromkeys(range(1, self.size) if self.rank == 0 else [0], 0)
        self._reading = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_heartbeat, name="heartbeat", daemon=True)
        self._thread.start()

    def _run_heartbeat(self) -> None:
        beat = 0
        while not self._closed.wait(self._beat_s if beat else 0):
            beat += 1
            try:
                self.store.put(f"heartbeat/{self.rank}", [beat, self.record.model_dump()])
                self._check_peers()
                self._check_own_deadline()
                self.refresh()
            except ClusterError as error:
                self._failure = self._failure or error
            for watcher in self.watchers:
                watcher()
            if self._is_abandoned():
                log.error("Worker %d hangs, and the job has ended without it. %s", self.rank, RESUME)
                os._exit(1)  # the main thread is stuck, so nothing gentler can end the process

    def _is_abandoned(self) -> bool:
        job_is_over = self._failure is not None or 0 in self.gone
        return job_is_over and self._until_deadline_s < -self._settings.peer_timeout_s

    def _check_peers(self) -> None:
        """Time is counted in this worker's own beats, so that a job survives being suspended whole."""
        ranks = [rank for rank in self._silent_beats if rank not in self.gone]
        heartbeats = self.store.get_all([f"heartbeat/{rank}" for rank in ranks]) if ranks else []
        for rank, heartbeat in zip(ranks, heartbeats, strict=True):
            if heartbeat and heartbeat[0] != self._last_heartbeats.get(rank):
                self._last_heartbeats[rank], self._silent_beats[rank] = heartbeat[0], 0
                continue
            self._silent_beats[rank] += 1
            limit_s = self._settings.peer_timeout_s if heartbeat else self._settings.start_timeout_s
            if self._silent_beats[rank] * self._beat_s > limit_s:
                what = "was silent for" if heartbeat else "did not start within"
                publish_event(self.store, "gone", rank, f"{what} {limit_s:g} s")
        if self.rank == 0:
            self.store.put(
                "suspected", [rank for rank in ranks if self._silent_beats[rank] > SUSPECT_AFTER_BEATS]
            )
        self.suspected = frozenset(self.store.get("suspected") or ())

    def _check_own_deadline(self) -> None:
        if not self._is_waiting:
            self._until_deadline_s -= self._beat_s
        if self._until_deadline_s < 0 and self.rank not in self.gone:
            reason = "hung for longer than cluster.step_timeout_s or cluster.work_timeout_s allows"
            publish_event(self.store, "gone", self.rank, reason)

    def set_deadline(self, seconds: float = float("inf")) -> None:
        """Count this worker as hung unless it calls again in time. A hung worker still sends heartbeats."""
        self._until_deadline_s = seconds

    def refresh(self) -> None:
        with self._reading:
            events = self.store.entries(EVENTS)
            self.gone = _of_kind(events, "gone")
            if _of_kind(events, "stop"):
                self.stop_wanted = True
            elif self.stop_wanted:
                publish_event(self.store, "stop", self.rank)
            for kind, message in _of_kind(events, "failed").values():
                self._failure = self._failure or RELAYED_ERRORS[kind](message)

    def fatal_error(self) -> MapgenError | None:
        """Why this worker cannot go on, if it cannot."""
        if self._failure:
            return self._failure
        for rank, reason in self.gone.items():
            if rank == self.rank:
                return ClusterError(f"Worker {rank} {reason}, so the others gave it up.")
            if rank in self.required:
                return ClusterError(f"Worker {rank} {reason}, and worker {self.rank} needs it. {RESUME}")
        return None

    def check(self) -> None:
        if error := self.fatal_error():
            raise error

    def explain_broken_link(self) -> MapgenError:
        self.refresh()
        return self.fatal_error() or ClusterError(
            f"Worker {self.rank} lost its connection to a worker that it needs. {RESUME}"
        )

    def fail(self, doing: str, error: BaseException) -> None:
        """End the job on every worker, with this error's message and exit code."""
        kinds = (index for index, kind in enumerate(RELAYED_ERRORS) if isinstance(error, kind))
        cause = str(error) if isinstance(error, MapgenError) else repr(error)
        with suppress(ClusterError):  # without the store the others end anyway
            publish_event(
                self.store, "failed", self.rank, [next(kinds, -1), f"Worker {self.rank}, {doing}: {cause}"]
            )

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the block as time spent waiting for others."""
        started, self._is_waiting = time.monotonic(), True
        try:
            yield
        finally:
            self._is_waiting = False
            self.record.waiting_s += time.monotonic() - started

    def wait_for(self, poll: Callable[[], Any], *, max_poll_s: float = MAX_POLL_S) -> Any:
        """Poll until `poll` gives something."""
        started = time.monotonic()
        while True:
            # Read the error first: a worker that answered and then left normally must not cause one.
            error = self.fatal_error()
            if found := poll():
                return found
            if error:
                raise error
            time.sleep(min(max_poll_s, 0.001 + (time.monotonic() - started) / 10))

    def barrier(self, purpose: str, payload: object = None) -> dict[int, Any]:
        """Wait for the live workers, and gather their payloads. All get the same ones, by rank."""
        self._barriers += 1
        key = f"barrier/{self._barriers}"
        with self.waiting():
            self.store.append(key, [self.rank, purpose, payload])
            if self.rank == 0:
                self.store.put(f"{key}/arrivals", self.wait_for(lambda: self._all_arrivals(key)))
            arrivals = self.wait_for(lambda: self.store.get(f"{key}/arrivals"))
        for rank, other_purpose, _ in arrivals:
            if other_purpose != arrivals[0][1]:
                raise ClusterError(
                    f"Worker 0 came to {arrivals[0][1]}, but worker {rank} to {other_purpose}. "
                    "Give every worker the same command, the same release and one shared output folder."
                )
        payloads = {rank: payload for rank, _, payload in arrivals}
        if self.rank not in payloads:
            raise self.explain_broken_link()
        return payloads

    def _all_arrivals(self, key: str) -> list[Any] | None:
        self.check()
        gone = self.gone
        present = {entry[0]: entry for entry in self.store.entries(key) if entry[0] not in gone}
        if len(present) + len(gone) < self.size or not self.required <= present.keys():
            return None
        return [present[rank] for rank in sorted(present)]

    def last_record(self, rank: int) -> WorkerRecord:
        return WorkerRecord.model_validate(self.store.get(f"heartbeat/{rank}")[1])

    def leave(self, *, after_leader: bool) -> None:
        """Worker 0 leaves last, because the store may end with it."""
        self.set_deadline()
        awaited = set(range(self.size)) if self.rank == 0 else {0} if after_leader else set()
        deadline = time.monotonic() + self._settings.peer_timeout_s
        with suppress(ClusterError):
            publish_event(self.store, "gone", self.rank, HAS_LEFT)
            self.refresh()
            while awaited - self.gone.keys() and time.monotonic() < deadline:
                time.sleep(MAX_POLL_S)
                self.refresh()
        self._closed.set()
        self._thread.join()
        self.store.close()
