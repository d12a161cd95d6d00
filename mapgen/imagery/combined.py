"""Several sources of imagery as one, such as two services, or a service and some files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mapgen.geo import Window
from mapgen.imagery.image import Image
from mapgen.imagery.source import ImagePixels, ImageSource, PrefetchingSource, QgisRaster


class CombinedSource:
    def __init__(self, sources: Sequence[ImageSource]) -> None:
        self.sources, self.bands = sources, sources[0].bands
        self.unreadable = [entry for source in sources for entry in source.unreadable]
        self._origins: dict[str, tuple[ImageSource, Image]] = {}
        for number, source in enumerate(sources, 1):
            for image in source.images:
                self._origins[f"{image.id}#{number}" if image.id in self._origins else image.id] = (
                    source,
                    image,
                )
        self.images = [replace(image, id=name) for name, (_, image) in self._origins.items()]

    def origin(self, image: Image) -> tuple[ImageSource, Image]:
        """The image's own source, and the image as that knows it."""
        return self._origins[image.id]

    def read(self, image: Image, window: Window) -> ImagePixels:
        source, own = self.origin(image)
        return source.read(own, window)

    def prefetch(self, image: Image, window: Window) -> None:
        source, own = self.origin(image)
        if isinstance(source, PrefetchingSource):
            source.prefetch(own, window)

    def identity(self, image: Image) -> str:
        source, own = self.origin(image)
        return source.identity(own)

    def local_files(self) -> set[Path]:
        return {file for source in self.sources for file in source.local_files()}

    def qgis_raster(self, image: Image) -> QgisRaster | None:
        source, own = self.origin(image)
        return source.qgis_raster(own)

    def close(self) -> None:
        for source in self.sources:
            source.close()
