"""Reads images for any number of threads, with a bounded number of open files."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mapgen.errors import InputError, SourceError
from mapgen.geo import Window
from mapgen.imagery.access import GDAL_ERRORS, Access, cause_of
from mapgen.imagery.bands import Bands
from mapgen.imagery.colours import Colours, Mask, Rgb
from mapgen.imagery.discover import is_url
from mapgen.imagery.georeference import crs_of, place
from mapgen.imagery.image import Image
from mapgen.imagery.raster import Raster
from mapgen.imagery.resample import resample

MAX_IDLE_FILES = 32


class Reader:
    def __init__(self, access: Access, bands: Bands | None) -> None:
        self.access, self.bands = access, bands
        self._colours: dict[str, Colours] = {}
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._idle: list[tuple[tuple[str, float], Raster]] = []  # the least recently used first

    def __reduce__(self) -> tuple[type["Reader"], tuple[Access, Bands | None]]:
        return Reader, (self.access, self.bands)

    def read(self, image: Image, window: Window) -> tuple[Rgb, Mask]:
        def read_once() -> tuple[Rgb, Mask]:
            with self._borrow(image, window.grid.resolution_m) as raster:
                return resample(raster, window)

        # The errors are not chained, because GDAL's may quote a signed URL.
        try:
            return self.access.attempt(image.location, read_once)
        except InputError as error:
            raise SourceError(f"Cannot use {image.uri}: {error}") from None
        except GDAL_ERRORS as error:
            remedy = "Check the network" if is_url(image.uri) else "Replace the file"
            raise SourceError(
                f"Cannot read {image.uri}: {cause_of(error)}. {remedy} and run the same command again."
            ) from None

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[1].dataset.close()

    @contextmanager
    def _borrow(self, image: Image, resolution_m: float) -> Iterator[Raster]:
        """A GDAL dataset serves one thread at a time. One that failed is not used again."""
        if self._process != os.getpid():  # after a fork, both processes would move the same file offsets
            self._start()
        key = image.id, resolution_m
        with self._lock:
            found = next((index for index, entry in enumerate(self._idle) if entry[0] == key), None)
            raster = None if found is None else self._idle.pop(found)[1]
        raster = raster or self._open(image, resolution_m)
        with ExitStack() as on_failure:
            on_failure.callback(raster.dataset.close)
            yield raster
            on_failure.pop_all()
        with self._lock:
            self._idle.append((key, raster))
            if len(self._idle) > MAX_IDLE_FILES:
                self._idle.pop(0)[1].dataset.close()

    def _open(self, image: Image, resolution_m: float) -> Raster:
        trusted = self.access.drivers is None
        with ExitStack() as on_failure:
            dataset = self.access.open(image.location)
            on_failure.callback(dataset.close)
            crs = crs_of(dataset, sidecars=trusted)
            native_m = place(crs, dataset.transform, dataset.width, dataset.height)[1]
            if image.id not in self._colours:
                self._colours[image.id] = Colours.of(dataset, self.bands, overviews=trusted)
            # Most programs build overviews by dropping pixels, so a local one is still averaged two by two.
            # Over a network, the bytes count for more.
            most = 1.02 * resolution_m / native_m / (1 if is_url(image.uri) else 2)
            levels = sum(factor <= most for factor in dataset.overviews(1)) if trusted and most >= 2 else 0
            if levels:
                overview = self.access.open(image.location, overview_level=levels - 1)
                native_m *= dataset.width / overview.width
                dataset.close()
                dataset = overview
            on_failure.pop_all()
        return Raster.reduced(dataset, crs, self._colours[image.id], native_m=native_m, wanted_m=resolution_m)
