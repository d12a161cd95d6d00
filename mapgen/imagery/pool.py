"""A bounded pool of open GDAL datasets for all threads. Opening one can cost more than reading it."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import rasterio
from rasterio.io import DatasetReader

from mapgen.imagery.access import Access
from mapgen.imagery.blocks import BlockCache
from mapgen.imagery.damage import failing_on_damage
from mapgen.imagery.discover import is_url

# A quarter of what macOS allows a process by default.
MAX_IDLE_FILES = 64


class DatasetPool:
    """It also holds their decoded blocks. A copy that is sent to another process has nothing open."""

    def __init__(self, access: Access, blocks: BlockCache | None = None) -> None:
        self.access, self.blocks = access, blocks or BlockCache()
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._idle: list[tuple[tuple[str, int], DatasetReader]] = []  # the least recently used first
        self._sound_urls: set[str] = set()  # opened, and without a failure since

    def __reduce__(self) -> tuple[type["DatasetPool"], tuple[Access, BlockCache]]:
        return DatasetPool, (self.access, self.blocks)

    @contextmanager
    def borrow(self, location: str, *, overview: int = 0) -> Iterator[DatasetReader]:
        """The file, or its nth overview. A dataset serves one thread at a time, and none after a failure."""
        if self._process != os.getpid():  # after a fork, both processes would move the same file offsets
            self._start()
        key = location, overview
        with self._lock:
            found = next((index for index, entry in enumerate(self._idle) if entry[0] == key), None)
            dataset = None if found is None else self._idle.pop(found)[1]
        if dataset is None:
            dataset = self._open(location, **({"overview_level": overview - 1} if overview else {}))
        with ExitStack() as on_failure:
            on_failure.callback(self.forget, location)  # the others hold the same expired token
            on_failure.callback(dataset.close)
            with failing_on_damage():  # closing the dataset also drops the wrong pixels from GDAL's cache
                yield dataset
            on_failure.pop_all()
        with self._lock:
            self._idle.append((key, dataset))
            if len(self._idle) > MAX_IDLE_FILES:
                self._idle.pop(0)[1].close()

    def _open(self, location: str, **options: int) -> DatasetReader:
        """Each thread opens a URL again. GDAL's memory of its size and header saves it two requests."""
        if location not in self._sound_urls:
            dataset = self.access.open(location, **options)
            if is_url(location):
                self._sound_urls.add(location)
            return dataset
        with ExitStack() as on_failure, rasterio.Env(CPL_VSIL_CURL_NON_CACHED=""):
            on_failure.callback(self._sound_urls.discard, location)
            dataset = self.access.open(location, **options)
            on_failure.pop_all()
        return dataset

    def forget(self, location: str | None = None) -> None:
        """Close the idle datasets of one file, or of all."""
        with self._lock:
            self._sound_urls -= self._sound_urls if location is None else {location}
            for key, dataset in self._idle:
                if location in (None, key[0]):
                    dataset.close()
            self._idle = [entry for entry in self._idle if not entry[1].closed]
