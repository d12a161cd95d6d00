"""`map.qgz`: a QGIS project that shows the GeoPackage over the imagery."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import shapely
from pyproj import CRS

from mapgen.geo import LONLAT, Bounds, reproject, transformer, utm_crs, zone_of
from mapgen.geo.crs import is_nad83
from mapgen.qgis.styles import rules_for
from mapgen.store.run import BasemapLayer
from mapgen.writers.layers import OutputLayer
from mapgen.writers.render import render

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
    crs = _project_crs(rasters, bounds, view)
    # A raster in the project's own CRS is drawn pixel for pixel.
    systems = [crs if _own_crs(layer) == crs else layer.crs for layer in rasters]
    project = render(
        "mapgen.qgis",
        "project.qgs",
        title=title,
        crs=CRS(crs),
        lonlat=CRS(LONLAT),
        view=view and reproject(shapely.box(*view), LONLAT, crs).bounds,
        vectors=[layers[name] for name in _TOP_DOWN if name in layers],
        rasters=[(layer, CRS(system)) for layer, system in zip(rasters, systems, strict=True)],
        operations=_operations([LONLAT, *systems], crs),
        rules_for=rules_for,
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(path.with_suffix(".qgs").name, project)


def _own_crs(layer: BasemapLayer) -> str:
    """As a code, if it has one. Release 0.1 did not record the imagery's datum."""
    crs = CRS(layer.imagery_crs or layer.crs).to_2d()
    code = crs.to_epsg()
    return f"EPSG:{code}" if code else crs.to_wkt()


def _project_crs(rasters: Sequence[BasemapLayer], bounds: Bounds | None, view: Bounds | None) -> str:
    """The imagery's. Of several, the topmost that is made for the longitude in view."""
    systems = list(dict.fromkeys(map(_own_crs, rasters)))
    if len(systems) == 1:
        return systems[0]
    if not (bounds and view and bounds[2] - bounds[0] < _WIDEST_IN_UTM_DEG):
        return _WEB_MERCATOR
    middle = shapely.box(*view).centroid
    for system in systems:
        area = CRS(system).area_of_use
        if area is None or (middle.x - area.west) % 360 <= ((area.east - area.west) % 360 or 360):
            return system
    return systems[0] if systems else utm_crs(zone_of(middle.x))


def _operations(sources: Sequence[str], target: str) -> list[tuple[CRS, str]]:
    """mapgen's own way from each layer's CRS to a project on NAD83.

    Left to itself, QGIS would bridge the datums with the grids that it has, and draw the map 1 to 2 m off.
    """
    if not is_nad83(CRS(target)):
        return []
    others = (source for source in dict.fromkeys(sources) if source != target)
    return [(CRS(source), way) for source in others if (way := transformer(source, target).to_proj4())]
