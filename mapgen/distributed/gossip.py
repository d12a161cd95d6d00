"""Gossip averaging: peers swap snapshots of their weights in the background, and apply them between steps.

An exchange has a ticket. Each end offers its snapshot under that ticket, or the second declines. Both
ends then hold the same two snapshots and add opposite corrections, which keeps the mean of all workers.
Because a correction is added, not assigned, steps made in the meantime are kept.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from mapgen.distributed.groups import GroupFactory
from mapgen.distributed.link import Message, PeerLink
from mapgen.distributed.topology import FixedRing, RandomRings
from mapgen.distributed.weights import FlatTensors

IDLE_S = 0.25


class Exchange(NamedTuple):
    peer: int
    ticket: int


class Offer(NamedTuple):
    weights: Tensor | None
    made_at: float


class Mixer(ABC):
    """Subclasses decide when to offer, and to whom. Their hooks run with the lock held."""

    share_of_difference: float
    topology_type: type[FixedRing] = RandomRings

    def __init__(self, factory: GroupFactory, members: Sequence[int]) -> None:
        self._membership, self._rank = factory.membership, factory.membership.rank
        self._topology = self.topology_type(members, factory.settings.max_links)
        self._timeout_s = 2 * factory.settings.peer_timeout_s
        self._changed = threading.Condition()
        self._offered: dict[Exchange, Offer] = {}
        self._asked: dict[Exchange, Tensor | None] = {}
        self._correction: Tensor | None = None
        self._is_open = self._is_closed = False
        self.links: dict[int, PeerLink] = {}
        # All workers connect their pairs in one order, so no two wait for each other.
        for peer in sorted(self._topology.peers(self._rank)):
            group = factory.gloo("pair", sorted([self._rank, peer]))
            self.links[peer] = PeerLink(group, partial(self._receive, peer))
        self._thread = threading.Thread(target=self._run, name="mixer", daemon=True)
        self._thread.start()

    @abstractmethod
    def _reset(self) -> None:
        """A phase begins."""

    @abstractmethod
    def _count_step(self) -> None: ...

    @abstractmethod
    def _advance(self) -> float:
        """Answer what was asked and start what is due. Returns the seconds until the next call is due."""

    def open(self, parameters: FlatTensors) -> None:
        with self._changed:
            self._parameters, self._stepped = parameters, parameters.read().cpu()
            self._is_open = True
            self._reset()

    def after_step(self) -> Tensor | None:
        """Apply and return the correction from finished exchanges, and take a new snapshot for peers."""
        with self._changed:
            correction = self._apply_correction()
            self._stepped = self._parameters.read().cpu()
            self._count_step()
            self._changed.notify_all()
        return correction

    def finish(self) -> Tensor | None:
        """Decline new exchanges, wait for the open ones, and apply the last correction."""
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
            while self._offered:
                self._membership.check()
                self._changed.wait(IDLE_S)
                self._drop_dead_exchanges()
            return self._apply_correction()

    def _apply_correction(self) -> Tensor | None:
        correction, self._correction = self._correction, None
        if correction is not None:
            self._parameters.add(correction)
        return correction

    def _run(self) -> None:
        with self._changed:
            while not self._is_closed:
                self._drop_dead_exchanges()
                if not self._is_open:
                    self._decline(list(self._asked))
                self._changed.wait(self._advance() if self._is_open else IDLE_S)

    def _drop_dead_exchanges(self) -> None:
        oldest = time.monotonic() - self._timeout_s
        unanswered = {exchange.peer for exchange, offer in self._offered.items() if offer.made_at < oldest}
        for peer in self.links.keys() & (unanswered | self._membership.gone.keys()):
            self.links[peer].abort()
        for exchanges in (self._offered, self._asked):
            for exchange in [each for each in exchanges if self.links[each.peer].is_broken]:
                del exchanges[exchange]

    def _receive(self, peer: int, message: Message) -> None:
        exchange = Exchange(peer, message.ticket)
        with self._changed:
            offer = self._offered.pop(exchange, None)
            if offer and offer.weights is not None and message.weights is not None:
                self._complete(offer.weights, message.weights)
            elif not message.declined:
                self._asked[exchange] = message.weights
            self._changed.notify_all()

    def _is_present(self, peer: int) -> bool:
        return (
            peer in self.links and not self.links[peer].is_broken and peer not in self._membership.suspected
        )

    def _is_busy(self) -> bool:
        """Whether an exchange is open. One with a suspected peer does not count, so it blocks no other."""
        return any(self._is_present(exchange.peer) for exchange in self._offered)

    def snapshot(self) -> Tensor:
        """The weights as peers see them. Never changed afterwards, so it can be sent without a copy."""
        with self._changed:
            return self._stepped if self._correction is None else self._stepped + self._correction

    def _offer(self, exchange: Exchange, snapshot: Tensor | None) -> None:
        """Without a snapshot, this asks the peer to offer first."""
        self.links[exchange.peer].send(Message(exchange.ticket, snapshot))
        theirs = self._asked.pop(exchange, None)
        if snapshot is not None and theirs is not None:
            self._complete(snapshot, theirs)
        else:
            self._offered[exchange] = Offer(snapshot, time.monotonic())

    def _decline(self, exchanges: Sequence[Exchange]) -> None:
        for exchange in exchanges:
            del self._asked[exchange]
            self.links[exchange.peer].send(Message(exchange.ticket, declined=True))

    def _complete(self, own: Tensor, theirs: Tensor) -> None:
        difference = theirs.sub_(own)
        if self._correction is None:
            self._correction = difference.mul_(self.share_of_difference)
        else:
            self._correction.add_(difference, alpha=self.share_of_difference)
        self._membership.record.exchanges += 1

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join()
        for link in self.links.values():
            link.close()
