"""Receiving uploads, so that no slow client keeps others out of the queue or holds up a shutdown."""

import asyncio
import math
from dataclasses import dataclass, field

from fastapi import HTTPException, Request
from starlette.datastructures import FormData
from starlette.types import Message

# An upload's lag is how far it has fallen behind this rate. Sending faster earns no credit.
MIN_BYTES_PER_S = 10_000
# With this lag, an upload gives its place in a full queue to a new one.
YIELD_LAG_S = 2.0
# How long the rest of an upload may take once the server is told to stop.
SHUTDOWN_GRACE_S = 5.0

_CLOSE = {"Connection": "close"}


@dataclass(eq=False)
class _Transfer:
    timeout: asyncio.Timeout
    # The time up to which its bytes have kept the least rate, on the event loop's clock.
    on_time_until: float
    displaced: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class UploadReceiver:
    """Belongs to the event loop, so it needs no lock."""

    def __init__(self, *, max_mb: float, idle_s: float) -> None:
        self._max_mb, self._idle_s = max_mb, idle_s
        self._transfers: set[_Transfer] = set()
        self._closes_at = math.inf

    def check_size(self, size_bytes: int) -> None:
        if size_bytes > self._max_mb * 10**6:
            raise HTTPException(413, f"The upload is over {self._max_mb:g} MB, the limit. Cut it into tiles.")

    async def read_form(self, request: Request) -> FormData:
        """The caller closes it. Answers 413 if the body is too long, and 408 if it is too slow."""
        transfer, received = _Transfer(asyncio.timeout(None), _now()), 0

        async def receive() -> Message:
            nonlocal received
            message = await request.receive()
            size = len(message.get("body", b""))
            received += size
            self.check_size(received)
            transfer.on_time_until = min(transfer.on_time_until + size / MIN_BYTES_PER_S, _now())
            self._set_deadline(transfer)
            return message

        try:
            async with transfer.timeout:
                self._transfers.add(transfer)
                self._set_deadline(transfer)
                return await Request(request.scope, receive).form(max_files=1, max_fields=16)
        except TimeoutError:
            if self._closes_at < math.inf:
                raise HTTPException(503, "The server is stopping. Send the upload again.", _CLOSE) from None
            detail = (
                f"The upload stalled, or came slower than {MIN_BYTES_PER_S / 1000:g} kB/s. Send it again."
            )
            raise HTTPException(408, detail, _CLOSE) from None
        finally:
            self._transfers.discard(transfer)
            transfer.ended.set()

    async def displace_slowest(self) -> None:
        """End the upload that lags most, if any lags, and wait until it has ended."""
        lagging = [
            transfer
            for transfer in self._transfers
            if not transfer.displaced and _now() - transfer.on_time_until > YIELD_LAG_S
        ]
        if lagging:
            slowest = min(lagging, key=lambda transfer: transfer.on_time_until)
            slowest.displaced = True
            self._set_deadline(slowest)
            await slowest.ended.wait()

    def close(self) -> None:
        self._closes_at = _now() + SHUTDOWN_GRACE_S
        for transfer in self._transfers:
            self._set_deadline(transfer)

    def _set_deadline(self, transfer: _Transfer) -> None:
        allowed_lag_s = 0 if transfer.displaced else self._idle_s
        if not transfer.timeout.expired():
            transfer.timeout.reschedule(min(transfer.on_time_until + allowed_lag_s, self._closes_at))


def _now() -> float:
    return asyncio.get_running_loop().time()
