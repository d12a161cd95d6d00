"""The part of an ImageSource that is common to all images that GDAL opens by a path or a URL."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import quote, urlsplit

from rasterio.dtypes import dtype_rev, typename_fwd

from mapgen.errors import InputError, MapgenError, SourceError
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
from mapgen.imagery.source import QgisRaster


@dataclass(frozen=True)
class _Metadata:
    """Taken from the file itself on its first read, because a catalogue may be wrong."""

    crs: str
    width: int
    resolution_m: float
    overview_factors: list[int]
    colours: Colours


class GdalSource:
    def __init__(
        self,
        images: Sequence[Image],
        pool: DatasetPool,
        *,
        bands: Bands | None,
        unreadable: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.images, self.unreadable, self.bands = images, unreadable, bands
        self._pool = pool
        self._metadata: dict[str, _Metadata] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_metadata": {}}

    def read(self, image: Image, window: Window) -> tuple[Rgb, Mask]:
        # The errors are not chained, because GDAL's may quote a signed URL.
        try:
            return self._pool.access.attempt(image.location, partial(self._read, image, window))
        except InputError as error:
            raise SourceError(f"Cannot use {image.uri}: {error}") from None
        except GDAL_ERRORS as error:
            remedy = "Check the network" if is_url(image.uri) else "Replace the file"
            raise SourceError(
                f"Cannot read {image.uri}: {cause_of(error)}. {remedy} and run the same command again."
            ) from None

    def identity(self, image: Image) -> str:
        return image.version

    def qgis_raster(self, image: Image) -> QgisRaster | None:
        if image.private_uri:
            return None
        # Without retries: the map is finished, and should not wait for its background.
        access = self._pool.access
        access = replace(access, settings=access.settings.model_copy(update={"retries": 0}))
        with suppress(MapgenError, *GDAL_ERRORS):  # mapping has reported the cause
            return access.attempt(image.uri, partial(self._qgis_raster, image))
        return None

    def close(self) -> None:
        self._pool.forget()

    def _qgis_raster(self, image: Image) -> QgisRaster:
        with self._pool.borrow(image.uri) as file:
            return QgisRaster(
                image,
                gdal_path=gdal_path(image.uri),
                crs=crs_of(file, sidecars=True),
                transform=file.transform,
                width=file.width,
                height=file.height,
                data_type=typename_fwd[dtype_rev[file.dtypes[0]]],
                block=file.block_shapes[0],
                colours=Colours.of(file, self.bands, overviews=True),
            )

    def _read(self, image: Image, window: Window) -> tuple[Rgb, Mask]:
        if image.id not in self._metadata:
            self._metadata[image.id] = self._read_metadata(image)
        metadata, wanted_m = self._metadata[image.id], window.grid.resolution_m
        # Most overviews are built by dropping pixels, so a local file is read one level finer and averaged.
        # A URL is not, because that would download four times the bytes.
        most = 1.02 * wanted_m / metadata.resolution_m / (1 if is_url(image.uri) else 2)
        overview = sum(factor <= most for factor in metadata.overview_factors)
        with self._pool.borrow(image.location, overview=overview) as dataset:
            native_m = metadata.resolution_m * metadata.width / dataset.width
            raster = Raster.reduced(
                dataset, metadata.crs, metadata.colours, native_m=native_m, wanted_m=wanted_m
            )
            return resample(raster, window)

    def _read_metadata(self, image: Image) -> _Metadata:
        trusted = self._pool.access.drivers is None
        with self._pool.borrow(image.location) as dataset:
            crs = crs_of(dataset, sidecars=trusted)
            _, resolution_m = locate(crs, dataset.transform, dataset.width, dataset.height)
            factors = dataset.overviews(1) if trusted else []
            colours = Colours.of(dataset, self.bands, overviews=trusted)
            return _Metadata(crs, dataset.width, resolution_m, factors, colours)


def gdal_path(uri: str) -> str:
    if not is_url(uri) or uri.startswith("/"):
        return uri
    scheme, _, rest = uri.partition("://")
    if scheme.lower() in ("s3", "gs", "az"):
        return f"/vsi{scheme.lower()}/{rest}"
    if (urlsplit(uri).hostname or "").endswith(".blob.core.windows.net"):
        # GDAL can ask Planetary Computer for a token whenever it needs one.
        return f"/vsicurl?pc_url_signing=yes&url={quote(uri, safe='')}"
    return f"/vsicurl/{uri}"
