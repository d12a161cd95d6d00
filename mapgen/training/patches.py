"""Cutting single images into patches, and splitting those into training and validation ground."""

import math
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import islice, pairwise

import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.geo import Grid, Window, zone_of, zone_strip
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic
from mapgen.store.files import fingerprint

CORE_PX = 320
# Wide enough to hold the rest of a house whose middle lies in the core.
MARGIN_PX = 32
MAX_VALIDATION_PATCHES = 120
_MIN_SIDE_PX = 16


@dataclass(frozen=True)
class Patch:
    """The cores of an image's patches tile it. A window adds a margin where the image goes on."""

    # Changes when its pixels do.
    key: str
    image: Image
    # The image's place in the order in which images win a pixel.
    rank: int
    core: Window
    window: Window
    subset: str = ""
    validation: bool = False


def choose_patches(
    mosaic: Mosaic,
    resolution_m: float,
    *,
    max_patches: int,
    images: Container[Image] | None = None,
    is_preferred: Callable[[Patch], bool] | None = None,
) -> list[Patch]:
    """All patches, or past `max_patches` an equal number from each image, scattered over it.

    They come in the order of choice, so the start of the list is an even sample too.
    """
    ranked = sorted(enumerate(mosaic.images), key=lambda item: _scatter(item[1].id))
    streams = [
        _preferred_first(_patches_of(mosaic, image, rank, resolution_m), is_preferred)
        for rank, image in ranked
        if images is None or image in images
    ]
    chosen: list[Patch] = []
    while streams and len(chosen) < max_patches:
        turn = list(islice(((stream, next(stream, None)) for stream in streams), max_patches - len(chosen)))
        chosen += [patch for _, patch in turn if patch]
        streams = streams[len(turn) :] + [stream for stream, patch in turn if patch]
    return chosen


def split_by_ground(patches: Sequence[Patch], labelled: Sequence[bool], share: float) -> list[Patch]:
    """Hold out blocks of ground, in every image of them, until they hold a share of the labelled patches.

    The last block with labels always stays for training, so a tiny scene may get no validation.
    """
    blocks = [_block_of(patch) for patch in patches]
    useful = [block for block, has_labels in zip(blocks, labelled, strict=True) if has_labels]
    wanted = min(MAX_VALIDATION_PATCHES, math.ceil(share * len(useful)))
    held: set[str] = set()
    for block in sorted(set(useful), key=_scatter)[:-1]:
        if wanted <= 0:
            break
        held.add(block)
        wanted -= useful.count(block)
    return [replace(patch, validation=block in held) for patch, block in zip(patches, blocks, strict=True)]


def held_out_mask(patch: Patch, validation: Sequence[Patch]) -> NDArray[np.bool_]:
    """The pixels of a training patch that lie on validation ground, through its margin or another image."""
    mask = np.zeros(patch.window.shape, bool)
    for other in validation:
        shared = other.core.intersection(patch.window) if other.core.grid == patch.core.grid else None
        if shared:
            mask[shared.slices(patch.window)] = True
    return mask


def read_pixels(mosaic: Mosaic, patch: Patch) -> NDArray[np.uint8]:
    """Red, green, blue, and 255 where the image is valid, as (H, W, 4)."""
    pixels = mosaic.read(patch.window, image=patch.image)
    return np.dstack([*pixels.rgb, pixels.valid.astype(np.uint8) * 255])


def _preferred_first(
    patches: Iterator[Patch], is_preferred: Callable[[Patch], bool] | None
) -> Iterator[Patch]:
    others = []
    for patch in patches:
        if is_preferred is None or is_preferred(patch):
            yield patch
        else:
            others.append(patch)
    yield from others


def _patches_of(mosaic: Mosaic, image: Image, rank: int, resolution_m: float) -> Iterator[Patch]:
    ground = image.footprint if mosaic.area is None else shapely.intersection(image.footprint, mosaic.area)
    if ground.is_empty:
        return
    identity = image.id, mosaic.source.identity(image), mosaic.source.bands
    west, _, east, _ = ground.bounds
    for zone in range(zone_of(west), zone_of(east) + 1):
        grid, part = Grid(zone, resolution_m), shapely.intersection(ground, zone_strip(zone))
        if part.area == 0:
            continue
        part_m = grid.to_metres(part)
        extent = grid.window(part_m.bounds)
        if min(extent.shape) < _MIN_SIDE_PX:
            continue
        cores = [
            Window(grid, left, top, right - left, bottom - top)
            for top, bottom in _even_spans(extent.row, extent.height)
            for left, right in _even_spans(extent.col, extent.width)
        ]
        for core in sorted(cores, key=lambda core: _scatter(core.key)):
            if part_m.intersects(shapely.box(*core.bounds_m)):
                window = core.expand(MARGIN_PX).intersection(extent) or core
                yield Patch(fingerprint(identity, astuple(window)), image, rank, core, window)


def _even_spans(start: int, length: int) -> Iterator[tuple[int, int]]:
    count = math.ceil(length / CORE_PX)
    return pairwise(start + length * index // count for index in range(count + 1))


def _block_of(patch: Patch) -> str:
    core = patch.core
    col, row = core.col + core.width // 2, core.row + core.height // 2
    return f"{core.grid.zone}_{col // (CORE_PX // 2)}_{row // (CORE_PX // 2)}"


def _scatter(text: str) -> int:
    return zlib.crc32(text.encode())
