"""Workers that step together and average their gradients: all of them, one node's, or one alone."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from mapgen.distributed.groups import Group
from mapgen.distributed.membership import Membership
from mapgen.distributed.weights import FlatTensors


class Team:
    """Rank 0 is the root, which leases the steps. In the last round, some members may have no step.

    They sit that round out: the root tells them the size of each sum, and they add zeros.
    """

    def __init__(self, group: Group, membership: Membership) -> None:
        self.rank, self.size = group.rank, group.size
        self._group, self._membership = group, membership
        self.begin()

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @property
    def is_short(self) -> bool:
        """Whether the latest round had too few steps for all members, and so was the last."""
        return self._working < self.size

    def begin(self) -> None:
        self._working = self.size
        self._some_sit_out = False

    def next_round(self, steps: range) -> range:
        """The root's `steps`, of which each member takes that at its rank. Empty for one without a step."""
        if self._some_sit_out:
            self._broadcast(0, 0)
            self._some_sit_out = False
            return range(0)
        first, count = self._broadcast(steps.start, len(steps))
        self._working = count or self.size
        if self.rank >= self._working:
            self._sit_out()
            return range(0)
        self._some_sit_out = self.is_short
        return range(first, first + count)

    def _sit_out(self) -> None:
        while True:
            size, on_gpu = self._broadcast(0, 0)
            if not size:
                return
            self._all_reduce(
                torch.zeros(size, device="cuda" if on_gpu and torch.cuda.is_available() else "cpu")
            )

    def _broadcast(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return list(numbers)
        return self._all_reduce(torch.tensor(numbers) * self.is_root).tolist()

    def _all_reduce(self, tensor: Tensor) -> Tensor:
        with self._membership.waiting():
            try:
                self._group.all_reduce(tensor)
            except RuntimeError as error:
                raise self._membership.explain_broken_link() from error
        return tensor

    def _all_reduce_in_round(self, vector: Tensor) -> Tensor:
        if self._some_sit_out:
            self._broadcast(vector.numel(), vector.is_cuda)
        return self._all_reduce(vector)

    def average_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        if self.size == 1:
            return
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        if not trained:
            return
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in trained]
        # A parameter that no member used keeps None, which optimisers treat differently from zero.
        used = torch.tensor([float(each.grad is not None) for each in trained], device=trained[0].device)
        flat = FlatTensors([*gradients, used])
        flat.write(self._all_reduce_in_round(flat.read()).div_(self._working))
        for parameter, gradient, share in zip(trained, gradients, used, strict=True):
            if parameter.grad is None and share > 0:
                parameter.grad = gradient
        self._membership.record.exchanges += 1

    def broadcast_correction(self, parameters: FlatTensors, correction: Tensor | None) -> None:
        """Make the other members add what the root has added to its parameters, if anything."""
        if self.size == 1 or not self._all_reduce_in_round(torch.tensor([float(correction is not None)])):
            return
        if correction is None:
            parameters.add(self._all_reduce_in_round(torch.zeros(parameters.size, device=parameters.device)))
        else:
            self._all_reduce_in_round(correction.to(parameters.device))

    def average(self, state: Tensor, *, only_working: bool) -> Tensor:
        """The mean over the members, or over those that took part in the last round."""
        count = self._working if only_working else self.size
        return self._all_reduce(state.clone() if self.rank < count else torch.zeros_like(state)).div_(count)
