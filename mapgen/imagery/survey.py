"""What is learned from a file before its first read: its header, and a sample of its pixels."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from mapgen.imagery.access import CONNECTIONS, GDAL_ERRORS, Access
from mapgen.imagery.bands import Bands
from mapgen.imagery.collar import find_collar, probe_windows
from mapgen.imagery.colours import Colours, Mask, Rgb, is_lossy
from mapgen.imagery.georeference import arcgis_correction, compose, crs_of, locate
from mapgen.imagery.pool import DatasetPool
from mapgen.imagery.pyramid import PyramidLevel
from mapgen.imagery.radiometry import sample_windows
from mapgen.imagery.raster import RINGING_PX, grown
from mapgen.imagery.stretch import Levels, measure
from mapgen.imagery.vrt import MemberCheck, members_of

# The patches after which most files have shown both shadows and highlights.
_USUALLY_ENOUGH = 2


@dataclass(frozen=True)
class Survey:
    """Taken from the file itself, because a catalogue may be wrong."""

    crs: str
    correction: Affine
    shape: tuple[int, int]
    resolution_m: float
    overview_factors: list[int]
    colours: Colours
    members: MemberCheck
    # None if its pixels were not sampled, or are too few.
    levels: Levels | None = None

    def level(self, location: str, pool: DatasetPool, *, overview: int = 0) -> PyramidLevel:
        """Call it within `Access.attempt`."""
        return PyramidLevel.open(
            location, pool, self.colours, overview=overview, members=self.members, full_width=self.shape[1]
        )


def survey_header(location: str, pool: DatasetPool, bands: Bands | None) -> Survey:
    """Call it within `Access.attempt`."""
    trusted = pool.access.drivers is None
    with pool.borrow(location) as dataset:
        crs, correction = crs_of(dataset, sidecars=trusted), arcgis_correction(dataset, sidecars=trusted)
        _, resolution_m = locate(crs, compose(correction, dataset.transform), dataset.width, dataset.height)
        factors = dataset.overviews(1) if trusted else []
        colours = Colours.of(dataset, bands, overviews=trusted)
        members = MemberCheck(dataset, pool.access)
        colours = replace(colours, lossy=colours.lossy or _has_lossy_members(dataset, pool.access))
        return Survey(crs, correction, dataset.shape, resolution_m, factors, colours, members)


def _has_lossy_members(dataset: DatasetReader, access: Access, *, depth: int = 0) -> bool:
    """Judged by a VRT's first member."""
    for member in members_of(dataset, depth=depth)[:1]:
        with suppress(*GDAL_ERRORS), access.open(member.location) as inner:  # its own cells will fail
            return is_lossy(inner) or _has_lossy_members(inner, access, depth=depth + 1)
    return False


def survey_pixels(location: str, pool: DatasetPool, header: Survey) -> Survey:
    """Add the file's collar and its levels. Call it within `Access.attempt`."""
    colours, level = header.colours, header.level(location, pool)

    def prefetch(windows: Sequence[Window]) -> None:
        """One after another, the samples of a URL would take seconds."""
        if level.blocks.is_remote:
            with ThreadPoolExecutor(2 * CONNECTIONS, "mapgen-survey") as threads:
                for window in windows:
                    threads.submit(pool.access.attempt_early, location, partial(level.load, window))

    prefetch(probe_windows(header.shape))
    sampler = _Sampler(level, colours)
    collar = find_collar(sampler.rgb, header.shape, resolution_m=header.resolution_m, lossy=colours.lossy)
    found = replace(header, colours=replace(colours, collar=collar))
    patches = _Sampler(level, found.colours).patches(prefetch)
    return replace(found, levels=measure(patches, stops_early=not pool.access.settings.stretch))


@dataclass(frozen=True)
class _Sampler:
    level: PyramidLevel
    colours: Colours

    def rgb(self, window: Window) -> Rgb | None:
        """What a mask hides is grey here: only fill that passes for ground is a collar."""
        read = self._read(window)
        if read is None:
            return None
        rgb, valid, _ = read
        return np.where(valid, rgb, np.uint8(128)) if self.colours.has_mask or self.colours.alpha else rgb

    def patches(self, prefetch: Callable[[Sequence[Window]], None]) -> Iterator[NDArray[np.uint8]]:
        """The (3, N) colours of each sample, without fill."""
        windows = list(dict.fromkeys(sample_windows(self.level.shape)))
        for number, window in enumerate(windows):
            if number == _USUALLY_ENOUGH:
                prefetch(windows[number:])
            if read := self._read(window):
                rgb, valid, fill = read
                yield rgb[:, valid & ~(grown(fill, RINGING_PX) if self.colours.has_noisy_collar else fill)]

    def _read(self, window: Window) -> tuple[Rgb, Mask, Mask] | None:
        try:
            return self.colours.interpret(self.level.sample(window))
        except GDAL_ERRORS:
            if self.level.blocks.is_remote:  # it may pass, and every process must see the same sample
                raise
            return None  # damage fails the cells that it lies in, and not the whole file
