"""The imagery under the QGIS project: virtual rasters that point to the user's files and copy no pixel."""

import logging
import math
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from affine import Affine
from rasterio.dtypes import dtype_rev, typename_fwd

from mapgen.errors import InputError
from mapgen.geo import pinned
from mapgen.imagery.access import GDAL_ERRORS, Access
from mapgen.imagery.bands import Bands
from mapgen.imagery.colours import Colours
from mapgen.imagery.discover import is_url
from mapgen.imagery.georeference import crs_of
from mapgen.imagery.image import Image
from mapgen.outputs.render import render
from mapgen.store.run import RasterLayer

# Not .vrt, or a later search of the folder would take these for imagery.
BASEMAP_FILES = "basemap_*.xml"

# QGIS opens every layer at the start, and rotated or remote images each need their own.
_MAX_LAYERS = 32
_ARCHIVE = "/vsizip/"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Header:
    image: Image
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


def write_basemap(
    folder: Path, out: Path, images: list[Image], *, bands: Bands | None, relative: bool
) -> list[RasterLayer]:
    """Write to `folder` the files that will lie in `out`. Images and layers come with the topmost first."""
    groups: dict[tuple[str, str], list[_Header]] = defaultdict(list)
    remote = []
    for image in images:
        if image.private_uri:  # it opens only with a token, which must not be written
            continue
        if is_url(image.uri):
            numbers = bands.numbers if bands else (1, 2, 3)
            remote.append(RasterLayer(name=image.id, url=image.uri, bands=numbers))
            continue
        try:
            header = Access().attempt(image.uri, partial(_read_header, image, bands))
        except (InputError, *GDAL_ERRORS):
            log.warning("The QGIS project leaves out %s, which cannot be read.", image.uri)
            continue
        groups[header.crs, "" if header.is_north_up else image.id].append(header)

    layers = []
    for number, headers in enumerate(list(groups.values())[:_MAX_LAYERS], start=1):
        name = BASEMAP_FILES.replace("*", str(number))
        (folder / name).write_text(_virtual_raster(headers, out, relative=relative), encoding="utf-8")
        title = headers[0].image.id if len(headers) == 1 else f"{len(headers):,} images"
        layers.append(RasterLayer(name=title, file=name))
    if len(groups) + len(remote) > _MAX_LAYERS:
        log.warning("The QGIS project shows only the first %d layers of imagery.", _MAX_LAYERS)
    return (layers + remote)[:_MAX_LAYERS]


def _read_header(image: Image, bands: Bands | None) -> _Header:
    with Access().open(image.uri) as file:
        data_type, colours = typename_fwd[dtype_rev[file.dtypes[0]]], Colours.of(file, bands, overviews=True)
        crs = crs_of(file, sidecars=True)
        return _Header(
            image, crs, file.transform, file.width, file.height, data_type, file.block_shapes[0], colours
        )


def _virtual_raster(headers: list[_Header], out: Path, *, relative: bool) -> str:
    transform = headers[0].transform
    rectangles = [(0.0, 0.0, float(headers[0].width), float(headers[0].height))]
    if len(headers) > 1:
        west, north = min(h.transform.c for h in headers), max(h.transform.f for h in headers)
        across, down = min(h.transform.a for h in headers), max(h.transform.e for h in headers)
        transform = Affine(across, 0, west, 0, down, north)
        rectangles = [
            ((t.c - west) / across, (t.f - north) / down, h.width * t.a / across, h.height * t.e / down)
            for h in headers
            for t in [h.transform]
        ]
    sources = [
        (header, _link(header.image.uri, out, relative=relative), [round(value, 4) for value in rectangle])
        for header, rectangle in zip(headers, rectangles, strict=True)
    ]
    return render(
        "basemap.xml",
        width=math.ceil(max(col + width for col, _, width, _ in rectangles) - 0.001),
        height=math.ceil(max(row + height for _, row, _, height in rectangles) - 0.001),
        # The datum that the map was made in, so that QGIS does not shift one against the other.
        crs=pinned(headers[0].crs).to_wkt(),
        transform=transform.to_gdal(),
        sources=sources[::-1],  # the last is drawn on top
    )


def _link(uri: str, out: Path, *, relative: bool) -> tuple[str, bool]:
    """The path as the virtual raster names it, and whether that is relative to the output folder."""
    if not uri.startswith(_ARCHIVE):
        path, folder = Path(uri).resolve(), out.resolve()
        if relative or path.is_relative_to(folder):
            with suppress(ValueError):  # on Windows, no relative path leads to another drive
                return Path(os.path.relpath(path, folder)).as_posix(), True
        return path.as_posix(), False
    return uri, False
