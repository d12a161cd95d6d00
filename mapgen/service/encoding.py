"""A tile's features as GeoJSON, as a vector tile, or as a transparent picture."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import mapbox_vector_tile
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import ImageColor
from shapely import Geometry

from mapgen.geo import Bounds, Feature
from mapgen.service.xyz import MARGIN_PX, TILE_PX, Tile
from mapgen.store.coverage import polygons
from mapgen.store.schema import PLURAL
from mapgen.writers.geojson import encode_features
from mapgen.writers.palette import CHANGE_COLOURS, COLOURS

GEOJSON_TYPE = "application/geo+json"
MVT_TYPE = "application/vnd.mapbox-vector-tile"
PNG_TYPE = "image/png"
# From the bottom of a picture to its top.
TILE_COLOURS = {name: COLOURS[name] for name in ("building", "road", "new")}

_MVT_EXTENT = 4096
_FILL_ALPHA = 80
_OVERSAMPLING = 2


def feature_collection(features: Iterable[Feature], **members: object) -> bytes:
    """`members` go beside the features, unless they are None."""
    note = "".join(f'"{name}":{json.dumps(value)},' for name, value in members.items() if value is not None)
    text = f'{{"type":"FeatureCollection",{note}"features":[{",".join(encode_features(features))}]}}'
    return text.encode(errors="replace")


def geojson_tile(tile: Tile, features: Sequence[Feature], *, thinned: bool, clip: bool) -> bytes:
    ground = shapely.box(*tile.bounds())
    inside = (
        _clip(features, tile.bounds()) if clip else [f for f in features if ground.intersects(f.geometry)]
    )
    return feature_collection(inside, thinned=thinned or None)


def vector_tile(tile: Tile, features: Sequence[Feature]) -> bytes:
    features, shapes = _in_pixels(tile, features, _MVT_EXTENT)
    # Snapping keeps polygons valid on whole numbers. With y down, this winding is the format's clockwise.
    shapes = shapely.orient_polygons(shapely.set_precision(shapes, 1))
    layers = [
        {
            "name": name,
            "features": [
                {"geometry": shape, "properties": {k: v for k, v in f.properties.items() if v is not None}}
                for f, shape in zip(features, shapes, strict=True)
                if f.kind == kind
            ],
        }
        for kind, name in PLURAL.items()
    ]
    options = {"extents": _MVT_EXTENT, "y_coord_down": True, "check_winding_order": False}
    return bytes(mapbox_vector_tile.encode(layers, default_options=options))


def overlay_tile(tile: Tile, features: Sequence[Feature]) -> bytes:
    size, margin = TILE_PX * _OVERSAMPLING, MARGIN_PX * _OVERSAMPLING
    features, shapes = _in_pixels(tile, features, size)
    road_px = 3 if tile.z >= 17 else 2 if tile.z >= 14 else 1
    # Drawn with its margin, because a line that OpenCV cuts at the edge would land a pixel off.
    picture = np.zeros((size + 2 * margin, size + 2 * margin, 4), dtype=np.uint8)
    styles = [
        f.properties.get("change") or ("new" if f.properties.get("osm_status") == "new" else f.kind)
        for f in features
    ]
    for style, colour in (TILE_COLOURS | CHANGE_COLOURS).items():
        rgb = ImageColor.getrgb(colour)
        faint = [value * _FILL_ALPHA / 255 for value in (*rgb, 255)]  # premultiplied, for the averaging
        for part in shapely.get_parts(shapes[[name == style for name in styles]]):
            if part.geom_type == "Polygon":
                rings = [_points(ring, margin) for ring in shapely.get_rings(part)]
                cv2.fillPoly(picture, rings, faint)
                cv2.polylines(picture, rings, True, (*rgb, 255), _OVERSAMPLING)
            else:
                cv2.polylines(picture, [_points(part, margin)], False, (*rgb, 255), road_px * _OVERSAMPLING)
    inner = cv2.resize(picture[margin:-margin, margin:-margin], (TILE_PX,) * 2, interpolation=cv2.INTER_AREA)
    return png(np.asarray(cv2.cvtColor(inner, cv2.COLOR_mRGBA2RGBA), dtype=np.uint8))


def png(rgba: NDArray[np.uint8]) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA))[1].tobytes()


def _points(line: Geometry, margin: int) -> NDArray[np.int32]:
    return np.asarray(np.floor(shapely.get_coordinates(line)) + margin, dtype=np.int32)


def _in_pixels(
    tile: Tile, features: Sequence[Feature], size: int
) -> tuple[list[Feature], NDArray[np.object_]]:
    clipped = _clip(features, tile.bounds(margin_px=MARGIN_PX))
    return clipped, tile.to_pixels(np.array([f.geometry for f in clipped], dtype=object), size=size)


def _clip(features: Sequence[Feature], bounds: Bounds) -> list[Feature]:
    """A feature that the edge cuts into several pieces stays one feature, with a Multi geometry."""
    ground = shapely.box(*bounds)
    whole = shapely.covers(ground, [feature.geometry for feature in features])
    cut = (f if inside else _cut(f, ground) for f, inside in zip(features, whole, strict=True))
    return [feature for feature in cut if not feature.geometry.is_empty]


def _cut(feature: Feature, ground: Geometry) -> Feature:
    if feature.kind == "road":
        return replace(feature, geometry=shapely.clip_by_rect(feature.geometry, *ground.bounds))
    parts = polygons(shapely.intersection(feature.geometry, ground))  # clip_by_rect may leave them invalid
    return replace(feature, geometry=parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts))
