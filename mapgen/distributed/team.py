"""Workers that step together and average their gradients: all of them, one node's, or one alone."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from mapgen.distributed.groups import Group
from mapgen.distributed.roster import Roster
from mapgen.distributed.weights import Flat


class Team:
    """A budget seldom divides by the team, so in its last round some members have no step.

    They sit that round out: the head tells them the size of each sum, and they add zeros.
    """

    def __init__(self, group: Group, roster: Roster) -> None:
        self.rank, self.size = group.rank, group.size
        self._group, self._roster = group, roster
        self.begin()

    @property
    def is_head(self) -> bool:
        return self.rank == 0

    @property
    def is_short(self) -> bool:
        """Whether the latest round had too few steps for all members, and so was the last."""
        return self._working < self.size

    def begin(self) -> None:
        self._working = self.size
        self._some_sit_out = False

    def next_round(self, steps: range) -> range:
        """The head's `steps`, of which each member takes that at its rank. Empty for one without a step."""
        if self._some_sit_out:
            self._from_head(0, 0)
            self._some_sit_out = False
            return range(0)
        first, count = self._from_head(steps.start, len(steps))
        self._working = count or self.size
        if self.rank >= self._working:
            self._sit_out()
            return range(0)
        self._some_sit_out = self.is_short
        return range(first, first + count)

    def _sit_out(self) -> None:
        while True:
            size, on_gpu = self._from_head(0, 0)
            if not size:
                return
            self._sum(torch.zeros(size, device="cuda" if on_gpu and torch.cuda.is_available() else "cpu"))

    def _from_head(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return list(numbers)
        return self._sum(torch.tensor(numbers) * self.is_head).tolist()

    def _sum(self, tensor: Tensor) -> Tensor:
        with self._roster.waiting():
            try:
                self._group.sum(tensor)
            except RuntimeError as error:
                raise self._roster.explain_broken_link() from error
        return tensor

    def _sum_in_round(self, vector: Tensor) -> Tensor:
        if self._some_sit_out:
            self._from_head(vector.numel(), vector.is_cuda)
        return self._sum(vector)

    def average_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        if self.size == 1:
            return
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        if not trained:
            return
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in trained]
        # A parameter that no member used keeps None, which optimisers treat differently from zero.
        used = torch.tensor([float(each.grad is not None) for each in trained], device=trained[0].device)
        flat = Flat([*gradients, used])
        flat.write(self._sum_in_round(flat.read()).div_(self._working))
        for parameter, gradient, share in zip(trained, gradients, used, strict=True):
            if parameter.grad is None and share > 0:
                parameter.grad = gradient
        self._roster.record.exchanges += 1

    def follow_head(self, parameters: Flat, correction: Tensor | None) -> None:
        """Make the other members add what the head has added to its parameters, if anything."""
        if self.size == 1 or not self._sum_in_round(torch.tensor([float(correction is not None)])):
            return
        if correction is None:
            parameters.add(self._sum_in_round(torch.zeros(parameters.size, device=parameters.device)))
        else:
            self._sum_in_round(correction.to(parameters.device))

    def average(self, state: Tensor, *, only_working: bool) -> Tensor:
        """The mean over the members, or over those that took part in the last round."""
        count = self._working if only_working else self.size
        return self._sum(state.clone() if self.rank < count else torch.zeros_like(state)).div_(count)
