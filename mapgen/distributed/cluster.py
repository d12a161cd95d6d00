"""What all strategies for several workers share: teams that lease steps, barriers, and the records."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.budget import StepBudget
from mapgen.distributed.groups import Group, GroupFactory
from mapgen.distributed.membership import Membership
from mapgen.distributed.placement import Placement
from mapgen.distributed.rendezvous import RendezvousStore
from mapgen.distributed.strategy import Item, Strategy
from mapgen.distributed.team import Team
from mapgen.distributed.weights import Weights
from mapgen.distributed.work_sharing import run_with_deadline, share_work
from mapgen.store.files import fingerprint
from mapgen.store.worker_record import WorkerRecord

Nodes = list[list[int]]

# The largest extra factor on the learning rate that has been measured. A larger one could make a single
# worker diverge before its weights are averaged.
MAX_AVERAGING_GAIN = 1.75

log = logging.getLogger(__name__)


class ClusterStrategy(Strategy):
    """The workers form teams. Subclasses say which, and what passes between steps."""

    def __init__(self, placement: Placement, store: RendezvousStore, settings: ClusterSettings) -> None:
        super().__init__()
        self.rank, self.world_size = placement.rank, placement.world_size
        self.local_rank = placement.local_rank
        self._settings, self._store = settings, store
        self._membership = Membership(store, placement, settings)
        self._records = {
            rank: WorkerRecord(rank=rank, steps=0, waiting_s=0) for rank in range(self.world_size)
        }
        self._groups: list[Group] = []
        self._keys = 0
        self._round = range(0)
        self._is_closed = False
        try:
            self._start(placement)
        except BaseException as error:
            self._membership.fail("starting", error)
            self.close()
            raise

    def _start(self, placement: Placement) -> None:
        per_node = self._settings.workers_per_node
        node = self.rank // per_node if per_node else self.rank - self.local_rank
        own_gpu = dist.is_nccl_available() and torch.cuda.device_count() >= placement.local_size
        purpose = f"the start of {self.name} with cluster settings {fingerprint(self._settings)}"
        payloads = self._membership.barrier(purpose, [node, own_gpu])
        nodes: dict[int, list[int]] = {}
        for rank, (node, _) in payloads.items():
            nodes.setdefault(node, []).append(rank)
        self._teams = self._form_teams(list(nodes.values()))
        members = next(team for team in self._teams if self.rank in team)
        factory = GroupFactory(
            self._membership, self._settings, use_nccl=all(payload[1] for payload in payloads.values())
        )
        self._connect(factory, [node for node in nodes.values() if set(node) <= set(members)] or [members])
        self._team = Team(self._groups[0], self._membership)
        self._membership.watchers.append(self._abort_on_fatal_error)
        self._membership.barrier("the end of the start")
        self._membership.required = {0, *members}
        self._membership.record.waiting_s = 0

    def _form_teams(self, nodes: Nodes) -> Nodes:
        return [list(range(self.world_size))]

    def _connect(self, factory: GroupFactory, team_nodes: Nodes) -> None:
        """The first of the groups is the team's."""
        self._groups.append(factory.group("team", team_nodes))

    def _abort_on_fatal_error(self) -> None:
        if self._membership.fatal_error():
            self._abort()

    def _abort(self) -> None:
        for group in self._groups:
            group.abort()

    def _new_key(self) -> str:
        """A key prefix that all workers agree on, and that is never used twice."""
        self._keys += 1
        return f"task/{self._keys}"

    @property
    def learning_rate_scale(self) -> float:
        """The square root of the number of workers, and more where weights are averaged.

        The optimiser rescales an averaged gradient to a full step. Averaging the weights after separate
        steps gives a shorter step, which the gain makes up for.
        """
        averaging_gain = min(math.sqrt(self._steps_in_mean), MAX_AVERAGING_GAIN)
        return self._settings.learning_rate_scale or math.sqrt(self.world_size) * averaging_gain

    @property
    def _steps_in_mean(self) -> int:
        return len(self._teams)

    def begin(self, phase: str, networks: Sequence[nn.Module], *, steps: int, done: int = 0) -> None:
        self._phase, self._key, self._weights = phase, self._new_key(), Weights(networks)
        state, start = self._weights.state, f"{self._key}/start"
        if self.is_leader:
            self._store.put_vector(start, state.read())
        done = self._membership.barrier(f"{phase} ({steps} steps, {state.size} weights)", done)[0]
        super().begin(phase, networks, steps=steps, done=done)
        if not self.is_leader:
            state.write(self._store.get_vector(start, state.size))
        self._done_before, self._is_stepping = done, True
        self._budget = StepBudget(
            self._store,
            f"{self._key}/leased",
            range(done, steps),
            team_size=self._team.size,
            world_size=self.world_size,
            lease_steps=self._settings.lease_steps,
        )
        self._team.begin()
        self._open_phase()
        self._membership.barrier(f"the first step of {phase}")
        if self.is_leader:
            self._store.drop_vector(start, state.size)

    def _open_phase(self) -> None:
        """Called when this worker has the first weights, and before any worker steps."""

    def claim_step(self) -> int | None:
        self._membership.check()
        self._membership.set_deadline(self._settings.step_timeout_s)
        if self._is_stepping:
            steps = range(0)
            if self._team.is_root and not self._membership.stop_wanted:
                # Worker 0 never retires, so that the budget is spent whoever is lost.
                steps = self._budget.next_round(may_retire=not self.is_leader)
            self._round = self._team.next_round(steps)
            self._is_stepping = bool(self._round)
        return self._round[self._team.rank] if self._is_stepping else None

    def scheduled_step(self, step: int) -> int:
        return self._round.start

    def reduce_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        self._team.average_gradients(parameters)

    def after_step(self) -> None:
        self.steps_done = self._round.stop
        self._membership.record.steps += 1

    def _close_phase(self) -> None:
        """Finish what is under way, so that the weights hold every completed exchange."""

    def _average(self, state: Tensor) -> Tensor:
        return self._team.average(state, only_working=True)

    def consensus(self) -> None:
        self._close_phase()
        own = self._weights.state.read()
        agreed = self._average(own)
        self._weights.state.write(agreed)
        membership = self._membership
        membership.record.distance = self._weights.distance(own, agreed)
        payload = {
            "record": membership.record.model_dump(),
            "stop": membership.stop_wanted,
            "unused": self._budget.unused,
            # Averaging has waited for every live worker, so nobody leases any more.
            "leased": self._budget.leased(),
        }
        payloads = membership.barrier(f"the end of {self._phase}", payload)
        membership.set_deadline()
        unused = sum(payload["unused"] for payload in payloads.values())
        self.steps_done = self._done_before + payloads[0]["leased"] - unused
        # Set here alone, so that a signal that comes a moment later cannot make the workers disagree.
        self.stop_requested = any(payload["stop"] for payload in payloads.values())
        membership.stop_wanted |= self.stop_requested
        for rank, record in self._records.items():
            if rank in payloads:
                self._records[rank] = WorkerRecord.model_validate(payloads[rank]["record"])
            elif not record.lost:
                self._records[rank] = membership.last_record(rank).model_copy(update={"lost": True})
                if self.is_leader:
                    log.warning("Worker %d %s. Training goes on without it.", rank, membership.gone[rank])

    def request_stop(self) -> None:
        self._membership.stop_wanted = True

    def share(self, name: str, items: Sequence[Item], work: Callable[[Item], None]) -> None:
        """Raises StoppedError on every worker if a stop leaves items undone."""
        timeout_s = self._settings.work_timeout_s
        share_work(
            self._membership,
            self._new_key(),
            name,
            len(items),
            lambda index: work(items[index]),
            timeout_s=timeout_s,
        )

    def once(self, name: str, work: Callable[[], None]) -> None:
        """Worker 0 does the work. The job ends if that worker is lost, so it is never done twice."""
        if self.is_leader:
            run_with_deadline(self._membership, name, work, timeout_s=self._settings.work_timeout_s)
        self._membership.barrier(f"the end of {name}")

    def workers(self) -> list[WorkerRecord]:
        own = self._membership.record.model_copy()
        return [own if rank == self.rank else record for rank, record in self._records.items()]

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        # Launchers end the rest when one worker exits with a failure, so after a stop all wait for
        # worker 0 to write its checkpoint.
        self._membership.leave(after_leader=self._membership.stop_wanted)
        self._abort()
