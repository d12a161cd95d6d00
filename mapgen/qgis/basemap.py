"""The imagery under the QGIS project: virtual rasters that point to the user's files and copy no pixel."""

import logging
import math
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from affine import Affine
from rasterio.dtypes import dtype_rev, typename_fwd

from mapgen.config.recipe import Recipe
from mapgen.errors import MapgenError
from mapgen.export.render import render
from mapgen.geo import pinned
from mapgen.imagery.access import GDAL_ERRORS, Access
from mapgen.imagery.bands import Bands, parse_bands
from mapgen.imagery.colours import Colours
from mapgen.imagery.discover import is_url
from mapgen.imagery.georeference import crs_of
from mapgen.imagery.image import Image
from mapgen.store.run import BasemapLayer
from mapgen.store.schema import BASEMAP_FILES

# QGIS opens every layer at the start, and each rotated image needs its own.
_MAX_LAYERS = 32
# Each costs a request.
_MAX_REMOTE = 100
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


def write_basemap(folder: Path, out: Path, images: list[Image], recipe: Recipe) -> list[BasemapLayer]:
    """Write to `folder` the files that will lie in `out`. Images and layers come with the topmost first."""
    # An image that opens only with the user's token is left out, because the token must not be written.
    shown = [image for image in images if not is_url(image.uri)]
    shown += [image for image in images if is_url(image.uri) and not image.private_uri][:_MAX_REMOTE]
    access, bands = _access(recipe), parse_bands(recipe.bands) if recipe.bands else None
    groups: dict[tuple[str, str], list[_Header]] = defaultdict(list)
    for image in shown:
        with suppress(MapgenError, *GDAL_ERRORS):  # counted below; mapping has reported the cause
            header = access.attempt(image.uri, partial(_read_header, access, image, bands))
            groups[header.crs, "" if header.is_north_up else image.id].append(header)

    layers, kept = [], list(groups.values())[:_MAX_LAYERS]
    for number, headers in enumerate(kept, start=1):
        # The datum that the map was made in, so that QGIS does not shift one against the other.
        crs, name = pinned(headers[0].crs), BASEMAP_FILES.replace("*", str(number))
        text = _virtual_raster(
            headers, crs.to_wkt(), out, relative=recipe.outputs.imagery_paths == "relative"
        )
        (folder / name).write_text(text, encoding="utf-8")
        title = headers[0].image.id if len(headers) == 1 else f"{len(headers):,} images"
        code = crs.to_epsg()
        layers.append(BasemapLayer(name=title, file=name, crs=f"EPSG:{code}" if code else crs.to_wkt()))
    if (count := sum(map(len, kept))) < len(images):
        log.info("The QGIS project shows %d of the %d images.", count, len(images))
    return layers


def _access(recipe: Recipe) -> Access:
    """Without retries: the map is finished, and should not wait for its backdrop."""
    settings = recipe.sources.model_copy(update={"retries": 0})
    if recipe.imagery or not (recipe.bbox or recipe.area):
        return Access(settings=settings)
    from mapgen.sources.tokens import signer_for  # slow to import, and local files do without it

    return Access(settings=settings, signer=signer_for(settings))


def _read_header(access: Access, image: Image, bands: Bands | None) -> _Header:
    with access.open(image.uri) as file:
        data_type, colours = typename_fwd[dtype_rev[file.dtypes[0]]], Colours.of(file, bands, overviews=True)
        crs = crs_of(file, sidecars=True)
        return _Header(
            image, crs, file.transform, file.width, file.height, data_type, file.block_shapes[0], colours
        )


def _virtual_raster(headers: list[_Header], wkt: str, out: Path, *, relative: bool) -> str:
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
        "mapgen.qgis",
        "basemap.xml",
        width=math.ceil(max(col + width for col, _, width, _ in rectangles) - 0.001),
        height=math.ceil(max(row + height for _, row, _, height in rectangles) - 0.001),
        crs=wkt,
        transform=transform.to_gdal(),
        sources=sources[::-1],  # the last is drawn on top
    )


def _link(uri: str, out: Path, *, relative: bool) -> tuple[str, bool]:
    """The path as the virtual raster names it, and whether that is relative to the output folder."""
    if is_url(uri):
        scheme, _, rest = uri.partition("://")
        if uri.startswith("/"):  # already in GDAL's own form
            return uri, False
        if scheme.lower() in ("s3", "gs", "az"):
            return f"/vsi{scheme.lower()}/{rest}", False
        # GDAL can ask Planetary Computer for a token whenever it needs one.
        signed = (urlsplit(uri).hostname or "").endswith(".blob.core.windows.net")
        return (
            f"/vsicurl?pc_url_signing=yes&url={quote(uri, safe='')}" if signed else f"/vsicurl/{uri}",
            False,
        )
    if not uri.startswith(_ARCHIVE):
        path, folder = Path(uri).resolve(), out.resolve()
        if relative or path.is_relative_to(folder):
            with suppress(ValueError):  # on Windows, no relative path leads to another drive
                return Path(os.path.relpath(path, folder)).as_posix(), True
        return path.as_posix(), False
    return uri, False
