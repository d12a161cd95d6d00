"""Keeping mapgen's longitudes and latitudes on the imagery in QGIS."""

from __future__ import annotations

from qgis.core import QgsCoordinateReferenceSystem, QgsProject, QgsRasterLayer


def lonlat_for(imagery_crs: QgsCoordinateReferenceSystem) -> QgsCoordinateReferenceSystem:
    """mapgen reads NAD83 as WGS 84. Given datum grids, QGIS would move its map a metre off such imagery."""
    geographic = QgsCoordinateReferenceSystem(imagery_crs.geographicCrsAuthId())
    is_nad83 = geographic.description().startswith("NAD83")
    return geographic if is_nad83 else QgsCoordinateReferenceSystem("EPSG:4326")


def shown_imagery(project: QgsProject) -> QgsRasterLayer | None:
    """The topmost raster layer that is switched on."""
    shown = project.layerTreeRoot().checkedLayers()
    return next((layer for layer in shown if isinstance(layer, QgsRasterLayer)), None)


def lonlat_in(project: QgsProject) -> QgsCoordinateReferenceSystem:
    imagery = shown_imagery(project)
    return lonlat_for(project.crs() if imagery is None else imagery.crs())
