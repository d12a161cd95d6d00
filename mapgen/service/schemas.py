"""JSON Schemas for the OpenAPI document, of the bodies that no pydantic model handles."""

from typing import Any

from mapgen.geo import KINDS
from mapgen.store.changes import CHANGES, FLIGHT_FIELDS
from mapgen.store.schema import FOUND_FIELDS

_TYPES = {str: "string", float: "number", bool: "boolean"}
_FIELDS = {**FOUND_FIELDS["building"], **FOUND_FIELDS["road"]}


def _object(properties: dict[str, Any], *optional: str) -> dict[str, Any]:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


_PROPERTIES = _object(
    {name: {"type": _TYPES[kind]} for name, kind in _FIELDS.items()}
    # Null in maps of release 0.1, and a width also where it could not be measured.
    | {name: {"type": [_TYPES[_FIELDS[name]], "null"]} for name in ("squared", "cut", "width_m")}
    | {"review": {"enum": ["accepted", "edited", None]}, "confidence": {"type": ["number", "null"]}}
    | {"class": {"enum": list(KINDS)}, "image_date": {"type": ["string", "null"], "format": "date"}}
    # A change has these in place of `image_id` and `image_date`.
    | {"change": {"enum": list(CHANGES)}}
    | {name: {"type": ["string", "null"]} for name in FLIGHT_FIELDS},
    *("image_id", "image_date", "change", *FLIGHT_FIELDS),
    *(FOUND_FIELDS["building"].keys() ^ FOUND_FIELDS["road"].keys()),
)
_GEOMETRY = _object(
    {
        "type": {"enum": ["Polygon", "LineString", "MultiPolygon", "MultiLineString"]},
        "coordinates": {"type": "array", "items": {"type": "array"}},
    }
)
_BOX = {"type": "array", "items": {"type": "number"}, "minItems": 4, "maxItems": 4}
_FEATURE = _object({"type": {"const": "Feature"}, "properties": _PROPERTIES, "geometry": _GEOMETRY})

FEATURE_COLLECTION = _object(
    {
        "type": {"const": "FeatureCollection"},
        "features": {"type": "array", "items": _FEATURE},
        "thinned": {"type": "boolean", "description": "The tile holds only its largest features."},
        "bbox": _BOX,
        "picture": _object({"url": {"type": "string", "description": "In Web Mercator."}, "bbox": _BOX}),
    },
    "thinned",
    "bbox",
    "picture",
)
UPLOAD_FORM = _object({"image": {"type": "string", "format": "binary", "description": "A GeoTIFF."}})
