"""Who may exchange with whom. Every worker derives the same answers, and none has many links."""

import random
from collections.abc import Sequence

# A fixed ring also links to the next few workers, so that it can close over those that are lost.
RING_REACH = 3


def others_by_distance(ring: Sequence[int], rank: int) -> tuple[list[int], list[int]]:
    """The other members of a ring, nearest first, going one way and going the other."""
    place = ring.index(rank)
    ahead = [*ring[place + 1 :], *ring[:place]]
    return ahead, ahead[::-1]


class FixedRing:
    def __init__(self, members: Sequence[int], max_links: int) -> None:
        self.members, self.max_links = list(members), max_links

    def ring(self, turn: int) -> list[int]:
        return self.members

    def peers(self, rank: int) -> set[int]:
        reach = min(RING_REACH, self.max_links // 2)
        return {peer for way in others_by_distance(self.members, rank) for peer in way[:reach]}


class RandomRings(FixedRing):
    """Any order of the members while all can be linked. Beyond that, one of a few random orders."""

    def __init__(self, members: Sequence[int], max_links: int) -> None:
        super().__init__(members, max_links)
        all_linked = len(members) - 1 <= max_links
        self._pool = [] if all_linked else [self._shuffled(seed) for seed in range(max_links // 2)]

    def _shuffled(self, seed: int) -> list[int]:
        return random.Random(f"ring {seed}").sample(self.members, len(self.members))

    def ring(self, turn: int) -> list[int]:
        return random.Random(turn).choice(self._pool) if self._pool else self._shuffled(turn)

    def peers(self, rank: int) -> set[int]:
        if not self._pool:
            return set(self.members) - {rank}
        return {way[0] for ring in self._pool for way in others_by_distance(ring, rank)}
