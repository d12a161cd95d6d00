"""ArcGIS, WMS, WMTS and XYZ services on loopback, which draw local rasters as the real ones would.

with ImageryServer({1: Raster(path, date="2024-06-18")}) as server:
    open_mosaic([server.address("wms")], area=..., settings=server.settings(cache))
"""

import datetime
import json
import math
import re
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.io import MemoryFile
from rasterio.warp import Resampling, reproject

from mapgen.config.sources import SourceSettings
from mapgen.geo import LONLAT
from mapgen.geo import reproject as move
from tests.support.loopback import LoopbackServer

HALF_WORLD_M = math.pi * 6_378_137
PATHS = {
    "image": "/arcgis/rest/services/naip/conus/ImageServer",
    "map": "/arcgis/rest/services/ortho/MapServer",
    "cached map": "/arcgis/rest/services/cached/MapServer",
    "wms": "/geoserver/wms",
    "wmts": "/gwc/service/wmts",
    "rest wmts": "/rest/1.0.0/WMTSCapabilities.xml",
    "xyz": "/xyz/{z}/{x}/{y}.png",
    "tms": "/tms/{z}/{x}/{-y}.png",
}


def arcgis_error(code, message):
    return (
        200,
        "image/tiff",
        json.dumps({"error": {"code": code, "message": message, "details": []}}).encode(),
    )


def wms_error(message):
    report = (
        f"<ServiceExceptionReport><ServiceException>{message}</ServiceException></ServiceExceptionReport>"
    )
    return 200, "image/png", report.encode()


@dataclass
class Raster:
    path: Path
    date: str | None = None
    category: int = 1

    def __post_init__(self):
        with rasterio.open(self.path) as dataset:
            self.pixels, self.transform, self.crs = dataset.read(), dataset.transform, dataset.crs
            self.outline = move(shapely.box(*dataset.bounds), dataset.crs.to_wkt(), LONLAT)


class ImageryServer(LoopbackServer):
    """The attributes may be changed at any time. A later raster is drawn over an earlier one."""

    def __init__(self, rasters, **attributes):
        super().__init__()
        self.rasters, self.token, self.max_px, self.max_zoom, self.page_size = rasters, None, 4000, 19, 1000
        self.background = None  # transparent, or a grey
        self.layers, self.crs_names, self.wms_version = ["ortho"], ["EPSG:26911", "EPSG:3857"], "1.3.0"
        self.about, self.latency_s, self.tile_px = {}, 0, 256
        # Takes the box of an image, and may return another answer.
        self.spoil = lambda bounds: None
        self.images = []
        vars(self).update(attributes)

    def address(self, kind, query=""):
        return f"{self.url}{PATHS[kind]}{'?' if query else ''}{query}"

    def settings(self, cache, **changes):
        urls = dict.fromkeys(("stac_url", "overpass_url", "geofabrik_url", "census_url"), f"{self.url}/none")
        return SourceSettings(cache=cache, **urls | {"retry_wait_s": 0, "retries": 2} | changes)

    def answer(self, path, query):
        if self.token and query.get("token") != self.token:
            refusal = arcgis_error(498, f"Invalid token {query.get('token')}")
            return refusal if "arcgis" in path else (403, "text/plain", b"")
        if found := re.search(r"/(xyz|tms|tile|rest/ortho/default/web)/(?:web:)?(\d+)/(\d+)/(\d+)", path):
            z, a, b = map(int, found.groups()[1:])
            return self.tile(z, *{"xyz": (a, b), "tms": (a, 2**z - 1 - b)}.get(found[1], (b, a)))
        if "arcgis" in path:
            return self.arcgis(path.rpartition("/")[2], query, is_cached="cached" in path)
        if path == PATHS["wms"]:
            return self.wms(query)
        if query.get("request") == "GetTile":
            assert (query["layer"], query["style"], query["tilematrixset"]) == ("ortho", "default", "web")
            return self.tile(int(query["tilematrix"][4:]), int(query["tilecol"]), int(query["tilerow"]))
        return self.wmts(is_rest="rest" in path) if "wmts" in path.lower() else (404, "text/plain", b"")

    @property
    def bounds(self):
        return shapely.total_bounds([raster.outline for raster in self.rasters.values()]).tolist()

    def draw(self, crs, bounds, width, height, *, driver="PNG", only=None, bands=(0, 1, 2)):
        self.images.append(bounds)
        time.sleep(self.latency_s)
        if spoiled := self.spoil(bounds):
            return spoiled
        west, south, east, north = bounds
        picture, transform = (
            np.zeros((4, height, width), np.uint8),
            Affine((east - west) / width, 0, west, 0, (south - north) / height, north),
        )
        picture[:3] = self.background or 0
        for raster in (raster for number, raster in self.rasters.items() if only is None or number in only):
            source = np.concatenate([raster.pixels[list(bands)], np.full_like(raster.pixels[:1], 255)])
            drawn = np.zeros_like(picture)
            places = {"src_transform": raster.transform, "src_crs": raster.crs, "dst_transform": transform}
            reproject(source, drawn, **places, dst_crs=crs, resampling=Resampling.bilinear)
            np.copyto(picture, drawn, where=drawn[3] > 0)
        picture = picture if driver == "PNG" and self.background is None else picture[:3]
        return 200, f"image/{driver.lower()}", encode(picture, driver)

    def tile(self, z, x, y):
        size = 2 * HALF_WORLD_M / 2**z
        west, north = x * size - HALF_WORLD_M, HALF_WORLD_M - y * size
        box = shapely.box(west, north - size, west + size, north)
        if z > self.max_zoom or not move(box, "EPSG:3857", LONLAT).intersects(shapely.box(*self.bounds)):
            return 404, "text/html", b"<html>Not found</html>"
        driver = "PNG" if self.background is None else "JPEG"
        return self.draw("EPSG:3857", box.bounds, self.tile_px, self.tile_px, driver=driver)

    def arcgis(self, operation, query, *, is_cached):
        if operation in ("export", "exportImage"):
            width, height = map(int, query["size"].split(","))
            if max(width, height) > self.max_px:
                return arcgis_error(400, "The requested image exceeds the size limit.")
            rule = json.loads(query.get("mosaicrule", "{}"))
            only = rule.get("lockRasterIds")
            options = {
                "driver": "GTiff" if query["format"] == "tiff" else "PNG",
                "only": only and only[: self.about.get("maxMosaicImageCount", 20)],
                "bands": tuple(map(int, query.get("bandids", "0,1,2").split(","))),
            }
            return self.draw(f"EPSG:{query['imagesr']}", numbers(query["bbox"]), width, height, **options)
        about = self.catalogue(query) if operation == "query" else self.description(is_cached) | self.about
        return 200, "text/plain", json.dumps(about).encode()

    def description(self, is_cached):
        mercator = {"wkid": 102100, "latestWkid": 3857}
        box = move(shapely.box(*self.bounds), LONLAT, "EPSG:3857").bounds
        about = {
            "fullExtent": dict(
                zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True), spatialReference=mercator
            ),
            "maxImageWidth": 15000,
            "maxImageHeight": self.max_px,
            "pixelSizeX": 0.6,
            "bandCount": len(next(iter(self.rasters.values())).pixels),
            "pixelType": "U8",
            "capabilities": "Image,Metadata,Catalog",
            "copyrightText": "The county",
        }
        lods = [{"level": z, "resolution": HALF_WORLD_M / 128 / 2**z} for z in range(21)]
        layout = {"rows": 256, "cols": 256, "origin": {"x": -HALF_WORLD_M, "y": HALF_WORLD_M}, "lods": lods}
        cache = {"singleFusedMapCache": True, "tileInfo": layout | {"spatialReference": mercator}}
        return about | cache if is_cached else about

    def catalogue(self, query):
        features = []
        for number, raster in self.rasters.items():
            flown = (
                raster.date and datetime.datetime.fromisoformat(f"{raster.date}T18:00Z").timestamp() * 1000
            )
            fields = {"OBJECTID": number, "Category": raster.category, "acquisition_date": flown}
            if raster.outline.intersects(shapely.box(*numbers(query["geometry"]))):
                features.append(
                    {"attributes": fields, "geometry": {"rings": [list(raster.outline.exterior.coords)]}}
                )
        start = int(query.get("resultoffset", 0))
        more = {"exceededTransferLimit": start + self.page_size < len(features)}
        return {
            "features": features[start : start + self.page_size],
            "spatialReference": {"wkid": 4326},
        } | more

    def wms(self, query):
        is_new = self.wms_version == "1.3.0"
        tag = "CRS" if is_new else "SRS"
        if query["request"] == "GetMap":
            crs, box = query[tag.lower()], numbers(query["bbox"])
            width, height = int(query["width"]), int(query["height"])
            if (
                max(width, height) > self.max_px
                or crs not in self.crs_names
                or query["layers"] not in self.layers
            ):
                return wms_error("Cannot draw that")
            is_swapped = is_new and crs == LONLAT
            box = (box[1], box[0], box[3], box[2]) if is_swapped else box
            return self.draw(LONLAT if crs == "CRS:84" else crs, box, width, height)
        west, south, east, north = self.bounds
        text = (
            f'<WMS_Capabilities xmlns="http://www.opengis.net/wms" version="{self.wms_version}">'
            f"<Service><MaxWidth>{self.max_px}</MaxWidth><MaxHeight>{self.max_px}</MaxHeight></Service>"
            "<Capability><Request><GetMap><Format>image/jpeg</Format>"
            "<Format>image/png</Format></GetMap></Request>"
            f"<Layer><Name>all</Name>{''.join(f'<{tag}>{name}</{tag}>' for name in self.crs_names)}"
            f'<LatLonBoundingBox minx="{west}" miny="{south}" maxx="{east}" maxy="{north}"/>'
            f"{self.about.get('dimension', '')}"
            f"{''.join(f'<Layer><Name>{name}</Name></Layer>' for name in self.layers)}"
            "</Layer></Capability></WMS_Capabilities>"
        )
        return 200, "text/xml", text.encode()

    def wmts(self, *, is_rest):
        matrices = "".join(
            f"<TileMatrix><ows:Identifier>web:{z}</ows:Identifier>"
            f"<ScaleDenominator>{HALF_WORLD_M / 128 / 2**z / 0.00028}</ScaleDenominator>"
            f"<TopLeftCorner>{-HALF_WORLD_M} {HALF_WORLD_M}</TopLeftCorner>"
            "<TileWidth>256</TileWidth><TileHeight>256</TileHeight>"
            f"<MatrixWidth>{2**z}</MatrixWidth><MatrixHeight>{2**z}</MatrixHeight></TileMatrix>"
            for z in range(21)
        )
        host = self.about.get("tile_host", self.url)
        template = f"{host}/rest/ortho/{{Style}}/{{TileMatrixSet}}/{{TileMatrix}}/{{TileRow}}/{{TileCol}}.png"
        resource = f'<ResourceURL format="image/png" resourceType="tile" template="{template}"/>'
        text = (
            '<Capabilities xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows/1.1">'
            "<Contents><Layer><ows:Identifier>ortho</ows:Identifier><Format>image/png</Format>"
            "<Style><ows:Identifier>default</ows:Identifier></Style>"
            "<TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink>"
            f"{resource * is_rest}</Layer>"
            "<TileMatrixSet><ows:Identifier>web</ows:Identifier>"
            f"<ows:SupportedCRS>urn:ogc:def:crs:EPSG:6.18.3:3857</ows:SupportedCRS>{matrices}</TileMatrixSet>"
            "</Contents></Capabilities>"
        )
        return 200, "text/xml", text.encode()


def numbers(text):
    return tuple(map(float, text.split(",")))


def encode(picture, driver="PNG"):
    count, height, width = picture.shape
    options = {"PNG": {"zlevel": 1}, "JPEG": {"quality": 90}}.get(driver, {})
    with warnings.catch_warnings(action="ignore"), MemoryFile() as file:
        with file.open(
            driver=driver, count=count, height=height, width=width, dtype="uint8", **options
        ) as dataset:
            dataset.write(picture)
        return file.read()
