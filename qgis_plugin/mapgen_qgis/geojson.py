"""Between GeoJSON's shapes and QGIS's."""

from __future__ import annotations

import json
from typing import Any

from qgis.core import QgsGeometry, QgsPointXY

_DECIMALS = 9


def to_geometry(shape: dict[str, Any]) -> QgsGeometry:
    """A map holds only Polygons and LineStrings."""
    if shape["type"] == "LineString":
        return QgsGeometry.fromPolylineXY([QgsPointXY(*place) for place in shape["coordinates"]])
    return QgsGeometry.fromPolygonXY(
        [[QgsPointXY(*place) for place in ring] for ring in shape["coordinates"]]
    )


def to_geojson(geometry: QgsGeometry) -> dict[str, Any]:
    return dict(json.loads(geometry.asJson(_DECIMALS)))
