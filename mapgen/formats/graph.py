"""Roads as a NetworkX graph, with the attributes that OSMnx gives a simplified street network."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import shapely

from mapgen.formats.optional import optional_import
from mapgen.geo import LONLAT, Feature
from mapgen.store.files import fingerprint

if TYPE_CHECKING:
    from networkx import MultiDiGraph

# By OSM's `oneway`: whether traffic runs against the line. Any other value is a road for both ways.
_REVERSED = {"yes": [False], "true": [False], "1": [False], "-1": [True], "reverse": [True]}
_NOT_ON_EDGES = ("from_node", "to_node", "length_m", "class")


def to_networkx(roads: Iterable[Feature]) -> "MultiDiGraph":
    networkx = optional_import("networkx", purpose="A graph")
    graph = networkx.MultiDiGraph(crs=LONLAT.lower(), simplified=True, created_with="mapgen")
    street_counts = Counter[int]()
    for road in roads:
        fields, ends = road.properties, []
        for field, (x, y) in (("from_node", road.geometry.coords[0]), ("to_node", road.geometry.coords[-1])):
            ends.append(_number(fields.get(field) or (x, y)))  # a road drawn in map.gpkg has no nodes
            graph.add_node(ends[-1], x=x, y=y)
        street_counts.update(ends)
        directions = _REVERSED.get(str(fields.get("oneway")).lower(), [False, True])
        shared = {name: value for name, value in fields.items() if value is not None} | {
            "osmid": _number(fields["id"]),
            "length": road.number("length_m"),
            "highway": fields.get("highway") or "road",
            "oneway": len(directions) == 1,
        }
        shared = {name: value for name, value in shared.items() if name not in _NOT_ON_EDGES}
        for against in directions:
            line = shapely.reverse(road.geometry) if against else road.geometry
            graph.add_edge(*(reversed(ends) if against else ends), **shared, reversed=against, geometry=line)
    networkx.set_node_attributes(graph, street_counts, "street_count")
    return graph


def _number(name: object) -> int:
    """OSMnx needs whole numbers as ids. These have 52 bits, so that they survive being stored as floats."""
    return int(fingerprint(name)[:13], 16)
