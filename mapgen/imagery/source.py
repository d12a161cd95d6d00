"""What a mosaic needs from the place that its imagery comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from affine import Affine

from mapgen.geo import Window
from mapgen.imagery.bands import Bands
from mapgen.imagery.colours import Colours, Mask, Rgb
from mapgen.imagery.image import Image


@dataclass(frozen=True)
class ImagePixels:
    rgb: Rgb
    valid: Mask
    # Valid pixels that compression has mixed with a collar. An older image is better there, if there is one.
    degraded: Mask | None = None


@dataclass(frozen=True)
class QgisRaster:
    """What a virtual raster needs in order to show an image in QGIS without copying its pixels."""

    image: Image
    # A local path, or a name that starts with /vsi. It holds no token.
    gdal_path: str
    crs: str
    transform: Affine
    width: int
    height: int
    data_type: str
    block: tuple[int, int]
    colours: Colours

    @property
    def is_north_up(self) -> bool:
        return bool(self.transform.b == self.transform.d == 0 and self.transform.a > 0 > self.transform.e)


class ImageSource(Protocol):
    """Lists images and reads them. It is shared between threads, and pickled for other processes."""

    @property
    def images(self) -> Sequence[Image]:
        """In any order, and with unique ids."""

    @property
    def unreadable(self) -> Sequence[tuple[str, str]]:
        """The URI of each image that was left out, with the reason and the remedy."""

    @property
    def bands(self) -> Bands | None:
        """The user's choice of bands, if any."""

    def read(self, image: Image, window: Window) -> ImagePixels:
        """A pixel is the same in every window. A failure is a SourceError."""

    def identity(self, image: Image) -> str:
        """Changes when the image's pixels or their place may have changed, and not when a token does."""

    def local_files(self) -> set[Path]:
        """The files on disk whose change may change an image, also missing and unreadable ones."""

    def qgis_raster(self, image: Image) -> QgisRaster | None:
        """None if the image cannot be opened, or only with a token that must not be written down."""

    def close(self) -> None:
        """Release open files and connections. Reading opens them again."""


@runtime_checkable
class PrefetchingSource(Protocol):
    """An ImageSource that can download ahead of its reads."""

    def prefetch(self, image: Image, window: Window) -> None:
        """Download and keep what `read` will need. A failure is left for `read` to report."""
