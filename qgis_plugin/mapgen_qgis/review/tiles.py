"""Reading the features of a view from the service's tiles."""

from __future__ import annotations

import math
from itertools import product

from qgis.core import QgsRectangle

from ..service import Json, Service

_MOST_A_TILE = 2000
_FINEST_ZOOM = 18
_MERCATOR_LIMIT_DEGREES = 85.0


def features_in(view: QgsRectangle, service: Service, about: Json) -> tuple[dict[str, Json], bool]:
    """Whole features by their ids, and whether small ones were left out. `about` is the TileJSON."""
    view = view.intersect(QgsRectangle(*about["bounds"]))
    if view.isEmpty():
        return {}, False
    for zoom in range(_FINEST_ZOOM, about["minzoom"] - 1, -1):
        west, north = _tile_at(view.xMinimum(), view.yMaximum(), zoom)
        east, south = _tile_at(view.xMaximum(), view.yMinimum(), zoom)
        if east - west <= 1 and south - north <= 1:
            break
    else:
        return {}, True
    limit = min(_MOST_A_TILE, about["mapgen"]["max_tile_features"])
    tiles = [
        service.get(f"tiles/{zoom}/{x}/{y}.geojson", clip="false", unconfirmed="true", limit=limit)
        for x, y in product({west, east}, {north, south})
    ]
    features = {feature["properties"]["id"]: feature for tile in tiles for feature in tile["features"]}
    return features, any(tile.get("thinned") for tile in tiles)


def _tile_at(longitude: float, latitude: float, zoom: int) -> tuple[int, int]:
    latitude = max(-_MERCATOR_LIMIT_DEGREES, min(_MERCATOR_LIMIT_DEGREES, latitude))
    across = (longitude + 180) / 360
    down = (1 - math.asinh(math.tan(math.radians(latitude))) / math.pi) / 2
    return min(int(across * 2**zoom), 2**zoom - 1), int(down * 2**zoom)
