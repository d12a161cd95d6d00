"""Who is alive, by heartbeats that worker 0 judges, and meetings that wait only for the living."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.board import Board
from mapgen.distributed.placement import Placement
from mapgen.errors import ClusterError, InputError, MapgenError, StoppedError
from mapgen.store.history import WorkerRecord

RESUME = "Run the same command again to go on from the last checkpoint."
EVENTS = "events"
HAS_LEFT = "has left"
QUIET_AFTER_BEATS = 6
MAX_BEAT_S = 0.5
MAX_POLL_S = 0.05
RELAYED_ERRORS: list[type[MapgenError]] = [InputError, StoppedError, ClusterError]

log = logging.getLogger(__name__)


def announce(board: Board, kind: str, rank: int, detail: object = None) -> None:
    board.append(EVENTS, [kind, rank, detail])


def read_events(board: Board, kind: str) -> dict[int, Any]:
    return _of_kind(board.entries(EVENTS), kind)


def _of_kind(events: list[Any], wanted: str) -> dict[int, Any]:
    """The first event of each rank, in the order in which they happened."""
    found: dict[int, Any] = {}
    for kind, rank, detail in events:
        if kind == wanted:
            found.setdefault(rank, detail)
    return found


class Roster:
    """A worker that has been declared lost never comes back: if it wakes, it ends with a message."""

    def __init__(self, board: Board, placement: Placement, settings: ClusterSettings) -> None:
        self.board, self.rank, self.size = board, placement.rank, placement.world_size
        self.record = WorkerRecord(rank=self.rank, steps=0, waiting_s=0)
        # The workers without which this one cannot go on.
        self.needed = set(range(self.size))
        # Those that have missed a few beats. Nobody waits for them, but they may come back.
        self.quiet: frozenset[int] = frozenset()
        self.gone: dict[int, str] = {}
        self.stop_wanted = False
        # Called after each beat, in the thread that beats.
        self.watchers: list[Callable[[], None]] = []
        self._settings = settings
        self._beat_s = min(MAX_BEAT_S, settings.peer_timeout_s / 20)
        self._failure: MapgenError | None = None
        self._meetings = 0
        self._allowed_s = float("inf")
        self._is_waiting = False
        self._last_pulses: dict[int, int] = {}
        self._silent_beats = dict.fromkeys(range(1, self.size) if self.rank == 0 else [0], 0)
        self._reading = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)
        self._thread.start()

    def _keep_beating(self) -> None:
        beat = 0
        while not self._closed.wait(self._beat_s if beat else 0):
            beat += 1
            try:
                self.board.put(f"pulse/{self.rank}", [beat, self.record.model_dump()])
                self._judge_others()
                self._judge_self()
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
        return job_is_over and self._allowed_s < -self._settings.peer_timeout_s

    def _judge_others(self) -> None:
        """Time is counted in this worker's own beats, so that a job survives being suspended whole."""
        ranks = [rank for rank in self._silent_beats if rank not in self.gone]
        pulses = self.board.get_all([f"pulse/{rank}" for rank in ranks]) if ranks else []
        for rank, pulse in zip(ranks, pulses, strict=True):
            if pulse and pulse[0] != self._last_pulses.get(rank):
                self._last_pulses[rank], self._silent_beats[rank] = pulse[0], 0
                continue
            self._silent_beats[rank] += 1
            limit_s = self._settings.peer_timeout_s if pulse else self._settings.start_timeout_s
            if self._silent_beats[rank] * self._beat_s > limit_s:
                what = "was silent for" if pulse else "did not start within"
                announce(self.board, "gone", rank, f"{what} {limit_s:g} s")
        if self.rank == 0:
            self.board.put("quiet", [rank for rank in ranks if self._silent_beats[rank] > QUIET_AFTER_BEATS])
        self.quiet = frozenset(self.board.get("quiet") or ())

    def _judge_self(self) -> None:
        if not self._is_waiting:
            self._allowed_s -= self._beat_s
        if self._allowed_s < 0 and self.rank not in self.gone:
            reason = "hung for longer than cluster.step_timeout_s or cluster.work_timeout_s allows"
            announce(self.board, "gone", self.rank, reason)

    def allow(self, seconds: float = float("inf")) -> None:
        """This worker hangs if it works so long before the next call. Its heartbeat would not show that."""
        self._allowed_s = seconds

    def refresh(self) -> None:
        with self._reading:
            events = self.board.entries(EVENTS)
            self.gone = _of_kind(events, "gone")
            if _of_kind(events, "stop"):
                self.stop_wanted = True
            elif self.stop_wanted:
                announce(self.board, "stop", self.rank)
            for kind, message in _of_kind(events, "failed").values():
                self._failure = self._failure or RELAYED_ERRORS[kind](message)

    def problem(self) -> MapgenError | None:
        """Why this worker cannot go on, if it cannot."""
        if self._failure:
            return self._failure
        for rank, reason in self.gone.items():
            if rank == self.rank:
                return ClusterError(f"Worker {rank} {reason}, so the others gave it up.")
            if rank in self.needed:
                return ClusterError(f"Worker {rank} {reason}, and worker {self.rank} needs it. {RESUME}")
        return None

    def check(self) -> None:
        if problem := self.problem():
            raise problem

    def explain_broken_link(self) -> MapgenError:
        self.refresh()
        return self.problem() or ClusterError(
            f"Worker {self.rank} lost its connection to a worker that it needs. {RESUME}"
        )

    def fail(self, doing: str, error: BaseException) -> None:
        """End the job on every worker, with this error's message and exit code."""
        kinds = (index for index, kind in enumerate(RELAYED_ERRORS) if isinstance(error, kind))
        cause = str(error) if isinstance(error, MapgenError) else repr(error)
        with suppress(ClusterError):  # without the store the others end anyway
            announce(
                self.board, "failed", self.rank, [next(kinds, -1), f"Worker {self.rank}, {doing}: {cause}"]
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

    def wait_for(self, look: Callable[[], Any], *, max_poll_s: float = MAX_POLL_S) -> Any:
        """Poll until `look` gives something."""
        started = time.monotonic()
        while True:
            # In this order, a worker that answered and then left in good order is no problem.
            problem = self.problem()
            if found := look():
                return found
            if problem:
                raise problem
            time.sleep(min(max_poll_s, 0.001 + (time.monotonic() - started) / 10))

    def meet(self, purpose: str, note: object = None) -> dict[int, Any]:
        """Wait for the live workers. All get the same notes, by rank."""
        self._meetings += 1
        key = f"meeting/{self._meetings}"
        with self.waiting():
            self.board.append(key, [self.rank, purpose, note])
            if self.rank == 0:
                self.board.put(f"{key}/minutes", self.wait_for(lambda: self._everyone_at(key)))
            minutes = self.wait_for(lambda: self.board.get(f"{key}/minutes"))
        for rank, other_purpose, _ in minutes:
            if other_purpose != minutes[0][1]:
                raise ClusterError(
                    f"Worker 0 came to {minutes[0][1]}, but worker {rank} to {other_purpose}. "
                    "Give every worker the same command, the same release and one shared output folder."
                )
        notes = {rank: note for rank, _, note in minutes}
        if self.rank not in notes:
            raise self.explain_broken_link()
        return notes

    def _everyone_at(self, key: str) -> list[Any] | None:
        self.check()
        gone = self.gone
        present = {entry[0]: entry for entry in self.board.entries(key) if entry[0] not in gone}
        if len(present) + len(gone) < self.size or not self.needed <= present.keys():
            return None
        return [present[rank] for rank in sorted(present)]

    def last_record(self, rank: int) -> WorkerRecord:
        return WorkerRecord.model_validate(self.board.get(f"pulse/{rank}")[1])

    def leave(self, *, after_leader: bool) -> None:
        """Worker 0 leaves last, because the store may end with it."""
        self.allow()
        awaited = set(range(self.size)) if self.rank == 0 else {0} if after_leader else set()
        deadline = time.monotonic() + self._settings.peer_timeout_s
        with suppress(ClusterError):
            announce(self.board, "gone", self.rank, HAS_LEFT)
            self.refresh()
            while awaited - self.gone.keys() and time.monotonic() < deadline:
                time.sleep(MAX_POLL_S)
                self.refresh()
        self._closed.set()
        self._thread.join()
        self.board.close()
