"""The layers that an algorithm adds to the project."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsProcessingContext,
    QgsProviderRegistry,
    QgsVectorLayer,
)

from ..datum import lonlat_for, lonlat_in
from ..open_files import file_of
from ..styles import plain_renderer


@dataclass(frozen=True)
class ResultLayer:
    title: str
    source: str
    # The algorithm's output that names it.
    output: str = ""
    # For a file that brings no style: building or road, and its colour.
    style: tuple[str, str] | None = None
    only_with_features: bool = False


def map_layers(folder: Path, *, has_gaps: bool) -> list[ResultLayer]:
    prefix = "Changed " if (folder / "changes.geojson").exists() else ""

    def source(name: str) -> str:
        return f"{folder / 'map.gpkg'}|layername={name}"

    return [
        *([ResultLayer("Coverage and gaps", source("coverage"))] if has_gaps else []),
        ResultLayer("Unconfirmed roads", source("unconfirmed_roads"), only_with_features=True),
        ResultLayer("Unconfirmed buildings", source("unconfirmed_buildings"), only_with_features=True),
        ResultLayer(f"{prefix}roads".capitalize(), source("roads"), "ROADS"),
        ResultLayer(f"{prefix}buildings".capitalize(), source("buildings"), "BUILDINGS"),
    ]


def load_layers(
    layers: Sequence[ResultLayer],
    context: QgsProcessingContext,
    *,
    imagery_crs: QgsCoordinateReferenceSystem | None,
) -> None:
    """Those that the project already shows are not added again."""
    if (project := context.project()) is None:
        return
    shown = [_identity(layer) for layer in project.mapLayers().values() if file_of(layer)]
    for result in layers:
        layer = QgsVectorLayer(result.source, result.title, "ogr")
        if not layer.isValid() or _identity(layer) in shown:
            continue
        if result.only_with_features and not layer.featureCount():
            continue
        layer.setCrs(lonlat_in(project) if imagery_crs is None else lonlat_for(imagery_crs))
        if result.style:
            layer.setRenderer(plain_renderer(*result.style))
        details = QgsProcessingContext.LayerDetails(result.title, project, result.output)
        details.forceName = True
        context.temporaryLayerStore().addMapLayer(layer)
        context.addLayerToLoadOnCompletion(layer.id(), details)


def _identity(layer: QgsVectorLayer) -> tuple[object, ...]:
    name = QgsProviderRegistry.instance().decodeUri("ogr", layer.source()).get("layerName")
    return file_of(layer), name or None, layer.geometryType()
