"""One budget of steps in the store, from which workers lease a few at a time."""

from mapgen.distributed.rendezvous import RendezvousStore


class StepBudget:
    """Held by the root of each team. A team takes one step for each of its members in a round."""

    def __init__(
        self,
        store: RendezvousStore,
        key: str,
        steps: range,
        *,
        team_size: int,
        world_size: int,
        lease_steps: int,
    ) -> None:
        self._store, self._key, self._steps = store, key, steps
        self._team_size, self._world_size, self._lease_steps = team_size, world_size, lease_steps
        self._lease = range(0)
        self._taken = 0

    @property
    def unused(self) -> int:
        return len(self._lease)

    def leased(self) -> int:
        """By all teams together."""
        return min(self._store.add(self._key, 0), len(self._steps))

    def next_round(self, *, may_retire: bool) -> range:
        """The numbers of this team's next steps. Empty when it has no more to do."""
        if not self._lease:
            size = self._rounds_to_lease(may_retire=may_retire) * self._team_size
            end = self._store.add(self._key, size)
            self._lease = self._steps[end - size : end]
        steps, self._lease = self._lease[: self._team_size], self._lease[self._team_size :]
        self._taken += len(steps)
        return steps

    def _rounds_to_lease(self, *, may_retire: bool) -> int:
        if not self._taken:
            return 1
        leased = self.leased()
        # The steps that the whole cluster takes during one round of this team.
        pace = leased * self._team_size / self._taken
        rounds_left = (len(self._steps) - leased) / pace
        if may_retire and rounds_left < 1 and pace > 2 * self._world_size:
            return 0  # the others will be done before this slow team has made another step
        return max(1, min(self._lease_steps, int(rounds_left / 2)))
