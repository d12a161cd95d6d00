"""Bounded queues that keep slow work off the event loop."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

T = TypeVar("T")

_LONGEST_RETRY_S = 60


class WorkQueue:
    """First come, first served. Its counters belong to the event loop, so they need no lock."""

    def __init__(self, name: str, *, threads: int, capacity: int) -> None:
        self.name = name
        self.pending = 0
        self._capacity = capacity
        self._threads = threads
        self._turns = asyncio.Semaphore(threads)
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._usual_job_s = 0.0

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Hold a place in the queue, or answer 503. An upload takes one before its bytes are read."""
        if self.pending >= self._capacity:
            wait_s = min(
                max(1, math.ceil(self._usual_job_s * self.pending / self._threads)), _LONGEST_RETRY_S
            )
            detail = f"The {self.name} queue is full. Try again in {wait_s} s."
            raise HTTPException(503, detail, {"Retry-After": str(wait_s)})
        self.pending += 1
        try:
            yield
        finally:
            self.pending -= 1

    async def run(self, request: Request, job: Callable[[], T]) -> T:
        async with self._turns:
            # A client that pans its map cancels its requests, and the new view must not wait for them.
            if await request.is_disconnected():
                raise ClientDisconnect
            started = time.monotonic()
            result = await asyncio.wrap_future(self._pool.submit(job))
            self._usual_job_s += 0.2 * (time.monotonic() - started - self._usual_job_s)
            return result

    def close(self) -> None:
        self._pool.shutdown()
