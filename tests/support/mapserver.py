"""Debian's MapServer and MapCache on loopback, serving one raster. Both run as CGI programs."""

import os
import subprocess
from urllib.parse import urlencode

import rasterio

from tests.support.imagery_services import ImageryServer

MAP = """MAP
  NAME "county" EXTENT {extent} MAXSIZE 512
  PROJECTION "init=epsg:{epsg}" END
  WEB METADATA
    "wms_title" "county" "wms_enable_request" "*" "wms_srs" "{offered}" "wms_onlineresource" "{url}/mapserv?"
  END END
  LAYER
    NAME "ortho" TYPE RASTER STATUS ON DATA "{raster}" PROCESSING "BANDS=1,2,3" PROCESSING "RESAMPLE=BILINEAR"
    PROJECTION "init=epsg:{epsg}" END
    METADATA "wms_srs" "{offered}" END
  END
END"""
CACHE = """<mapcache>
  <cache name="disk" type="disk"><base>{folder}/tiles</base></cache>
  <source name="county" type="wms">
    <getmap><params><FORMAT>image/png</FORMAT><LAYERS>ortho</LAYERS><TRANSPARENT>true</TRANSPARENT></params></getmap>
    <http><url>{url}/mapserv</url></http>
  </source>
  <tileset name="ortho">
    <source>county</source><cache>disk</cache><format>{format}</format><metatile>2 2</metatile>
    <grid>GoogleMapsCompatible</grid><grid>WGS84</grid>
  </tileset>
  <format name="JPEG90" type="JPEG"><quality>90</quality></format>
  <service type="wmts" enabled="true"/><service type="gmaps" enabled="true"/>
  <locker type="disk"><directory>{folder}</directory></locker>
</mapcache>"""


class MapServer(ImageryServer):
    def __init__(self, raster, folder, *, offered="EPSG:26911 EPSG:3857 EPSG:4326", tile_format="PNG"):
        super().__init__({})
        with rasterio.open(raster) as dataset:
            place = {"extent": " ".join(map(str, dataset.bounds)), "epsg": dataset.crs.to_epsg()}
        files = {
            "county.map": MAP.format(url=self.url, raster=raster, offered=offered, **place),
            "mapserver.conf": f'CONFIG ENV MS_MAPFILE "{folder}/county.map" END END',
            "mapcache.xml": CACHE.format(url=self.url, folder=folder, format=tile_format),
        }
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        self._variables = {
            "MAPSERVER_CONFIG_FILE": str(folder / "mapserver.conf"),
            "MAPCACHE_CONFIG_FILE": str(folder / "mapcache.xml"),
            "PATH": os.defpath,
            "REQUEST_METHOD": "GET",
            "SERVER_NAME": "127.0.0.1",
            "SERVER_PORT": self.url.rpartition(":")[2],
        }

    def answer(self, path, query):
        program, _, rest = path[1:].partition("/")
        if program not in ("mapserv", "mapcache"):
            return 404, "text/plain", b""
        request = {"SCRIPT_NAME": f"/{program}", "PATH_INFO": f"/{rest}", "QUERY_STRING": urlencode(query)}
        output = subprocess.run(
            [f"/usr/lib/cgi-bin/{program}"], env=self._variables | request, capture_output=True, timeout=300
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = {
            key.lower(): value
            for key, _, value in (line.partition(": ") for line in head.decode().splitlines())
        }
        return int(headers.get("status", "200")[:3]), headers.get("content-type", ""), body
