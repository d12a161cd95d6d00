"""NAIP served on loopback, for the real clients.

with serve_naip() as naip:
    naip.add(path, date="2020-06-01")
    open_imagery(Recipe(bbox=..., sources=naip.settings(tmp_path)))
"""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import rasterio
import requests
import shapely
from shapely.geometry import mapping

from mapgen.config.sources import SourceSettings
from mapgen.geo import LONLAT, reproject


class Naip:
    def __init__(self, url):
        self.url, self.items, self.files = url, [], {}

    def settings(self, folder, **fields):
        """Settings in which every service is on loopback, with a cache of their own and no pauses."""
        urls = {"stac_url": "stac", "token_url": "token", "overpass_url": "none", "geofabrik_url": "none"}
        urls["census_url"] = "none"
        usual = {key: f"{self.url}/{path}" for key, path in urls.items()}
        usual |= {"cache": Path(folder) / "cache", "retry_wait_s": 0, "overpass_wait_s": 0, "retries": 3}
        return SourceSettings(**usual | fields)

    def add(self, path, *, date="2020-06-01", state="ca", item_id=None, properties=None):
        """List a raster as Planetary Computer would. Returns its unsigned URL."""
        item_id = item_id or Path(path).stem
        with rasterio.open(path) as dataset:
            corners = reproject(shapely.box(*dataset.bounds), dataset.crs.to_wkt(), LONLAT)
            facts = {"gsd": dataset.res[0], "proj:epsg": dataset.crs.to_epsg(), "proj:shape": dataset.shape}
            facts["proj:transform"] = [*dataset.transform[:6], 0, 0, 1]
        outline = shapely.transform(corners, lambda xy: xy.round(6))
        facts |= {"datetime": f"{date}T16:00:00Z", "naip:year": date[:4], "naip:state": state}
        location = f"/naipeuwest/naip/v002/{len(self.files)}/{Path(path).name}"
        self.files[location] = str(path)
        item = {"type": "Feature", "stac_version": "1.0.0", "collection": "naip", "id": item_id, "links": []}
        item |= {
            "bbox": outline.bounds,
            "geometry": mapping(outline),
            "properties": facts | (properties or {}),
        }
        self.items.append(item | {"assets": {"image": {"href": self.url + location}}})
        self.set(items=self.items, files=self.files)
        return self.url + location

    def set(self, **state):
        """Change what STATE in stac_server.py lists, such as page_size, signed or token_uses."""
        return requests.post(f"{self.url}/control", json=state, timeout=30).json()

    def fail(self, route, *faults):
        """Spoil the next requests to "search", "token" or "blob", one for each fault.

        A fault is a status, None for a good answer, or one of: html, drop, hang, repeat (the first page),
        cut (half of a body), whole (a range is ignored).
        """
        self.set(faults=self.set()["faults"] | {route: faults})

    def expire_tokens(self):
        self.set(tokens={})

    def requests(self, route=None):
        return [entry for entry in self.set()["log"] if route in (None, entry["route"])]


@contextmanager
def serve_naip(*tls):
    """With the paths of a certificate and its key, it serves HTTPS."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stac_server.py"))]
    with subprocess.Popen([*command, *tls], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        try:
            yield Naip(f"http{'s' if tls else ''}://127.0.0.1:{int(server.stdout.readline())}")
        finally:
            server.kill()
