"""From QGIS's layers and values to what the mapgen program takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsFeature,
    QgsFeatureRequest,
    QgsGeometry,
    QgsMapLayer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsRasterLayer,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

from ..errors import PluginError
from ..open_files import file_of
from .imagery import imagery_of

# mapgen reads these in place. QGIS copies any other layer, and a selection or a filtered one, to the first.
_VECTOR_FORMATS = ["gpkg", "shp", "geojson", "fgb"]
_OSM_SUFFIXES = (".osm", ".pbf")


class Inputs:
    def __init__(
        self,
        algorithm: QgsProcessingAlgorithm,
        parameters: dict[str, Any],
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> None:
        self.context, self.feedback = context, feedback
        self.imagery_crs: QgsCoordinateReferenceSystem | None = None
        self._algorithm, self._parameters = algorithm, parameters

    def has(self, name: str) -> bool:
        return self._parameters.get(name) not in (None, "")

    def text(self, name: str) -> str:
        return str(self._as("String", name)).strip()

    def number(self, name: str) -> int:
        return int(self._as("Int", name))

    def folder(self, name: str) -> Path:
        if not (path := self.text(name)):
            raise PluginError(f"Give a folder as {name}.")
        return Path(path).expanduser().absolute()

    def flags(self, *names: str) -> list[str]:
        """Those of the parameters that were given, each as the flag of its name."""
        values = {name: self.text(name) for name in names if self.has(name)}
        return [f"--{name.lower()}={value}" for name, value in values.items() if value]

    def recipe(self) -> list[str]:
        """For the commands that take it as their first word."""
        return [str(Path(self.text("RECIPE")).absolute())] if self.has("RECIPE") else []

    def raster(self, name: str) -> QgsRasterLayer:
        if (layer := self._as("RasterLayer", name)) is None:
            raise PluginError(self._algorithm.invalidRasterError(self._parameters, name))
        self.imagery_crs = layer.crs()
        return layer

    def imagery(self, name: str) -> str:
        layer = self.raster(name)
        _require_own_crs(layer)
        return imagery_of(layer)

    def vectors(self, name: str) -> str:
        """As FILE:LAYER."""
        if (layer := self._as("VectorLayer", name)) is not None:
            if layer.isModified():
                raise PluginError(f"The layer '{layer.name()}' has edits that are not saved. Save them.")
            _require_own_crs(layer)
            if (file := file_of(layer)) and file.suffix.lower() in _OSM_SUFFIXES:
                return str(file)  # QGIS shows one part of it, without most tags
        # mapgen repairs invalid shapes, at which QGIS would stop.
        self.context.setInvalidGeometryCheck(QgsFeatureRequest.InvalidGeometryCheck.GeometryNoCheck)
        path, layer_name = self._algorithm.parameterAsCompatibleSourceLayerPathAndLayerName(
            self._parameters, name, self.context, _VECTOR_FORMATS, "gpkg", self.feedback
        )
        if not path:
            raise PluginError(self._algorithm.invalidSourceError(self._parameters, name))
        return f"{path}:{layer_name}" if layer_name else str(path)

    def area(self, *, required: bool = False) -> list[str]:
        """The flag for the extent, the polygons or the place."""
        if self._is_within("AREA"):
            return [f"--area={self.vectors('AREA')}"]
        if self._is_within("EXTENT"):
            return [f"--area={self._write_extent()}"]
        if self._is_within("PLACE"):
            return self.flags("PLACE")
        if required:
            raise PluginError("Say where, by an extent or by polygons.")
        return []

    def area_shape(self, crs: QgsCoordinateReferenceSystem) -> QgsGeometry | None:
        if self._is_within("EXTENT"):
            return self._algorithm.parameterAsExtentGeometry(self._parameters, "EXTENT", self.context, crs)
        if not self._is_within("AREA"):
            return None
        source = self._as("Source", "AREA")
        features = source.getFeatures(
            QgsFeatureRequest(), QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
        )
        shape = QgsGeometry.unaryUnion([feature.geometry().makeValid() for feature in features])
        shape.transform(QgsCoordinateTransform(source.sourceCrs(), crs, self.context.transformContext()))
        return shape

    def _is_within(self, name: str) -> bool:
        if sum(map(self.has, ("EXTENT", "AREA", "PLACE"))) > 1:
            raise PluginError("The ground is given in more than one way. Keep the extent, polygons or place.")
        return self.has(name)

    def _write_extent(self) -> str:
        """In its own CRS. A box of degrees around it would be larger."""
        crs = self._as("ExtentCrs", "EXTENT")
        if not crs.isValid():
            crs = self.imagery_crs
        if crs is None or not crs.isValid():
            raise PluginError(
                "The extent has no CRS. Add one, as in -117.73,-117.70,34.09,34.11 [EPSG:4326]."
            )
        box = self._algorithm.parameterAsExtent(self._parameters, "EXTENT", self.context, crs)
        if box.isEmpty():
            raise PluginError("The extent is empty. Give it as west, east, south, north.")
        layer, feature = QgsVectorLayer("Polygon", "extent", "memory"), QgsFeature()
        layer.setCrs(crs)
        feature.setGeometry(QgsGeometry.fromRect(box).densifyByCount(20))
        layer.dataProvider().addFeature(feature)
        path = str(QgsProcessingUtils.generateTempFilename("extent.gpkg"))
        error, message, *_ = QgsVectorFileWriter.writeAsVectorFormatV3(
            layer, path, self.context.transformContext(), QgsVectorFileWriter.SaveVectorOptions()
        )
        if error != QgsVectorFileWriter.WriterError.NoError:
            raise PluginError(f"Cannot write {path}: {message}")
        return path

    def _as(self, kind: str, name: str) -> Any:
        return getattr(self._algorithm, f"parameterAs{kind}")(self._parameters, name, self.context)


def _require_own_crs(layer: QgsMapLayer) -> None:
    """mapgen reads the file, and would not know of a CRS that was assigned in QGIS."""
    if layer.providerType() not in ("gdal", "ogr"):
        return
    shown, stored = layer.crs(), layer.dataProvider().crs()
    # Geographic ones differ only in their datum, as those of the plugin's own layers do.
    if shown != stored and stored.isValid() and not (shown.isGeographic() and stored.isGeographic()):
        raise PluginError(
            f"QGIS shows '{layer.name()}' in {shown.authid()}, but its file says {stored.authid()}. "
            "Store the right one with the tool Assign Projection."
        )
