"""OSM and vector files made by code, on the ground of tests.support.rasters."""

import json
from xml.sax.saxutils import quoteattr

import osmium
import shapely
from osmium.osm import mutable

from mapgen.config.labels import LabelRules
from mapgen.labels.read import read_labels
from tests.support.rasters import GRID, NORTH, WEST


def lonlat(geometry):
    """From metres east and south of the corner of the test rasters, to OSM's seven decimals."""
    placed = shapely.transform(geometry, lambda xy: xy * (1, -1) + (WEST, NORTH))
    return shapely.transform(GRID.to_lonlat(placed), lambda xy: xy.round(7))


def metres(geometry):
    return shapely.transform(GRID.to_metres(geometry), lambda xy: (xy - (WEST, NORTH)) * (1, -1))


def ring(west, north, east, south):
    return [(west, north), (east, north), (east, south), (west, south), (west, north)]


GROUND = lonlat(shapely.box(0, 0, 300, 300))


class OsmData:
    """Elements as Overpass's JSON has them, which can be saved in each of OSM's formats."""

    def __init__(self, *, id_step=1):
        self.nodes, self.ways, self.relations = [], [], []
        self._id_step, self._node_ids = id_step, {}

    def way(self, points_m, tags=None):
        points = shapely.get_coordinates(lonlat(shapely.MultiPoint(points_m))).tolist()
        return self._add(
            self.ways, type="way", nodes=[self._node(*point) for point in points], tags=tags or {}
        )

    def relation(self, tags, *, outer, inner=()):
        roles = [(way, "outer") for way in outer] + [(way, "inner") for way in inner]
        members = [{"type": "way", "ref": way, "role": role} for way, role in roles]
        return self._add(
            self.relations, type="relation", members=members, tags={"type": "multipolygon"} | tags
        )

    def save(self, path, *, nodes_last=False):
        elements = (
            self.ways + self.relations + self.nodes if nodes_last else self.nodes + self.ways + self.relations
        )
        if path.suffix == ".json":
            path.write_text(json.dumps({"version": 0.6, "elements": elements}), encoding="utf-8")
        elif path.suffix == ".osm":
            body = "\n".join(map(_xml, elements))
            path.write_text(f'<?xml version="1.0"?>\n<osm version="0.6">\n{body}\n</osm>\n', encoding="utf-8")
        else:
            with osmium.SimpleWriter(path, overwrite=True) as writer:
                for element in elements:
                    writer.add(_mutable(element))
        return path

    def _node(self, lon, lat):
        if (lon, lat) not in self._node_ids:
            self._node_ids[lon, lat] = self._add(self.nodes, type="node", lon=lon, lat=lat)
        return self._node_ids[lon, lat]

    def _add(self, elements, **fields):
        elements.append({"id": (len(elements) + 1) * self._id_step, **fields})
        return elements[-1]["id"]


def hamlet(**options):
    """A house of 120 m², a court of 1,200 m² whose outer ring is two ways, a street and an alley."""
    data = OsmData(**options)
    data.way(ring(10, 10, 22, 20), {"building": "house"})
    data.way([(0, 50), (60, 50), (110, 55)], {"highway": "residential", "name": "Rue de l'Été"})
    data.way([(60, 50), (60, 5)], {"highway": "service", "service": "alley"})
    halves = [data.way([(20, 70), (60, 70), (60, 110)]), data.way([(20, 70), (20, 110), (60, 110)])]
    data.relation({"building": "yes"}, outer=halves, inner=[data.way(ring(30, 80, 50, 100))])
    return data


def collection(*features):
    """GeoJSON from pairs of a geometry in metres and its properties."""
    return {
        "type": "FeatureCollection",
        "features": [
            {
                "type": "Feature",
                "properties": properties,
                "geometry": shapely.geometry.mapping(lonlat(geometry)),
            }
            for geometry, properties in features
        ],
    }


def save_geojson(path, *features):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(collection(*features), ensure_ascii=False), encoding="utf-8")
    return path


def read(folder, *specs, near=GROUND, **rules):
    specs = [str(spec) for spec in specs]
    return read_labels(specs, near=near, rules=LabelRules(**rules), path=folder / "labels.sqlite")


def sizes(labels):
    """Sorted areas of the buildings and lengths of the roads, in whole metres."""
    buildings = sorted(round(metres(building.geometry).area) for building in labels.features.read("building"))
    return buildings, sorted(round(metres(road.geometry).length) for road in labels.features.read("road"))


HAMLET_SIZES = ([120, 1200], [45, 110])


def _mutable(element):
    if element["type"] == "node":
        return mutable.Node(id=element["id"], location=(element["lon"], element["lat"]))
    if element["type"] == "way":
        return mutable.Way(id=element["id"], nodes=element["nodes"], tags=element["tags"])
    members = [("w", member["ref"], member["role"]) for member in element["members"]]
    return mutable.Relation(id=element["id"], members=members, tags=element["tags"])


def _xml(element):
    if element["type"] == "node":
        return '<node id="{id}" lon="{lon}" lat="{lat}"/>'.format(**element)
    parts = [f'<nd ref="{node}"/>' for node in element.get("nodes", [])]
    parts += [
        '<member type="way" ref="{ref}" role="{role}"/>'.format(**way) for way in element.get("members", [])
    ]
    parts += [f"<tag k={quoteattr(key)} v={quoteattr(value)}/>" for key, value in element["tags"].items()]
    return f'<{element["type"]} id="{element["id"]}">{"".join(parts)}</{element["type"]}>'
