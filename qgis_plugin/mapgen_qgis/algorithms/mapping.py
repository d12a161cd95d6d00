"""`mapgen predict`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterRasterLayer,
)

from . import parameters
from .base import MapCommand
from .inputs import Inputs

NAIP_DATUM = "EPSG:4269"


class MapRaster(MapCommand):
    """Finds the buildings and roads in aerial imagery of about 0.3 to 1 m.

    Without an extent or polygons, the whole layer is mapped. An ArcGIS, WMS, WMTS or XYZ layer
    needs one of them. mapgen reads the layer's source, so its style in QGIS does not count.

    After a cancel or a failure, the same output folder goes on where it stopped. Choose a folder of your own
    to keep the map, and to review it.
    """

    ID, TITLE = "mapraster", "Map a raster layer"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        return [
            QgsProcessingParameterRasterLayer("INPUT", "Imagery"),
            *parameters.area(),
            parameters.model(),
            parameters.bands(),
            parameters.quality(),
            parameters.recipe(),
            parameters.output_folder(),
        ]

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        where = [f"--imagery={inputs.imagery('INPUT')}", *inputs.area(), *inputs.flags("BANDS")]
        return _predict(where, inputs, folder)


class MapNaip(MapCommand):
    """Finds buildings and roads anywhere in the contiguous US. Give an extent, polygons or a place.

    The imagery, NAIP, is streamed from Microsoft's Planetary Computer, without an account. Without a year,
    each state's newest is used.

    After a cancel or a failure, the same output folder goes on where it stopped. Choose a folder of your own
    to keep the map, and to review it.
    """

    ID, TITLE = "mapnaip", "Map NAIP"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        return [
            *parameters.area(),
            parameters.place(),
            parameters.year("YEAR", "Year"),
            parameters.model(),
            parameters.quality(),
            parameters.recipe(),
            parameters.output_folder(),
        ]

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        where = [*inputs.area(required=True), *inputs.flags("YEAR")]
        inputs.imagery_crs = QgsCoordinateReferenceSystem(NAIP_DATUM)
        return _predict(where, inputs, folder)


def _predict(where: list[str], inputs: Inputs, folder: Path) -> list[str]:
    quality = ["--quality=best"] if inputs.number("QUALITY") else []
    return ["predict", *where, *inputs.flags("MODEL", "RECIPE"), *quality, f"--out={folder}"]
