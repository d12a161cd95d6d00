"""What a review shows on QGIS's map: its layers, and the outline of the feature in question."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from qgis.core import (
    QgsCoordinateTransform,
    QgsCsException,
    QgsDataSourceUri,
    QgsMapLayer,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
)
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtGui import QColor

from ..datum import lonlat_in, shown_imagery
from ..geojson import to_geometry
from ..open_files import layers_of
from ..service import Json
from ..styles import review_renderer
from .layer import ReviewLayer

# Marks the layers of a review, which mean nothing in a saved project.
_SCRATCH = "mapgen/review"
# About 45 m. A house is judged among its neighbours.
_MARGIN_DEGREES = 0.0004
_EDITING_MARGIN_DEGREES = 0.0001


def remove_scratch_layers(*_: object) -> None:
    project = QgsProject.instance()
    project.removeMapLayers(
        [key for key, layer in project.mapLayers().items() if layer.customProperty(_SCRATCH)]
    )


class MapView:
    def __init__(self, canvas: QgsMapCanvas, about: Json, folder: Path | None) -> None:
        """`about` is the service's TileJSON. `folder` is the map's, if it is on this computer."""
        self._canvas, self._project = canvas, QgsProject.instance()
        extras = about["mapgen"]
        if shown_imagery(self._project) is None:
            self._add_imagery(extras)
        self._lonlat = lonlat_in(self._project)
        self.layers = {
            kind: ReviewLayer(kind, self._lonlat, review_renderer(kind, extras))
            for kind in ("road", "building")
        }
        for review in self.layers.values():
            self._add(review.layer, position=0)
        # The map's own files would still show what was rejected.
        of_files = [] if folder is None else layers_of(folder, self._project)
        checked = self._project.layerTreeRoot().checkedLayers()
        self._hidden = [layer.id() for layer in of_files if layer in checked]
        self._switch(self._hidden, on=False)
        self._outline = QgsRubberBand(canvas)
        self._outline.setStrokeColor(QColor("white"))
        self._outline.setFillColor(QColor(0, 0, 0, 0))
        self._outline.setWidth(3)
        if not self.extent().intersects(bounds := QgsRectangle(*about["bounds"])):
            self._zoom(bounds)

    def extent(self) -> QgsRectangle:
        try:
            return self._transform().transformBoundingBox(self._canvas.extent())
        except QgsCsException:  # zoomed out beyond the projection
            return QgsRectangle()

    def show(self, features: Mapping[str, Json]) -> None:
        for review in self.layers.values():
            review.show(features)

    def outline(self, feature: Json | None) -> None:
        if feature is None:
            self._outline.reset()
        else:
            self._outline.setToGeometry(to_geometry(feature["geometry"]), self._lonlat)

    def go_to(self, feature: Json, *, to_edit: bool = False) -> None:
        box = to_geometry(feature["geometry"]).boundingBox()
        self._zoom(box.buffered(_EDITING_MARGIN_DEGREES if to_edit else _MARGIN_DEGREES))

    def peek(self, *, at_imagery: bool) -> None:
        self._outline.setVisible(not at_imagery)
        for review in self.layers.values():
            review.layer.setOpacity(0 if at_imagery else 1)
            review.layer.triggerRepaint()

    def close(self) -> None:
        self._canvas.scene().removeItem(self._outline)
        self._switch(self._hidden, on=True)

    def _zoom(self, box: QgsRectangle) -> None:
        to_canvas = QgsCoordinateTransform(
            self._lonlat, self._canvas.mapSettings().destinationCrs(), self._project
        )
        self._canvas.setExtent(to_canvas.transformBoundingBox(box))
        self._canvas.refresh()

    def _transform(self) -> QgsCoordinateTransform:
        return QgsCoordinateTransform(
            self._canvas.mapSettings().destinationCrs(), self._lonlat, self._project
        )

    def _add_imagery(self, extras: Json) -> None:
        before = (extras.get("changes") or {}).get("before_imagery")
        for name, address in (("imagery", extras["imagery"]), ("earlier imagery", before)):
            if address:
                source = QgsDataSourceUri()
                fields = {"type": "xyz", "url": address, "zmin": extras["imagery_minzoom"], "zmax": 20}
                for key, value in fields.items():
                    source.setParam(key, str(value))
                imagery = QgsRasterLayer(bytes(source.encodedUri()).decode(), f"Review: {name}", "wms")
                self._add(imagery, position=-1)
                if not self._project.crs().isValid():
                    self._project.setCrs(imagery.crs())

    def _add(self, layer: QgsMapLayer, *, position: int) -> None:
        layer.setCustomProperty(_SCRATCH, True)
        self._project.addMapLayer(layer, False)
        self._project.layerTreeRoot().insertLayer(position, layer)

    def _switch(self, layer_ids: list[str], *, on: bool) -> None:
        for layer_id in layer_ids:
            if (node := self._project.layerTreeRoot().findLayer(layer_id)) is not None:
                node.setItemVisibilityChecked(on)
