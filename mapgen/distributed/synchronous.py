"""The strategies in which all workers step together, and which need every one of them."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor, nn

from mapgen.distributed.cluster import ClusterStrategy, Nodes
from mapgen.distributed.groups import GroupFactory


class AllReduce(ClusterStrategy):
    """One team of all workers."""

    name = "allreduce"


class DelayByOne(ClusterStrategy):
    """Each worker's next weights are the mean of all workers' weights, plus its own step from its own."""

    name = "delay-by-one"

    def _connect(self, factory: GroupFactory, team_nodes: Nodes) -> None:
        super()._connect(factory, team_nodes)
        # A group of its own, because its sums overlap with the team's.
        self._background_group = factory.group("weights", team_nodes)
        self._groups.append(self._background_group)
        self._background = ThreadPoolExecutor(1, "average")
        self._correction: Future[Tensor] | None = None

    @property
    def _steps_in_mean(self) -> int:
        return self.world_size

    def reduce_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Gradients stay local."""

    def after_step(self) -> None:
        super().after_step()
        self._close_phase()
        if not self._team.is_short:
            snapshot = self._weights.parameters.read()
            # MPS aborts when a second thread uses it.
            snapshot = snapshot.cpu() if snapshot.is_mps else snapshot
            self._correction = self._background.submit(self._correction_to_mean, snapshot)

    def _correction_to_mean(self, snapshot: Tensor) -> Tensor:
        # On the default stream, the next step's kernels would queue behind the sum.
        stream = torch.cuda.Stream(snapshot.device) if snapshot.is_cuda else None
        if stream:
            stream.wait_stream(torch.cuda.default_stream(snapshot.device))
        with torch.cuda.stream(stream):
            total = snapshot.clone()
            self._background_group.all_reduce(total)
            snapshot.neg_().add_(total, alpha=1 / self.world_size)
        if stream:
            stream.synchronize()
        return snapshot

    def _close_phase(self) -> None:
        if self._correction is None:
            return
        with self._membership.waiting():
            try:
                correction = self._correction.result()
            except RuntimeError as error:
                raise self._membership.explain_broken_link() from error
        self._weights.parameters.add(correction)
        self._correction = None
        self._membership.record.exchanges += 1

    def _average(self, state: Tensor) -> Tensor:
        return self._team.average(state, only_working=False)
