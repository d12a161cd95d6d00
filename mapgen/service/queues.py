"""Bounded queues that keep slow work off the event loop."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from mapgen.errors import StoppedError
from mapgen.progress import Monitor

T = TypeVar("T")

_LONGEST_RETRY_S = 60


class WorkQueue:
    """First come, first served. Its counters belong to the event loop, so they need no lock."""

    def __init__(self, name: str, *, threads: int, capacity: int) -> None:
        self.name = name
        self.pending = 0
        self._capacity = capacity
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._usual_job_s = 0.0

    @property
    def is_full(self) -> bool:
        return self.pending >= self._capacity

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Hold a place in the queue, or answer 503. An upload takes one before its bytes are read."""
        if self.is_full:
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
        """Run the job in its turn, and drop or cancel it if the client goes.

        A client that pans its map abandons its requests, and the new view must not wait for them.
        """
        monitor = Monitor()
        submitted = self._pool.submit(_run_timed, job, monitor)
        outcome, gone = asyncio.wrap_future(submitted), asyncio.ensure_future(_wait_for_disconnect(request))
        try:
            await asyncio.wait(
                list[asyncio.Future[Any]]([outcome, gone]), return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            gone.cancel()
            monitor.cancel()
        if submitted.cancel():
            raise ClientDisconnect
        try:
            result, seconds = await outcome  # the caller must not close the job's files before it ends
        except StoppedError:
            raise ClientDisconnect from None
        self._usual_job_s += 0.2 * (seconds - self._usual_job_s)
        return result

    async def run_to_end(self, job: Callable[[], T]) -> T:
        """For a job that writes: it is done even if the client, or a proxy, stops waiting."""
        return await asyncio.wrap_future(self._pool.submit(job))

    def close(self) -> None:
        self._pool.shutdown()


def _run_timed(job: Callable[[], T], monitor: Monitor) -> tuple[T, float]:
    started = time.monotonic()
    with monitor.watching():
        return job(), time.monotonic() - started


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
