"""One image's pixels in a window of the ground grid."""

from dataclasses import dataclass
from functools import partial

from mapgen.errors import InputError, SourceError
from mapgen.geo import Window
from mapgen.imagery.access import GDAL_ERRORS, cause_of
from mapgen.imagery.bands import Bands
from mapgen.imagery.colours import Colours, Mask, Rgb
from mapgen.imagery.discover import is_url
from mapgen.imagery.georeference import crs_of, place
from mapgen.imagery.handles import Handles
from mapgen.imagery.image import Image
from mapgen.imagery.raster import Raster
from mapgen.imagery.resample import resample


@dataclass(frozen=True)
class _Facts:
    """What is learned from a file when it is first read. A catalogue may be wrong about it."""

    crs: str
    width: int
    resolution_m: float
    overview_factors: list[int]
    colours: Colours


class Reader:
    def __init__(self, handles: Handles, bands: Bands | None) -> None:
        self.handles, self.bands = handles, bands
        self._facts: dict[str, _Facts] = {}

    def __reduce__(self) -> tuple[type["Reader"], tuple[Handles, Bands | None]]:
        return Reader, (self.handles, self.bands)

    def read(self, image: Image, window: Window) -> tuple[Rgb, Mask]:
        # The errors are not chained, because GDAL's may quote a signed URL.
        try:
            return self.handles.access.attempt(image.location, partial(self._read, image, window))
        except InputError as error:
            raise SourceError(f"Cannot use {image.uri}: {error}") from None
        except GDAL_ERRORS as error:
            remedy = "Check the network" if is_url(image.uri) else "Replace the file"
            raise SourceError(
                f"Cannot read {image.uri}: {cause_of(error)}. {remedy} and run the same command again."
            ) from None

    def _read(self, image: Image, window: Window) -> tuple[Rgb, Mask]:
        if image.id not in self._facts:
            self._facts[image.id] = self._learn(image)
        facts, wanted_m = self._facts[image.id], window.grid.resolution_m
        # Most programs build overviews by dropping pixels, so a local one is still averaged two by two.
        # Over a network, the bytes count for more.
        most = 1.02 * wanted_m / facts.resolution_m / (1 if is_url(image.uri) else 2)
        overview = sum(factor <= most for factor in facts.overview_factors)
        with self.handles.borrow(image.location, overview=overview) as dataset:
            native_m = facts.resolution_m * facts.width / dataset.width
            raster = Raster.reduced(dataset, facts.crs, facts.colours, native_m=native_m, wanted_m=wanted_m)
            return resample(raster, window)

    def _learn(self, image: Image) -> _Facts:
        trusted = self.handles.access.drivers is None
        with self.handles.borrow(image.location) as dataset:
            crs = crs_of(dataset, sidecars=trusted)
            _, resolution_m = place(crs, dataset.transform, dataset.width, dataset.height)
            factors = dataset.overviews(1) if trusted else []
            colours = Colours.of(dataset, self.bands, overviews=trusted)
            return _Facts(crs, dataset.width, resolution_m, factors, colours)
