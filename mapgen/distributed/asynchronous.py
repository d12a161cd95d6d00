"""The strategies in which no team waits for another's step, and which go on when one is lost."""

from torch import Tensor

from mapgen.distributed.cluster import ClusterStrategy, Nodes
from mapgen.distributed.gossip import Mixer
from mapgen.distributed.gossip_rules import PairMixer, RandomRingMixer, RingMixer
from mapgen.distributed.groups import GroupFactory


class AdPsgd(ClusterStrategy):
    """The root of each team exchanges weights. Here every worker is a team of its own."""

    name = "adpsgd"
    mixer_type: type[Mixer] = PairMixer
    mixer: Mixer | None = None

    def _form_teams(self, nodes: Nodes) -> Nodes:
        return [[rank] for rank in range(self.world_size)]

    def _connect(self, factory: GroupFactory, team_nodes: Nodes) -> None:
        super()._connect(factory, team_nodes)
        self._roots = [team[0] for team in self._teams]
        if self.rank in self._roots:
            self.mixer = self.mixer_type(factory, self._roots)

    def _open_phase(self) -> None:
        if self.mixer:
            self.mixer.open(self._weights.parameters)

    def after_step(self) -> None:
        super().after_step()
        self._team.broadcast_correction(
            self._weights.parameters, self.mixer.after_step() if self.mixer else None
        )

    def _close_phase(self) -> None:
        with self._membership.waiting():
            correction = self.mixer.finish() if self.mixer else None
        self._team.broadcast_correction(self._weights.parameters, correction)

    def _average(self, state: Tensor) -> Tensor:
        """Through the store: a collective would wait for ever for a worker that is frozen."""
        key, size = f"{self._key}/end", state.numel()
        total = super()._average(state).cpu()
        if self.mixer and not self.is_leader:
            self._store.put_vector(f"{key}/{self.rank}", total)
        present = self._membership.barrier(f"the weights of {self._phase}")
        if self.is_leader:
            others = [root for root in self._roots[1:] if root in present]
            for root in others:
                total += self._store.get_vector(f"{key}/{root}", size)
            self._store.put_vector(f"{key}/0", total.div_(len(others) + 1))
        self._membership.barrier(f"the mean of {self._phase}")
        return total if self.is_leader else self._store.get_vector(f"{key}/0", size)

    def consensus(self) -> None:
        super().consensus()
        if self.is_leader:
            for root in self._roots:
                self._store.drop_vector(f"{self._key}/end/{root}", self._weights.state.size)

    def close(self) -> None:
        super().close()
        if self.mixer:
            self.mixer.close()


class Ring(AdPsgd):
    name = "ring"
    mixer_type = RingMixer


class RandomRing(AdPsgd):
    name = "random-ring"
    mixer_type = RandomRingMixer


class Hierarchical(AdPsgd):
    """A node is a team, and is lost as a whole."""

    name = "hierarchical"

    def _form_teams(self, nodes: Nodes) -> Nodes:
        return nodes
