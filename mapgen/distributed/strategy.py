"""What the training loop asks of a strategy. This base class is the answer for one worker."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from torch import nn

from mapgen.store.worker_record import WorkerRecord

Item = TypeVar("Item")


class Strategy:
    """All workers make the same calls to `begin`, `consensus`, `share` and `once`, in the same order."""

    name = "single"
    rank = 0
    local_rank = 0
    world_size = 1

    def __init__(self) -> None:
        self.steps_done = 0
        self.stop_requested = False
        self._steps = 0
        self._own_steps = 0

    @property
    def is_leader(self) -> bool:
        """Whether this worker writes checkpoints. One live worker does."""
        return self.rank == 0

    @property
    def learning_rate_scale(self) -> float:
        return 1.0

    def begin(self, phase: str, networks: Sequence[nn.Module], *, steps: int, done: int = 0) -> None:
        """Start a budget of steps, of which a checkpoint may have spent some. Workers start equal."""
        self._steps, self.steps_done = steps, done

    def claim_step(self) -> int | None:
        """The number of the next step among all workers, or None when the phase is over or stopped."""
        return None if self.stop_requested or self.steps_done >= self._steps else self.steps_done

    def scheduled_step(self, step: int) -> int:
        """The step that sets the learning rate. Workers that share a gradient need the same to stay equal."""
        return step

    def reduce_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Called between backward and each optimiser's step, so perhaps several times in one step."""

    def after_step(self) -> None:
        self.steps_done += 1
        self._own_steps += 1

    def consensus(self) -> None:
        """End the phase. Live workers then agree on the weights, `steps_done` and `stop_requested`."""

    def request_stop(self) -> None:
        """End the phase early on every worker. Safe in a signal handler."""
        self.stop_requested = True

    def share(self, name: str, items: Sequence[Item], work: Callable[[Item], None]) -> None:
        """Return once some worker has finished each item. `work` writes files, and may be run twice."""
        for item in items:
            work(item)

    def once(self, name: str, work: Callable[[], None]) -> None:
        self.share(name, [None], lambda _: work())

    def workers(self) -> list[WorkerRecord]:
        """Totals over the phases so far. Needs no other worker to answer."""
        return [WorkerRecord(rank=0, steps=self._own_steps, waiting_s=0)]

    def close(self) -> None:
        """Leave the cluster."""
