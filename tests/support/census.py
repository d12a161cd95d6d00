"""The Census Bureau's boundary files on loopback: real names and columns, with made-up outlines."""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyogrio.raw
import shapely

from mapgen.config.sources import SourceSettings
from tests.support.loopback import LoopbackServer

ROWS = {
    "place": [
        ("Chico", "city", "CA"),
        ("Chico", "city", "TX"),
        ("Carson", "city", "CA"),
        ("Carson City", "", "NV"),
        ("Los Angeles", "city", "CA"),
        ("La Cañada Flintridge", "city", "CA"),
        ("Mountain View", "city", "CA"),
        ("Mountain View", "CDP", "CA"),
        ("Franklin", "CDP", "CA"),
        ("Franklin", "CDP", "CA"),
        ("San Buenaventura (Ventura)", "city", "CA"),
        ("Boise City", "city", "ID"),
        ("Coeur d'Alene", "city", "ID"),
        ("St. Louis", "city", "MO"),
        ("California", "city", "MO"),
        ("New York", "city", "NY"),
        ("Port Washington", "CDP", "NY"),
        ("Hempstead", "village", "NY"),
        ("Nashville-Davidson metropolitan government (balance)", "", "TN"),
        ("Washington", "city", "DC"),
        ("Davis", "town", "WV"),
    ],
    "county": [
        ("Butte", "County", "CA"),
        ("Butte", "County", "ID"),
        ("Boise", "County", "ID"),
        ("Los Angeles", "County", "CA"),
        ("Ventura", "County", "CA"),
        ("St. Louis", "County", "MO"),
        ("St. Louis", "city", "MO"),
        ("Orleans", "Parish", "LA"),
        ("Hampden", "County", "MA"),
    ],
    "state": [("California", "", "CA"), ("New York", "", "NY")],
    "cousub": [("Acton", "town", "MA"), ("Hampden", "town", "MA"), ("Hempstead", "town", "NY")],
}
_DIGITS = {"place": 7, "county": 5, "state": 2, "cousub": 10}


class CensusServer(LoopbackServer):
    """`outlines` replaces those of some labels, such as "Chico city, CA"."""

    def __init__(self, outlines=None, *, faults=()):
        super().__init__(faults)
        self.outlines, self.files = {}, {}
        for number, (layer, rows) in enumerate(ROWS.items()):
            shapes = []
            for row, (name, kind, state) in enumerate(rows):
                label = f"{name} {kind}".strip() + f", {state}"
                label = f"{label} ({layer})" if label in self.outlines else label
                box = shapely.box(row - 120, number + 35, row - 119.9, number + 35.1)
                shapes.append((outlines or {}).get(label, box))
                self.outlines[label] = shapes[-1]
            self.files[f"/cb_2025_us_{layer}_500k.zip"] = _zipped(layer, rows, shapes)

    def settings(self, cache, **changes):
        urls = dict.fromkeys(("stac_url", "overpass_url", "geofabrik_url"), f"{self.url}/none")
        urls["census_url"] = f"{self.url}/cb_2025_us_{{layer}}_500k.zip"
        return SourceSettings(cache=cache, **urls | {"retry_wait_s": 0, "retries": 2} | changes)

    def answer(self, path, query):
        return (200, "application/zip", self.files[path]) if path in self.files else (404, "text/plain", b"")


def _zipped(layer, rows, shapes):
    columns = {
        "GEOID": [f"{number + 1:0{_DIGITS[layer]}}" for number in range(len(rows))],
        "NAME": [name for name, _, _ in rows],
        "NAMELSAD": [f"{name} {kind}".strip() for name, kind, _ in rows],
        "STUSPS": [state for _, _, state in rows],
    }
    if layer == "state":
        del columns["NAMELSAD"]
    content = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content, "w") as archive:
        pyogrio.raw.write(
            Path(folder, f"cb_2025_us_{layer}_500k.shp"),
            shapely.to_wkb(shapes),
            [np.array(values, object) for values in columns.values()],
            list(columns),
            geometry_type="Polygon",
            crs="EPSG:4269",
            encoding="UTF-8",
        )
        for file in Path(folder).iterdir():
            archive.write(file, file.name)
    return content.getvalue()
