"""One image's pixels in a window of the ground grid."""

from dataclasses import dataclass
from functools import partial

from mapgen.errors import InputError, SourceError
from mapgen.geo import Window
from mapgen.imagery.access import GDAL_ERRORS, cause_of
from mapgen.imagery.bands import Bands
from mapgen.imagery.colours import Colours, Mask, Rgb
from mapgen.imagery.discover import is_url
from mapgen.imagery.georeference import crs_of, locate
from mapgen.imagery.image import Image
from mapgen.imagery.pool import DatasetPool
from mapgen.imagery.raster import Raster
from mapgen.imagery.resample import resample


@dataclass(frozen=True)
class _Metadata:
    """What is learned from a file when it is first read. A catalogue may be wrong about it."""

    crs: str
    width: int
    resolution_m: float
    overview_factors: list[int]
    colours: Colours


class Reader:
    def __init__(self, pool: DatasetPool, bands: Bands | None) -> None:
        self.pool, self.bands = pool, bands
        self._metadata: dict[str, _Metadata] = {}

    def __reduce__(self) -> tuple[type["Reader"], tuple[DatasetPool, Bands | None]]:
        return Reader, (self.pool, self.bands)

    def read(self, image: Image, window: Window) -> tuple[Rgb, Mask]:
        # The errors are not chained, because GDAL's may quote a signed URL.
        try:
            return self.pool.access.attempt(image.location, partial(self._read, image, window))
        except InputError as error:
            raise SourceError(f"Cannot use {image.uri}: {error}") from None
        except GDAL_ERRORS as error:
            remedy = "Check the network" if is_url(image.uri) else "Replace the file"
            raise SourceError(
                f"Cannot read {image.uri}: {cause_of(error)}. {remedy} and run the same command again."
            ) from None

    def _read(self, image: Image, window: Window) -> tuple[Rgb, Mask]:
        if image.id not in self._metadata:
            self._metadata[image.id] = self._read_metadata(image)
        metadata, wanted_m = self._metadata[image.id], window.grid.resolution_m
        # Most programs build overviews by dropping pixels, so a local one is still averaged two by two.
        # Over a network, the bytes count for more.
        most = 1.02 * wanted_m / metadata.resolution_m / (1 if is_url(image.uri) else 2)
        overview = sum(factor <= most for factor in metadata.overview_factors)
        with self.pool.borrow(image.location, overview=overview) as dataset:
            native_m = metadata.resolution_m * metadata.width / dataset.width
            raster = Raster.reduced(
                dataset, metadata.crs, metadata.colours, native_m=native_m, wanted_m=wanted_m
            )
            return resample(raster, window)

    def _read_metadata(self, image: Image) -> _Metadata:
        trusted = self.pool.access.drivers is None
        with self.pool.borrow(image.location) as dataset:
            crs = crs_of(dataset, sidecars=trusted)
            _, resolution_m = locate(crs, dataset.transform, dataset.width, dataset.height)
            factors = dataset.overviews(1) if trusted else []
            colours = Colours.of(dataset, self.bands, overviews=trusted)
            return _Metadata(crs, dataset.width, resolution_m, factors, colours)
