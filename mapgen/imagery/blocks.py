"""Reading a raster through a cache that all threads share, so that each block is fetched and decoded once.

GDAL caches blocks for each open dataset, and a dataset serves one thread.
"""

import math
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio.windows import Window

from mapgen.imagery.block_stores import BlockStore, DiskStore, MemoryStore
from mapgen.imagery.radiometry import Values

# Row and column.
Block = tuple[int, int]

_MIN_BLOCK_PX = 128
# Neighbouring blocks are read together up to this size, which saves requests.
_READ_BYTES = 4 * 2**20
# A row of windows across blocks wider than this would not fit in memory.
_WIDEST_IN_MEMORY_PX = 4096
# A row of cells, with its halo and the blocks that it cuts.
_CELL_ROW_PX = 4096


@dataclass(frozen=True)
class BlockedRaster:
    """A raster, or one of its overviews, as a grid of blocks."""

    # Unique within a cache, and safe in a file name.
    key: str
    shape: tuple[int, int]
    block_shape: tuple[int, int]
    planes: int
    dtype: str
    is_remote: bool
    # Gives the (planes, H, W) values of a window of whole blocks.
    decode: Callable[[Window], Values]

    @property
    def block_bytes(self) -> int:
        return math.prod(self.block_shape) * self.planes * np.dtype(self.dtype).itemsize

    @property
    def is_kept_on_disk(self) -> bool:
        return self.is_remote or self.block_shape[1] > _WIDEST_IN_MEMORY_PX or self.block_bytes > _READ_BYTES

    def blocks_in(self, window: Window) -> list[Block]:
        rows, cols = (
            range(start // size, -(-stop // size))
            for (start, stop), size in zip(window.toranges(), self.block_shape, strict=True)
        )
        return list(product(rows, cols))

    def extent(self, first: Block, last: Block) -> tuple[range, range]:
        rows, cols = (
            range(start * size, min((end + 1) * size, limit))
            for start, end, size, limit in zip(first, last, self.block_shape, self.shape, strict=True)
        )
        return rows, cols

    def name(self, block: Block) -> str:
        return f"{self.key}_{block[0]}_{block[1]}"


def cached_block_shape(stored: tuple[int, int], *, pixel_bytes: int) -> tuple[int, int]:
    """A whole number of the file's own blocks. Strips of one row would be too many to keep one by one."""
    rows, cols = stored
    cols *= math.ceil(_MIN_BLOCK_PX / cols)
    fitting = max(1, _READ_BYTES // (rows * cols * pixel_bytes))
    return rows * min(math.ceil(_MIN_BLOCK_PX / rows), fitting), cols


class BlockCache:
    """A copy in another process of the same machine shares the blocks that are on disk."""

    def __init__(self, job: str | None = None) -> None:
        self._is_copy, self._job = job is not None, job or uuid.uuid4().hex
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._memory, self._disk = MemoryStore(), DiskStore(self._job)
        self._claimed: set[str] = set()
        self._released = threading.Condition()

    def __reduce__(self) -> tuple[type["BlockCache"], tuple[str]]:
        return BlockCache, (self._job,)

    def read(self, raster: BlockedRaster, window: Window) -> Values:
        """As in rasterio, the window is cropped to the raster."""
        window = window.crop(*raster.shape)
        values = np.empty((raster.planes, int(window.height), int(window.width)), raster.dtype)
        (top, bottom), (left, right) = ((int(start), int(stop)) for start, stop in window.toranges())
        store = self._store(raster)

        def take(block: Block, decoded: Values | None = None) -> bool:
            rows, cols = raster.extent(block, block)
            down = slice(max(top - rows.start, 0), min(bottom, rows.stop) - rows.start)
            across = slice(max(left - cols.start, 0), min(right, cols.stop) - cols.start)
            if decoded is not None:
                part: Values | None = decoded[:, :, across]
            else:
                part = store.get(
                    raster.name(block), (raster.planes, len(rows), len(cols)), raster.dtype, across
                )
            if part is None:
                return False
            part = part[:, down]
            row, col = max(rows.start - top, 0), max(cols.start - left, 0)
            values[:, row : row + part.shape[1], col : col + part.shape[2]] = part
            return True

        missing = raster.blocks_in(window) if values.size else []
        while missing := [block for block in missing if not take(block)]:
            with self._claim(raster, missing, waits=True) as claimed:
                for block, decoded in self._decode(raster, claimed):
                    take(block, decoded)
                    missing.remove(block)
        return values

    def load(self, raster: BlockedRaster, window: Window) -> None:
        """Decode the window's blocks that are not kept, and that no other thread is decoding."""
        store, window = self._store(raster), window.crop(*raster.shape)
        missing = raster.blocks_in(window) if window.width and window.height else []
        while missing := [block for block in missing if not store.has(raster.name(block))]:
            with self._claim(raster, missing, waits=False) as claimed:
                if not claimed:
                    return
                for block, _ in self._decode(raster, claimed):
                    missing.remove(block)

    def clear(self) -> None:
        self._memory.clear()
        self._disk.clear(of_all_processes=not self._is_copy and self._process == os.getpid())

    def _store(self, raster: BlockedRaster) -> BlockStore:
        if self._process != os.getpid():  # after a fork, the threads that hold claims are gone
            self._is_copy = True
            self._start()
        return self._disk if raster.is_kept_on_disk else self._memory

    @contextmanager
    def _claim(self, raster: BlockedRaster, missing: list[Block], *, waits: bool) -> Iterator[list[Block]]:
        """A rectangle of the blocks that nobody is decoding. If there is none, it may wait for a change."""
        with self._released:
            free = [block for block in missing if raster.name(block) not in self._claimed]
            claimed = _rectangle(free, max_blocks=_READ_BYTES // raster.block_bytes)
            names = set(map(raster.name, claimed))
            self._claimed |= names
            if waits and not claimed:
                self._released.wait()
        try:
            yield claimed
        finally:
            if claimed:
                with self._released:
                    self._claimed -= names
                    self._released.notify_all()

    def _decode(self, raster: BlockedRaster, blocks: list[Block]) -> Iterator[tuple[Block, Values]]:
        store = self._store(raster)
        # Another thread may have finished one between the look and the claim. The caller then looks again.
        if not blocks or any(store.has(raster.name(block)) for block in blocks):
            return
        if raster.is_kept_on_disk and raster.block_shape[1] >= raster.shape[1]:
            self._disk.reserve(raster.block_bytes * math.ceil(_CELL_ROW_PX / raster.block_shape[0]))
        all_rows, all_cols = raster.extent(blocks[0], blocks[-1])
        values = raster.decode(Window(all_cols.start, all_rows.start, len(all_cols), len(all_rows)))
        for block in blocks:
            rows, cols = raster.extent(block, block)
            top, left = rows.start - all_rows.start, cols.start - all_cols.start
            decoded = values[:, top : top + len(rows), left : left + len(cols)]
            store.put(raster.name(block), decoded)
            yield block, decoded


def _rectangle(blocks: list[Block], *, max_blocks: int) -> list[Block]:
    """From the first of the blocks, as far east and then as far south as they reach without a gap."""
    if not blocks:
        return []
    (top, left), present, width, height = blocks[0], set(blocks), 1, 1
    while width < max_blocks and (top, left + width) in present:
        width += 1
    while (height + 1) * width <= max_blocks and all(
        (top + height, col) in present for col in range(left, left + width)
    ):
        height += 1
    return list(product(range(top, top + height), range(left, left + width)))
