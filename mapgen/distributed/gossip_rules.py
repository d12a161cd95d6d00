"""When a worker exchanges, and with whom: one peer at a time, or both neighbours in a ring."""

import random
import time
from itertools import islice

from torch import Tensor

from mapgen.distributed.gossip import IDLE_S, Exchange, Mixer
from mapgen.distributed.topology import FixedRing, RandomRings, others_by_distance

MAX_BACKOFF_S = 0.02
MAX_OWED = 2
MAX_TURNS_BEHIND = 8


class PairMixer(Mixer):
    """Each step earns one exchange. A worker calls a random peer, and a peer that is busy declines."""

    share_of_difference = 1 / 2

    def _reset(self) -> None:
        self._owed = self._calls = 0
        self._next_call_at: float | None = 0.0
        self._random = random.Random(self._rank)

    def _count_step(self) -> None:
        self._owed = min(self._owed + 1, MAX_OWED)

    def _complete(self, own: Tensor, theirs: Tensor) -> None:
        super()._complete(own, theirs)
        # An exchange that the peer started counts too, or there would be nearly two for each step.
        self._owed, self._next_call_at = max(self._owed - 1, -MAX_OWED), 0.0

    def _advance(self) -> float:
        # Answers to this worker's own call come first, since their weights have already travelled.
        for exchange in sorted(self._asked, key=lambda each: self._asked[each] is None):
            if self._is_busy():
                self._decline([exchange])
            else:
                self._offer(exchange, self.snapshot())
        peers = [peer for peer in self.links if self._is_present(peer)]
        if self._owed <= 0 or not peers or self._is_busy():
            return IDLE_S
        if self._next_call_at is None:  # declined: a random pause keeps two callers from colliding again
            self._next_call_at = time.monotonic() + self._random.uniform(0, MAX_BACKOFF_S)
        if (pause_s := self._next_call_at - time.monotonic()) > 0:
            return pause_s
        peer = self._random.choice(peers)
        self._calls, self._next_call_at = self._calls + 1, None
        # One end of a link has the even tickets, the other the odd ones.
        self._offer(Exchange(peer, 2 * self._calls + (self._rank > peer)), None)
        return IDLE_S


class RingMixer(Mixer):
    """Turns follow the fastest worker's steps. A slow one takes part from its background thread."""

    share_of_difference = 1 / 3
    topology_type = FixedRing

    def _reset(self) -> None:
        self._steps = self._turn = 0

    def _count_step(self) -> None:
        self._steps += 1

    def _advance(self) -> float:
        while True:
            # Offers for past turns come from a worker that was away, or that sees another ring after a loss.
            self._decline([exchange for exchange in self._asked if exchange.ticket <= self._turn])
            heard = max((exchange.ticket for exchange in self._asked), default=0)
            if self._is_busy() or self._turn >= max(self._steps, heard):
                return IDLE_S
            self._turn = heard if heard > self._turn + MAX_TURNS_BEHIND else self._turn + 1
            snapshot = self.snapshot()
            for peer in self._neighbours():
                self._offer(Exchange(peer, self._turn), snapshot)

    def _neighbours(self) -> set[int]:
        ways = others_by_distance(self._topology.ring(self._turn), self._rank)
        return {peer for way in ways for peer in islice(filter(self._is_present, way), 1)}


class RandomRingMixer(RingMixer):
    topology_type = RandomRings
