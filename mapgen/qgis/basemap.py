"""The imagery under the QGIS project: virtual rasters that point to the user's files and copy no pixel."""

import logging
import math
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from affine import Affine

from mapgen.config.recipe import Recipe
from mapgen.geo import pinned
from mapgen.imagery.discover import is_url
from mapgen.imagery.mosaic import Mosaic
from mapgen.imagery.source import QgisRaster
from mapgen.store.run import BasemapLayer
from mapgen.store.schema import BASEMAP_FILES
from mapgen.writers.render import render

# QGIS opens every layer at the start, and each rotated image needs its own.
_MAX_LAYERS = 32
# Each costs a request.
_MAX_REMOTE = 100

log = logging.getLogger(__name__)


def write_basemap(folder: Path, out: Path, mosaic: Mosaic, recipe: Recipe) -> list[BasemapLayer]:
    """Write to `folder` the files that will lie in `out`. Images and layers come with the topmost first."""
    images = mosaic.images
    shown = [image for image in images if not is_url(image.uri)]
    shown += [image for image in images if is_url(image.uri) and image not in mosaic.services][:_MAX_REMOTE]
    groups: dict[tuple[str, str], list[QgisRaster]] = defaultdict(list)
    for header in filter(None, map(mosaic.source.qgis_raster, shown)):
        groups[header.crs, "" if header.is_north_up else header.image.id].append(header)

    layers, kept = [], list(groups.values())[:_MAX_LAYERS]
    for number, headers in enumerate(kept, start=1):
        # The datum that the map was made in, so that QGIS does not shift one against the other.
        crs, name = pinned(headers[0].crs), BASEMAP_FILES.replace("[0-9]*", str(number))
        text = _virtual_raster(
            headers, crs.to_wkt(), out, relative=recipe.outputs.imagery_paths == "relative"
        )
        (folder / name).write_text(text, encoding="utf-8")
        title = headers[0].image.id if len(headers) == 1 else f"{len(headers):,} images"
        layers.append(_layer(title, name, headers[0].crs))
    services = _service_layers(folder, mosaic, first=len(layers) + 1) if mosaic.services else []
    layers += services
    if (count := sum(map(len, kept)) + len(services)) < len(images):
        log.info("The QGIS project shows %d of the %d images.", count, len(images))
    return layers


def _layer(title: str, file: str, own_crs: str) -> BasemapLayer:
    crs = pinned(own_crs)
    code = crs.to_epsg()
    return BasemapLayer(
        name=title, file=file, crs=f"EPSG:{code}" if code else crs.to_wkt(), imagery_crs=own_crs
    )


def _service_layers(folder: Path, mosaic: Mosaic, *, first: int) -> list[BasemapLayer]:
    from mapgen.qgis.service_layer import service_layer  # a job on files need not import an HTTP client

    layers: list[BasemapLayer] = []
    for image, origin in list(mosaic.services.items())[:_MAX_LAYERS]:
        if described := service_layer(*origin):
            name = BASEMAP_FILES.replace("[0-9]*", str(first + len(layers)))
            (folder / name).write_text(described[0], encoding="utf-8")
            layers.append(_layer(image.id, name, described[1]))
    return layers


def _virtual_raster(headers: list[QgisRaster], wkt: str, out: Path, *, relative: bool) -> str:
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
        (header, _link(header.gdal_path, out, relative=relative), [round(value, 4) for value in rectangle])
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
    if not uri.startswith("/vsi"):
        path, folder = Path(uri).resolve(), out.resolve()
        if relative or path.is_relative_to(folder):
            with suppress(ValueError):  # on Windows, no relative path leads to another drive
                return Path(os.path.relpath(path, folder)).as_posix(), True
        return path.as_posix(), False
    return uri, False
