"""Additions to OpenStreetMap, for people to check and upload: a JOSM file, and a MapRoulette challenge."""

import base64
import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent, tostring

import shapely
from shapely import Geometry

from mapgen.formats.layer import ExportLayer
from mapgen.formats.projection import Projection
from mapgen.geo import Value
from mapgen.writers.geojson import normalised_batches

GENERATOR = "mapgen export"

# OSM's API takes no longer way.
_MAX_WAY_NODES = 2000
# Imagery does not tell a road's class, and `road` is OSM's value for that.
_TAGS = {"buildings": {"building": "yes"}, "roads": {"highway": "road"}}
# MapRoulette shows these to the mapper. They do not become tags.
_TASK_FIELDS = ("id", "class", "confidence", "image_date", "area_m2", "length_m", "cut")
_RECORD_SEPARATOR = "\x1e"

Fields = Mapping[str, Value]


def write_josm(path: Path, layers: Sequence[ExportLayer], _: Projection) -> None:
    objects = _NewObjects()
    for layer in layers:
        for fields, shape in _features(layer):
            objects.add(shape, _TAGS[layer.name], fields)
    # With upload="false", JOSM asks before it uploads the layer as a whole.
    root = Element("osm", version="0.6", generator=GENERATOR, upload="false")
    root.extend(objects.elements())
    indent(root)
    ElementTree(root).write(path, encoding="UTF-8", xml_declaration=True)


def write_challenge(path: Path, layers: Sequence[ExportLayer], _: Projection) -> None:
    """A cooperative challenge in MapRoulette's line-by-line GeoJSON: each task proposes one feature."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for layer in layers:
            for fields, shape in _features(layer):
                file.write(f"{_RECORD_SEPARATOR}{json.dumps(_task(shape, _TAGS[layer.name], fields))}\n")


def _features(layer: ExportLayer) -> Iterator[tuple[Fields, Geometry]]:
    for features, shapes in normalised_batches(layer.read()):
        yield from zip((feature.properties for feature in features), shapes, strict=True)


def _task(shape: Geometry, tags: Mapping[str, str], fields: Fields) -> dict[str, object]:
    objects, change = _NewObjects(), Element("osmChange", version="0.6", generator=GENERATOR)
    objects.add(shape, tags, fields)
    SubElement(change, "create").extend(objects.elements())
    content = base64.b64encode(tostring(change, encoding="UTF-8", xml_declaration=True)).decode()
    shown = {name: fields[name] for name in _TASK_FIELDS if fields.get(name) is not None}
    return {
        "type": "FeatureCollection",
        "generator": GENERATOR,
        "features": [{"type": "Feature", "properties": shown, "geometry": shape.__geo_interface__}],
        "cooperativeWork": {
            "meta": {"version": 2, "type": 2},
            "file": {"type": "xml", "format": "osc", "encoding": "base64", "content": content},
        },
    }


class _NewObjects:
    """Nodes, ways and relations with the negative ids of objects that are not yet in OSM."""

    def __init__(self) -> None:
        self._ids = map(str, count(-1, -1))
        self._nodes: dict[Hashable, Element] = {}
        self._ways: list[Element] = []
        self._relations: list[Element] = []

    def elements(self) -> list[Element]:
        return [*self._nodes.values(), *self._ways, *self._relations]

    def add(self, shape: Geometry, tags: Mapping[str, str], fields: Fields) -> None:
        shape = shapely.remove_repeated_points(shape)
        tagged = self._road(shape, fields) if isinstance(shape, shapely.LineString) else [self._area(shape)]
        for element in tagged:
            element.extend(Element("tag", k=key, v=value) for key, value in tags.items())

    def _road(self, line: Geometry, fields: Fields) -> list[Element]:
        # Roads share a node only where the map joins them, and not where one bridges the other.
        inner = [fields.get("id")] * (len(line.coords) - 2)
        return self._add_ways(line, [fields.get("from_node"), *inner, fields.get("to_node")])

    def _area(self, polygon: Geometry) -> Element:
        rings = [self._add_ways(ring, ["building"] * len(ring.coords)) for ring in shapely.get_rings(polygon)]
        if len(rings) == len(rings[0]) == 1:
            return rings[0][0]
        relation = Element("relation", id=next(self._ids))
        for number, ways in enumerate(rings):
            role = "inner" if number else "outer"
            relation.extend(Element("member", type="way", ref=way.attrib["id"], role=role) for way in ways)
        SubElement(relation, "tag", k="type", v="multipolygon")
        self._relations.append(relation)
        return relation

    def _add_ways(self, line: Geometry, owners: Sequence[Value]) -> list[Element]:
        """Vertices at one place become one node if they have the same owner."""
        nodes = [self._node(x, y, owner) for (x, y), owner in zip(line.coords, owners, strict=True)]
        ways = []
        for first in range(0, len(nodes) - 1, _MAX_WAY_NODES - 1):
            ways.append(Element("way", id=next(self._ids)))
            ways[-1].extend(Element("nd", ref=node) for node in nodes[first : first + _MAX_WAY_NODES])
        self._ways += ways
        return ways

    def _node(self, longitude: float, latitude: float, owner: Value) -> str:
        key = longitude, latitude, owner
        if key not in self._nodes:
            place = {"lat": f"{latitude:.7f}", "lon": f"{longitude:.7f}"}
            self._nodes[key] = Element("node", {"id": next(self._ids), **place})
        return self._nodes[key].attrib["id"]
