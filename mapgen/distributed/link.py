"""Messages between two workers, over a process group of their own, so that a fault ends only this pair."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from queue import SimpleQueue

import torch
from torch import Tensor
from torch.distributed import ProcessGroupGloo

from mapgen.distributed.groups import abort_gloo

# A healthy link may be idle for hours, and in gloo a timeout would close it.
FOREVER = timedelta(days=365)
CLOSE_TIMEOUT_S = 5


@dataclass(frozen=True)
class Message:
    ticket: int
    weights: Tensor | None = None
    declined: bool = False


class PeerLink:
    """Each end always listens and `send` never blocks, so no order of messages can deadlock."""

    def __init__(self, group: ProcessGroupGloo, deliver: Callable[[Message], None]) -> None:
        self.is_broken = False
        self._group, self._other, self._deliver = group, 1 - group.rank(), deliver
        self._outbox: SimpleQueue[Message | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._until_broken, args=[task], name="link", daemon=True)
            for task in (self._receive_loop, self._send_loop)
        ]
        for thread in self._threads:
            thread.start()

    def send(self, message: Message) -> None:
        if not self.is_broken:
            self._outbox.put(message)

    def _until_broken(self, task: Callable[[], None]) -> None:
        try:
            task()
        except RuntimeError:  # gloo's only way to say that the peer has died or hung up
            self.abort()

    def _send_loop(self) -> None:
        while message := self._outbox.get():
            size = 0 if message.weights is None else message.weights.numel()
            for tensor in (torch.tensor([message.ticket, size, message.declined]), message.weights):
                if tensor is not None:
                    self._group.send([tensor], self._other, 0).wait(FOREVER)  # type: ignore[attr-defined]
            del message, tensor  # an idle link must not keep a copy of the weights alive

    def _receive_loop(self) -> None:
        while True:
            ticket, size, declined = self._receive(torch.empty(3, dtype=torch.int64)).tolist()
            self._deliver(Message(ticket, self._receive(torch.empty(size)) if size else None, bool(declined)))

    def _receive(self, tensor: Tensor) -> Tensor:
        self._group.recv([tensor], self._other, 0).wait(FOREVER)  # type: ignore[attr-defined]
        return tensor

    def abort(self) -> None:
        if not self.is_broken:
            self.is_broken = True
            self._outbox.put(None)
            abort_gloo(self._group)

    def close(self) -> None:
        self.abort()
        for thread in self._threads:
            thread.join(CLOSE_TIMEOUT_S)
