"""The part of an ImageSource that is common to all images that GDAL opens by a path or a URL."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

from rasterio.dtypes import dtype_rev, typename_fwd

from mapgen.errors import InputError, MapgenError, SourceError
from mapgen.geo import Window
from mapgen.imagery.access import CACHE_BYTES, GDAL_ERRORS, cap_gdal_cache, cause_of, network_remedy
from mapgen.imagery.bands import Bands
from mapgen.imagery.colours import Colours
from mapgen.imagery.discover import is_url
from mapgen.imagery.georeference import arcgis_correction, compose, crs_of
from mapgen.imagery.identity import normal_path, stored_file
from mapgen.imagery.image import Image
from mapgen.imagery.pool import DatasetPool
from mapgen.imagery.pyramid import PyramidLevel
from mapgen.imagery.raster import RINGING_PX, Raster, grown
from mapgen.imagery.resample import load, resample
from mapgen.imagery.scene import SceneRadiometry
from mapgen.imagery.source import ImagePixels, QgisRaster
from mapgen.imagery.survey import Survey, survey_header, survey_pixels
from mapgen.imagery.vrt import members_of
from mapgen.store.files import fingerprint

T = TypeVar("T")


class GdalSource:
    def __init__(
        self,
        images: Sequence[Image],
        pool: DatasetPool,
        *,
        bands: Bands | None,
        unreadable: Sequence[tuple[str, str]] = (),
        samples_pixels: bool = True,
    ) -> None:
        """With `samples_pixels`, each file is checked for a collar, haze and underexposure."""
        self.images, self.unreadable, self.bands = images, unreadable, bands
        self._pool, self._samples_pixels = pool, samples_pixels
        self._scene = SceneRadiometry()
        self._surveys: dict[str, Survey] = {}
        self._levels: dict[tuple[str, int], PyramidLevel] = {}
        self._opening: dict[str, threading.RLock] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_surveys": {}, "_levels": {}, "_opening": {}}

    def read(self, image: Image, window: Window) -> ImagePixels:
        return self._attempt(image, partial(self._read, image, window))

    def prefetch(self, image: Image, window: Window) -> None:
        def fetch() -> None:
            load(self._raster(image, window.grid.resolution_m), window)

        self._pool.access.attempt_early(image.location, fetch)

    def identity(self, image: Image) -> str:
        shared = self._scene.key_of(image)
        return fingerprint(image.version, shared) if shared else image.version

    def local_files(self) -> set[Path]:
        found: set[str] = set()
        waiting = [*(image.uri for image in self.images), *(uri for uri, _ in self.unreadable)]
        while waiting:
            if is_url(uri := waiting.pop()) or (uri := normal_path(uri)) in found:
                continue
            found.add(uri)
            if uri.lower().endswith(".vrt"):
                with suppress(*GDAL_ERRORS):  # a broken VRT is reported when it is read
                    waiting += self._pool.access.attempt(uri, partial(self._members, uri))
        return {stored_file(uri) or Path(uri) for uri in found}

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
        self._pool.blocks.clear()
        cap_gdal_cache(CACHE_BYTES)

    def _members(self, location: str) -> list[str]:
        with self._pool.access.open(location) as dataset:
            return [member.location for member in members_of(dataset)]

    def _qgis_raster(self, image: Image) -> QgisRaster:
        with self._pool.borrow(image.uri) as file:
            return QgisRaster(
                image,
                gdal_path=gdal_path(image.uri),
                crs=crs_of(file, sidecars=True),
                transform=compose(arcgis_correction(file, sidecars=True), file.transform),
                width=file.width,
                height=file.height,
                data_type=typename_fwd[dtype_rev[file.dtypes[0]]],
                block=file.block_shapes[0],
                colours=(
                    self._surveys[image.id].colours
                    if image.id in self._surveys
                    else self._in_scene(image, Colours.of(file, self.bands, overviews=True))
                ),
            )

    def _in_scene(self, image: Image, colours: Colours) -> Colours:
        return replace(colours, white=self._scene.white_of(image, colours.white))

    def _attempt(self, image: Image, action: Callable[[], T]) -> T:
        # The errors are not chained, because GDAL's may quote a signed URL.
        try:
            return self._pool.access.attempt(image.location, action)
        except InputError as error:
            raise SourceError(f"Cannot use {image.uri}: {error}") from None
        except GDAL_ERRORS as error:
            if image.id in self._surveys:
                self._surveys[image.id].members.forget()
            cause = cause_of(error)
            remedy = network_remedy(cause) if is_url(image.uri) else "Replace the file"
            raise SourceError(
                f"Cannot read {image.uri}: {cause}. {remedy}, and run the same command again."
            ) from None

    def _header(self, image: Image) -> Survey:
        return survey_header(image.location, self._pool, self.bands)

    def _survey(self, image: Image) -> Survey:
        with self._lock_of(image):
            if image.id not in self._surveys:
                file = self._header(image)
                file = replace(file, colours=self._in_scene(image, file.colours))
                self._surveys[image.id] = (
                    survey_pixels(image.location, self._pool, file) if self._samples_pixels else file
                )
            return self._surveys[image.id]

    def _lock_of(self, image: Image) -> threading.RLock:
        """Threads reach a new file together, and one of them should read its header."""
        return self._opening.setdefault(image.id, threading.RLock())

    def _read(self, image: Image, window: Window) -> ImagePixels:
        file, raster = self._survey(image), self._raster(image, window.grid.resolution_m)
        if file.colours.has_noisy_collar:
            margin = math.ceil(RINGING_PX * file.resolution_m / window.grid.resolution_m) + 1
            outer = window.expand(margin)
            rgb, valid = resample(raster, outer)
            down, across = window.slices(outer)
            pixels = ImagePixels(
                rgb[:, down, across], valid[down, across], grown(~valid, margin)[down, across]
            )
        else:
            pixels = ImagePixels(*resample(raster, window))
        stretch = self._scene.stretch_of(image, file.levels)
        return replace(pixels, rgb=stretch.apply(pixels.rgb)) if stretch else pixels

    def _raster(self, image: Image, wanted_m: float) -> Raster:
        file = self._survey(image)
        # Most overviews are built by dropping pixels, so a local file is read one level finer and averaged.
        # A URL is not, because that would download four times the bytes.
        most = 1.02 * wanted_m / file.resolution_m / (1 if is_url(image.uri) else 2)
        overview = sum(factor <= most for factor in file.overview_factors)
        with self._lock_of(image):
            if (image.id, overview) not in self._levels:
                self._levels[image.id, overview] = file.level(image.location, self._pool, overview=overview)
            level = self._levels[image.id, overview]
        native_m = file.resolution_m * file.shape[1] / level.shape[1]
        step = Raster.step_for(native_m=native_m, wanted_m=wanted_m)
        return Raster(level, file.crs, file.colours, step, native_m * step, file.correction)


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
