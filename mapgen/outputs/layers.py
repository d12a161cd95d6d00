"""The layers of a map, and the fields of each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from mapgen.geo import Kind
from mapgen.labels.compare import Comparison
from mapgen.outputs.geojson import OSM_CREDIT, Shape
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile

Fields = Mapping[str, type]
GeometryType = Literal["Polygon", "LineString"]

PLURAL: dict[Kind, str] = {"building": "buildings", "road": "roads"}
# A comparison splits roads and takes junctions away. The next one starts again from this layer.
ROADS_AS_FOUND = "roads_as_found"

_GEOMETRY: dict[Kind, GeometryType] = {"building": "Polygon", "road": "LineString"}
_COMMON: Fields = {"id": str, "class": str, "confidence": float, "image_id": str, "image_date": str}
_SIZE: dict[Kind, Fields] = {"building": {"area_m2": float}, "road": {"length_m": float}}
_STATUS: Fields = {"osm_status": str, "osm_id": str}
FOUND_FIELDS: dict[Kind, Fields] = {
    "building": {**_COMMON, **_SIZE["building"]},
    "road": {**_COMMON, **_SIZE["road"], "from_node": str, "to_node": str},
}
_TAGS: dict[Kind, Fields] = {
    "building": {},
    "road": {"name": str, "highway": str, "oneway": str, "layer": int},
}


@dataclass(frozen=True)
class Layer:
    name: str
    geometry_type: GeometryType
    fields: Fields
    read: Callable[[], Iterator[Shape]]
    attribution: str | None = None


def map_layers(found: FeatureFile, coverage: Coverage, comparison: Comparison | None) -> dict[str, Layer]:
    """Every layer of `map.gpkg`, by name."""
    layers = []
    for kind, name in PLURAL.items():
        fields, geometry = FOUND_FIELDS[kind], _GEOMETRY[kind]
        if comparison is None or kind not in comparison.kinds:
            layers.append(Layer(name, geometry, fields, partial(found.read, kind)))
            continue
        credit, added = OSM_CREDIT if comparison.credits_osm else None, {**_STATUS, **_TAGS[kind]}
        layers += [
            Layer(name, geometry, {**fields, **added}, partial(comparison.features.read, kind), credit),
            Layer(
                f"unconfirmed_{name}",
                geometry,
                {**_COMMON, **_STATUS, **_SIZE[kind], **_TAGS[kind]},
                partial(comparison.unconfirmed.read, kind),
                credit,
            ),
        ]
        if kind == "road":
            layers.append(Layer(ROADS_AS_FOUND, geometry, fields, partial(found.read, kind)))
    layers.append(
        Layer("coverage", "Polygon", {"status": str, "image_id": str, "image_date": str}, coverage.read)
    )
    return {layer.name: layer for layer in layers}
