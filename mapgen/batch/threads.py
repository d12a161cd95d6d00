"""Mapping on the cores of this process."""

import math
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import cv2

from mapgen.batch.read_ahead import ReadAhead
from mapgen.batch.retries import attempt_squares, combine
from mapgen.geo import Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.backends import set_threads
from mapgen.inference.mapper import Mapper, StageClock
from mapgen.inference.results import CellResult
from mapgen.progress import current_monitor, raise_if_cancelled

# Batches that wait for each thread, so that none is idle while the caller stitches.
_AHEAD = 16
# While one thread's batch is on a GPU, the others read and vectorize theirs.
MIN_GPU_THREADS = 3


def available_cores() -> int:
    """The cores that this job may use, by its affinity, its container's quota and Slurm."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(cores, _quota_cores() or cores, int(granted) if granted.isdecimal() else cores))


def _quota_cores(root: Path = Path("/sys/fs/cgroup")) -> int | None:
    """The limit of the control group, in version 2 or 1. Dask knows it too, but is slow to import."""
    own = ""
    with suppress(OSError):
        own = Path("/proc/self/cgroup").read_text(encoding="utf-8").strip().rpartition(":/")[2]
    for files in (
        [root / own / "cpu.max"],
        [root / "cpu.max"],
        [root / "cpu" / "cpu.cfs_quota_us", root / "cpu" / "cpu.cfs_period_us"],
    ):
        with suppress(OSError, ValueError):  # no such file, or no limit
            quota_us, period_us = map(int, b" ".join(file.read_bytes() for file in files).split())
            if quota_us > 0:
                return math.ceil(quota_us / period_us)
    return None


def use_one_core() -> None:
    """Windows run side by side, each on one core. That scales better, and no result depends on the count."""
    set_threads(1)
    cv2.setNumThreads(1)


def map_on_threads(
    mapper: Mapper,
    mosaic: Mosaic,
    cells: Iterable[Window],
    *,
    threads: int | None = None,
    raise_errors: bool = False,
) -> Generator[CellResult, None, None]:
    """Map cells a little ahead of the caller, and yield them in order.

    A failure is returned in the cell's result, unless `raise_errors` is set.
    """
    work, monitor = _map_squares if raise_errors else attempt_squares, current_monitor()
    on_cpu = mapper.predictor.device_type == "cpu"
    threads = threads or max(available_cores(), 1 if on_cpu else MIN_GPU_THREADS)
    started: deque[tuple[Window, list[Future[CellResult]]]] = deque()
    waiting = 0

    def result_of(part: Future[CellResult]) -> CellResult:
        raise_if_cancelled(monitor)
        return part.result()

    def oldest() -> CellResult:
        cell, parts = started.popleft()
        return combine(cell, map(result_of, parts))

    def map_batch(cell: Window, batch: Sequence[Window]) -> CellResult:
        ahead.begin(batch)
        return work(mapper, mosaic, cell, batch)

    with closing(ReadAhead(mosaic, mapper.predictor.card)) as ahead, one_core_pool(threads) as pool:
        for cell in cells:
            batches = mapper.batches(mosaic, cell)
            for batch in batches:
                ahead.expect(batch)
            started.append((cell, [pool.submit(map_batch, cell, batch) for batch in batches]))
            waiting += len(batches)
            while started and waiting - len(started[0][1]) >= _AHEAD * threads:
                waiting -= len(started[0][1])
                yield oldest()
        while started:
            yield oldest()


def _map_squares(mapper: Mapper, mosaic: Mosaic, cell: Window, squares: Sequence[Window]) -> CellResult:
    return CellResult(cell, mapper.map_squares(mosaic, squares, StageClock()))


@contextmanager
def one_core_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    before = set_threads(1), cv2.getNumThreads()
    use_one_core()
    pool = ThreadPoolExecutor(threads, "mapgen-window", initializer=set_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        set_threads(before[0])
        cv2.setNumThreads(before[1])
