"""ArcGIS ImageServers and MapServers. GDAL's driver calls the wrong operation, and hides their errors."""

import json
import logging
import math
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pyproj import CRS
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.sources.arcgis_catalogue import crs_of_reference, find_flights
from mapgen.sources.service_client import ServiceClient
from mapgen.sources.service_urls import ARCGIS_PATH, ServiceUrl
from mapgen.sources.tile_grid import DrawnImages, Service, TileGrid, lonlat_extent, metres_per_unit

_REVISION = ("fullExtent", "extent", "pixelSizeX", "meanValues", "layers", "editingInfo", "serviceItemId")

log = logging.getLogger(__name__)


def open_arcgis(
    client: ServiceClient,
    area: Geometry,
    *,
    bands: tuple[int, ...] | None,
    year: int | None,
    lists_flights: bool,
) -> Service:
    """`bands` are numbers from 1."""
    found = ARCGIS_PATH.match(client.url.base)
    assert found
    url, is_image_server = replace(client.url, base=found[1]), found[2].lower() == "imageserver"
    about = client.json(url.request(f="json"))
    abilities = str(about.get("capabilities", "")).lower()
    box = about.get("fullExtent") or about.get("extent") or {}
    crs = crs_of_reference(box.get("spatialReference") or about.get("spatialReference"))
    corners = [float(box.get(key) or 0) for key in ("xmin", "ymin", "xmax", "ymax")]
    has_tiles = about.get("tileInfo") and about.get("singleFusedMapCache", True)
    layer = f"show:{found[3]}" if (found[3] or "").isdecimal() else url.get("layers")
    tiles: tuple[TileGrid, ...] | DrawnImages
    if has_tiles and ("tilesonly" in abilities or not is_image_server):
        tiles = _stored_tiles(url, about)
        if layer:
            log.warning("%s stores one picture of all its layers, so the layer is ignored.", url.public)
    else:
        size = (
            min(int(about.get(key) or client.settings.request_px), client.settings.request_px)
            for key in ("maxImageHeight", "maxImageWidth")
        )
        side = min(size)  # a box whose shape differs from the image's is enlarged
        template, gdal_service = (
            _export_image(url, about, bands) if is_image_server else _export_map(url, layer)
        )
        datum = CRS(crs).datum if crs else None
        is_nad83 = datum is not None and datum.name.startswith(("NAD83", "North American Datum 1983"))
        tiles = DrawnImages(template, None, is_nad83, (side, side), False, gdal_service)
    service = Service(
        url,
        name=unquote(found[1].split("/")[-2]),
        tiles=tiles,
        extent=lonlat_extent(crs, corners) if crs else None,
        revision=[about.get(key) for key in _REVISION],
        credit=str(about.get("copyrightText") or ""),
    )
    if not is_image_server or not isinstance(tiles, DrawnImages):
        return service
    native_m = float(about.get("pixelSizeX") or 0) * metres_per_unit(crs, area.centroid)[0] if crs else 0
    service = replace(service, native_m=native_m if math.isfinite(native_m) else None, chooses_bands=True)
    can_lock = "lockraster" in str(about.get("allowedMosaicMethods") or "lockraster").lower()
    if not lists_flights or "catalog" not in abilities or not can_lock or url.get("mosaicRule"):
        return service
    if service.extent is not None and not service.extent.intersects(area):
        return service
    flights = find_flights(client, url, area, id_field=about.get("objectIdField") or "OBJECTID", year=year)
    most = max(1, int(about.get("maxMosaicImageCount") or service.max_locked_rasters))
    return replace(service, flights=flights, max_locked_rasters=most)


def lock_rule(raster_ids: list[int]) -> str:
    """The `mosaicRule` that pins a flight. Without it, the year may change from one request to the next."""
    return json.dumps(
        {"mosaicMethod": "esriMosaicLockRaster", "lockRasterIds": raster_ids}, separators=(",", ":")
    )


def _export_image(
    url: ServiceUrl, about: dict[str, Any], bands: tuple[int, ...] | None
) -> tuple[str, dict[str, str]]:
    count = int(about.get("bandCount") or 3)
    if bands is None and count < 3:
        raise InputError(
            f"{url.public} has one band of data, and the model needs RGB. Give colour imagery, "
            "or pass --bands gray to map it in grey, with less accuracy."
        )
    if bands and max(bands) > count:
        raise InputError(f"{url.public} has no band {max(bands)}, only {count}. Correct --bands.")
    band_ids = ",".join(str(number - 1) for number in bands) if bands else url.get("bandIds") or "0,1,2"
    # Asked for bytes, a server would clip deeper values. For a PNG it stretches them.
    is_bytes = str(about.get("pixelType", "U8")).upper() == "U8"
    form = {"format": "tiff", "pixelType": "U8"} if is_bytes else {"format": "png32"}
    operation = f"{url.base}/exportImage"
    template = url.request(
        operation, **_BOX, **form, bandIds=band_ids, interpolation="RSP_BilinearInterpolation"
    )
    return template, {
        "name": "AGS",
        "ServerUrl": url.request(operation, bandIds=band_ids),
        "ImageFormat": "jpgpng",
    }


def _export_map(url: ServiceUrl, layer: str | None) -> tuple[str, dict[str, str]]:
    operation = f"{url.base}/export"
    template = url.request(operation, **_BOX, format="png32", transparent="true", layers=layer)
    address = url.request(operation, layers=None)
    shown = {"ImageFormat": "png32", "Transparent": "true", "Layers": layer or ""}
    return template, {"name": "AGS", "ServerUrl": address if "?" in address else f"{address}?", **shown}


_BOX = {"bbox": "{bbox}", "bboxSR": "{wkid}", "imageSR": "{wkid}", "size": "{width},{height}", "f": "image"}


def _stored_tiles(url: ServiceUrl, about: dict[str, Any]) -> tuple[TileGrid, ...]:
    layout = about["tileInfo"]
    crs = crs_of_reference(layout.get("spatialReference") or about.get("spatialReference"))
    if crs is None:
        raise InputError(f"{url.public} has tiles in an unknown coordinate system. Give another service.")
    # Without blankTile=false, a missing tile may come as a grey one with a text on it.
    template = url.request(f"{url.base}/tile/{{z}}/{{y}}/{{x}}", blankTile="false")
    corner, shape = (
        (float(layout["origin"][axis]) for axis in "xy"),
        (int(layout["rows"]), int(layout["cols"])),
    )
    west, north = corner
    grids = [
        TileGrid(crs, west, north, (float(lod["resolution"]),) * 2, shape, template, str(int(lod["level"])))
        for lod in layout["lods"]
        if int(lod["level"]) <= int(about.get("maxLOD") or lod["level"])
    ]
    return tuple(sorted(grids, key=lambda grid: grid.pixel))
