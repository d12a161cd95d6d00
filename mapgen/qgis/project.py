"""`map.qgz`: a QGIS project that shows the GeoPackage over the imagery."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import shapely
from pyproj import CRS

from mapgen.export.layers import OutputLayer
from mapgen.export.render import render
from mapgen.geo import LONLAT, Bounds, reproject, utm_crs, zone_of
from mapgen.qgis.styles import rules_for
from mapgen.store.run import BasemapLayer

_TOP_DOWN = ("unconfirmed_buildings", "unconfirmed_roads", "buildings", "roads", "coverage")
_WEB_MERCATOR = "EPSG:3857"
_WIDEST_IN_UTM_DEG = 15


def write_project(
    path: Path,
    layers: Mapping[str, OutputLayer],
    rasters: Sequence[BasemapLayer],
    *,
    title: str,
    bounds: Bounds | None,
    view: Bounds | None,
) -> None:
    """`bounds` holds the whole map, and the project opens on `view`."""
    crs = _WEB_MERCATOR
    if bounds and view and bounds[2] - bounds[0] < _WIDEST_IN_UTM_DEG:
        crs = utm_crs(zone_of((view[0] + view[2]) / 2))
    project = render(
        "mapgen.qgis",
        "project.qgs",
        title=title,
        crs=CRS(crs),
        lonlat=CRS(LONLAT),
        view=view and reproject(shapely.box(*view), LONLAT, crs).bounds,
        vectors=[layers[name] for name in _TOP_DOWN if name in layers],
        rasters=[(layer, CRS(layer.crs)) for layer in rasters],
        rules_for=rules_for,
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(path.with_suffix(".qgs").name, project)
