"""Any number of rasters, read as one picture on the ground grid."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.config.network import redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, SourceError
from mapgen.geo import Grid, Window
from mapgen.imagery.access import Access
from mapgen.imagery.bands import looks_infrared, parse_bands
from mapgen.imagery.combined import CombinedSource
from mapgen.imagery.dates import precedence
from mapgen.imagery.discover import find_rasters, is_url
from mapgen.imagery.files import FileSource
from mapgen.imagery.footprints import FootprintIndex, enclose
from mapgen.imagery.image import Image
from mapgen.imagery.source import ImageSource, PrefetchingSource
from mapgen.sources.service_urls import service_kind
from mapgen.store.files import fingerprint

if TYPE_CHECKING:
    from mapgen.imagery.services import ServiceSource

# Bounds the memory that resampling takes beside the result.
_PIECE_PX = 1024

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pixels:
    window: Window
    # (3, H, W), and 0 where not valid.
    rgb: NDArray[np.uint8]
    valid: NDArray[np.bool_]
    # The index into Mosaic.images of each pixel's image, or -1.
    source: NDArray[np.int32]


class Mosaic:
    """Safe to share between threads and to send to other processes. A pixel is the same in every window."""

    def __init__(self, source: ImageSource, *, area: Geometry | None = None) -> None:
        self.source, self.area = source, area
        # Where images overlap, the earlier in this list wins.
        self.images = sorted(source.images, key=precedence)
        # Files that were left out, each with the reason and the remedy.
        self.unreadable = list(source.unreadable)
        self._numbers = {image.id: number for number, image in enumerate(self.images)}
        self._index = FootprintIndex([image.footprint for image in self.images], area)

    @cached_property
    def footprint(self) -> Geometry:
        """The ground that images may cover within the area, in longitude and latitude."""
        covered = shapely.union_all([image.footprint for image in self.images])
        return covered if self.area is None else shapely.intersection(covered, self.area)

    def cells(self, resolution_m: float, size_px: int) -> Iterator[Window]:
        """The cells with imagery in their own zone, by zone, row and column."""
        for run in self._index.cell_rows(resolution_m, size_px):
            yield from run.cells(size_px)

    def count_cells(self, resolution_m: float, size_px: int) -> int:
        """The number of `cells`, without listing them."""
        return self._index.count_cells(resolution_m, size_px)

    def images_in(self, window: Window) -> list[Image]:
        """In order of precedence: the newest first."""
        return [self.images[number] for number, _ in self._covers(window, None)]

    def extent(self, window: Window, *, image: Image | None = None) -> Window | None:
        """The part of the window that imagery, or that image, may cover."""
        parts = [part for _, part in self._covers(window, image)]
        return enclose(parts) if parts else None

    def read(self, window: Window, *, image: Image | None = None) -> Pixels:
        """The newest valid pixels, or those of one image. Raises a SourceError that names a broken file."""
        rgb = np.zeros((3, *window.shape), dtype=np.uint8)
        source = np.full(window.shape, -1, dtype=np.int32)
        in_area = self._index.area_mask(window)
        wanted = np.ones(window.shape, dtype=bool) if in_area is None else in_area
        for number, part in self._covers(window, image):
            for piece in _pieces(part):
                down, across = piece.slices(window)
                if not wanted[down, across].any():  # an image that is hidden is not even opened
                    continue
                pixels = self.source.read(self.images[number], piece)
                take = settled = pixels.valid & wanted[down, across]
                if pixels.degraded is not None:
                    settled = take & ~pixels.degraded
                    take = settled | (take & (source[down, across] < 0))
                where = True if take.all() else take  # a plain copy is several times faster
                np.copyto(rgb[:, down, across], pixels.rgb, where=where)
                np.copyto(source[down, across], number, where=where)
                wanted[down, across] &= ~settled
        return Pixels(window, rgb, source >= 0, source)

    @cached_property
    def services(self) -> dict[Image, tuple["ServiceSource", Image]]:
        """The images that come from imagery services: each with its source, and as that source knows it."""
        remote = [image for image in self.images if is_url(image.uri)]
        if not remote:
            return {}
        from mapgen.imagery.services import ServiceSource

        source = self.source
        origins = {
            image: source.origin(image) if isinstance(source, CombinedSource) else (source, image)
            for image in remote
        }
        return {
            image: (origin, own)
            for image, (origin, own) in origins.items()
            if isinstance(origin, ServiceSource)
        }

    @cached_property
    def can_prefetch(self) -> bool:
        return isinstance(self.source, PrefetchingSource) and any(is_url(image.uri) for image in self.images)

    def prefetch(self, window: Window) -> None:
        """Download what `read` will probably need: not the images that lie under another's footprint."""
        if not isinstance(self.source, PrefetchingSource):
            return
        above: list[Window] = []
        for number, part in self._covers(window, None):
            hidden = shapely.union_all([_box(other) for other in above])
            if is_url(self.images[number].uri) and not hidden.covers(_box(part)):
                self.source.prefetch(self.images[number], part)
            above.append(part)

    def fingerprint(self) -> str:
        return self._fingerprint(self.images, self.area)

    def cell_fingerprint(self, window: Window) -> str:
        """Changes only with what lies in the window, so that replacing a file redoes only its cells."""
        return self._fingerprint(self.images_in(window), self._index.area_in(window))

    def close(self) -> None:
        """Close open files, so that Windows can delete them. Reading opens them again."""
        self.source.close()

    def _covers(self, window: Window, image: Image | None) -> list[tuple[int, Window]]:
        return self._index.covers(window, only=None if image is None else self._numbers[image.id])

    def _fingerprint(self, images: Iterable[Image], area: Geometry | None) -> str:
        contents = [(image.id, self.source.identity(image), image.date) for image in images]
        return fingerprint(contents, self.source.bands, None if area is None else shapely.normalize(area).wkb)


def open_mosaic(
    paths: Sequence[str | Path],
    *,
    area: Geometry | None = None,
    bands: str | None = None,
    drivers: Sequence[str] | None = None,
    settings: SourceSettings | None = None,
    year: int | None = None,
    resolution_m: float = 0.6,
    plans_only: bool = False,
) -> Mosaic:
    """Open rasters, folders, globs, archives, URLs and imagery services.

    `area`, in longitude and latitude, clips them. `drivers` is for files that are not trusted: each path
    is then one file in one of these GDAL formats, and nothing beside it is read.
    The last three options are for services: see `ServiceSource`.
    """
    if not paths:
        raise InputError("No imagery was given. Give a raster, a folder, a glob or a URL.")
    access = Access(None if drivers is None else tuple(drivers), settings or SourceSettings())
    chosen = parse_bands(bands) if bands else None
    addresses = [] if drivers else list(dict.fromkeys(filter(service_kind, map(str, paths))))
    sources: list[ImageSource] = []
    if files := [path for path in paths if str(path) not in addresses]:
        locations = find_rasters(files) if drivers is None else [str(Path(path).absolute()) for path in files]
        sources.append(FileSource(locations, access, bands=chosen, area=area))
    for address in addresses:
        from mapgen.imagery.services import ServiceSource  # a job on files need not import an HTTP client

        if area is None:
            raise InputError(
                f"{redact(address)} is an imagery service. Give --bbox, --area or --place with it."
            )
        sources.append(
            ServiceSource(
                address,
                area,
                access.settings,
                resolution_m=resolution_m,
                bands=chosen,
                year=year,
                plans_only=plans_only,
            )
        )
    mosaic = Mosaic(sources[0] if len(sources) == 1 else CombinedSource(sources), area=area)
    if chosen is None and drivers is None:
        _warn_of_infrared(mosaic)
    return mosaic


def _warn_of_infrared(mosaic: Mosaic) -> None:
    """Nothing in a colour-infrared file says what it is, so the middle of a few files is looked at."""
    local = [image for image in mosaic.images if not is_url(image.uri)]
    for image in local[:: len(local) // 3 + 1]:
        middle = image.footprint.centroid
        grid = Grid.at(middle.x, image.resolution_m)
        with suppress(SourceError):  # it is reported when its cell is mapped
            pixels = mosaic.read(grid.window(grid.to_metres(middle).bounds).expand(128), image=image)
            if looks_infrared(pixels.rgb[:, pixels.valid]):
                log.warning(
                    "%s looks like colour-infrared. If its plants are red, give --bands cir.", image.uri
                )
                return


def _box(window: Window) -> Geometry:
    return shapely.box(window.col, window.row, window.col + window.width, window.row + window.height)


def _pieces(window: Window) -> Iterator[Window]:
    for top, left in product(range(0, window.height, _PIECE_PX), range(0, window.width, _PIECE_PX)):
        width, height = min(_PIECE_PX, window.width - left), min(_PIECE_PX, window.height - top)
        yield Window(window.grid, window.col + left, window.row + top, width, height)
