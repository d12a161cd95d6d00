"""The ImageSource for a STAC catalogue. No scene is opened until its pixels are needed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

import shapely
from affine import Affine
from pyproj.exceptions import ProjError
from shapely import Geometry

from mapgen.config.network import redact, unsigned
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, SourceError
from mapgen.imagery.access import Access
from mapgen.imagery.bands import Bands
from mapgen.imagery.discover import is_http
from mapgen.imagery.gdal_source import GdalSource
from mapgen.imagery.georeference import locate
from mapgen.imagery.image import Image
from mapgen.imagery.pool import DatasetPool
from mapgen.sources.download import Downloader, MissingError, RemoteFile
from mapgen.sources.naip import find_scenes
from mapgen.sources.stac import Scene
from mapgen.sources.tokens import signer_for
from mapgen.store.files import fingerprint

# For an item that states none. Pixels are always read at the resolution that the file states.
_USUAL_RESOLUTION_M = 0.6
# Each costs a request at every start.
_MAX_STAMPED_SCENES, _STAMP_THREADS = 500, 8


class StacSource(GdalSource):
    def __init__(
        self, area: Geometry, settings: SourceSettings, *, year: int | None, bands: Bands | None
    ) -> None:
        images = [_image(scene) for scene in find_scenes(area, settings, year=year)]
        pool = DatasetPool(Access(settings=settings, signer=signer_for(settings)))
        # A catalogue's scenes are finished products, and sampling each would cost requests.
        super().__init__(images, pool, bands=bands, samples_pixels=False)

    def identity(self, image: Image) -> str:
        return fingerprint(super().identity(image), self._stamps.get(image.id))

    @cached_property
    def _stamps(self) -> dict[str, RemoteFile | None]:
        """The size and ETag of each scene, because few catalogues say when a file was replaced."""
        if len(self.images) > _MAX_STAMPED_SCENES:
            return {}
        downloader = Downloader(self._pool.access.settings, self._pool.access.signer)
        failed = threading.Event()

        def stamp(image: Image) -> RemoteFile | None:
            try:
                return None if failed.is_set() or not is_http(image.uri) else downloader.stat(image.location)
            except MissingError:
                return None
            except SourceError:  # reading it will fail too, and say why
                failed.set()
                return None

        stamps = [stamp(self.images[0])]  # alone, so that storage which refuses us is asked only once
        with ThreadPoolExecutor(_STAMP_THREADS) as pool:
            stamps += pool.map(stamp, self.images[1:])
        return {image.id: stamp for image, stamp in zip(self.images, stamps, strict=True)}


def _image(scene: Scene) -> Image:
    footprint, resolution_m = scene.footprint, scene.resolution_m or _USUAL_RESOLUTION_M
    if projection := scene.projection:
        # An item's geometry is rounded. Its projection fields give the file's exact outline,
        # and so the same map as a local copy. Some catalogues have the CRS wrong.
        with suppress(InputError, ProjError):
            exact, exact_m = locate(
                projection.crs, Affine(*projection.transform), projection.width, projection.height
            )
            if shapely.hausdorff_distance(exact, footprint) < 0.01 * footprint.length:
                footprint, resolution_m = exact, exact_m
    uri, version = redact(scene.url), fingerprint(unsigned(scene.url), scene.revision, scene.projection)
    private_uri = None if uri == scene.url else scene.url
    return Image(scene.id, uri, scene.date, footprint, resolution_m, version, private_uri)
