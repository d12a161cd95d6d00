"""A file at one resolution: its own, or that of an overview."""

import math
from dataclasses import dataclass

import numpy as np
from affine import Affine
from rasterio.windows import Window

from mapgen.imagery.access import GDAL_ERRORS, LARGE_CACHE_BYTES, cap_gdal_cache
from mapgen.imagery.block_stores import MEMORY_BYTES
from mapgen.imagery.blocks import BlockCache, BlockedRaster, cached_block_shape
from mapgen.imagery.colours import Colours
from mapgen.imagery.discover import is_url
from mapgen.imagery.pool import DatasetPool
from mapgen.imagery.radiometry import Values
from mapgen.imagery.vrt import MemberCheck
from mapgen.store.files import fingerprint

_MAX_CACHED_BLOCK_BYTES = 64 * 2**20
_USUAL_BLOCK_PIXELS = 512 * 512


@dataclass(frozen=True)
class PyramidLevel:
    transform: Affine
    blocks: BlockedRaster
    # None for a VRT, whose blocks are not those that are stored, and for blocks that are too large to copy.
    cache: BlockCache | None

    @classmethod
    def open(
        cls,
        location: str,
        pool: DatasetPool,
        colours: Colours,
        *,
        overview: int,
        members: MemberCheck,
        full_width: int,
    ) -> "PyramidLevel":
        """Call it within `Access.attempt`."""
        with pool.borrow(location, overview=overview) as dataset:
            transform, shape, stored = dataset.transform, dataset.shape, dataset.block_shapes[0]
            dtype, driver = dataset.dtypes[colours.bands.numbers[0] - 1], dataset.driver

        def decode(window: Window) -> Values:
            if driver != "GTiff" or stored[0] * stored[1] > _USUAL_BLOCK_PIXELS:
                cap_gdal_cache(LARGE_CACHE_BYTES)
            (top, bottom), (left, right) = window.toranges()
            with pool.borrow(location, overview=overview) as dataset:
                members.require(np.array([left, top, right, bottom]) * (full_width / shape[1]))
                return colours.read_values(dataset, window)

        block_shape = cached_block_shape(stored, pixel_bytes=colours.planes * np.dtype(dtype).itemsize)
        key = fingerprint(location, overview)
        blocks = BlockedRaster(key, shape, block_shape, colours.planes, dtype, is_url(location), decode)
        is_cached = driver != "VRT" and blocks.block_bytes <= _MAX_CACHED_BLOCK_BYTES
        return cls(transform, blocks, pool.blocks if is_cached else None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks.shape

    def read(self, window: Window) -> Values:
        if self.cache is None:
            return self.blocks.decode(window)
        try:
            return self.cache.read(self.blocks, window)
        except GDAL_ERRORS:
            if self.blocks.is_remote:
                raise
            return self.blocks.decode(window)  # the damage may lie beside the window

    def sample(self, window: Window) -> Values:
        """A few pixels. Their blocks are kept, unless they would be gone before they are mapped."""
        is_kept = self.blocks.is_kept_on_disk or math.prod(self.shape) * self.blocks.planes <= MEMORY_BYTES
        return self.read(window) if is_kept else self.blocks.decode(window)

    def load(self, window: Window) -> None:
        if self.cache:
            self.cache.load(self.blocks, window)
