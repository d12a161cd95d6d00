"""The share of house-to-house trips that OSM can route and a finished map cannot.

python -m benchmarks.trips MAP --osm FILE

A trip is any pair of OSM's buildings of 50 m² or more that lie within 50 m of its streets, and that those
streets connect without leaving the mapped ground. The map routes it if both lie within 60 m of its roads, and
their nearest roads are connected by shared nodes. All pairs are counted.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import shapely

from mapgen.config.labels import LabelRules
from mapgen.geo import Feature, Grid, zone_of
from mapgen.labels.read import read_labels
from mapgen.store.folder import MapFolder
from mapgen.vectorize.arrays import Geometries, Indices, components

MIN_HOUSE_M2 = 50.0
OSM_REACH_M, MAP_REACH_M = 50.0, 60.0
# OSM that was rebuilt from vector tiles does not always share a node where its streets meet.
OSM_JOIN_M = 1.2


def count_trips(houses: Geometries, streets: Geometries, roads: Geometries) -> dict[str, float]:
    """All three are in metres."""
    joined = shapely.STRtree(streets).query(streets, "dwithin", OSM_JOIN_M).T
    in_osm = _network_of(houses, streets, components(len(streets), joined), OSM_REACH_M)
    ends = np.stack([shapely.get_coordinates(shapely.get_point(roads, end)) for end in (0, -1)], axis=1)
    nodes = np.unique(ends @ (1, 1j), return_inverse=True)[1].reshape(-1, 2)
    in_map = _network_of(houses, roads, components(nodes.size, nodes)[nodes[:, 0]], MAP_REACH_M)
    served, both = in_osm >= 0, (in_osm >= 0) & (in_map >= 0)
    trips, routed = _pairs(in_osm[served]), _pairs(np.column_stack([in_osm, in_map])[both])
    return {
        "houses": int(served.sum()),
        "houses_without_a_road": int((served & ~both).sum()),
        "trips": trips,
        "share_without_a_route": round(1 - routed / trips, 4),
    }


def _network_of(houses: Geometries, lines: Geometries, network: Indices, reach_m: float) -> Indices:
    """The connected network of each house's nearest line, or -1."""
    house, line = shapely.STRtree(lines).query_nearest(houses, max_distance=reach_m, all_matches=False)
    found = np.full(len(houses), -1)
    found[house] = network[line]
    return found


def _pairs(groups: Indices) -> int:
    sizes = np.unique(groups, axis=0, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("map", type=Path, help="a folder from mapgen predict, within one UTM zone")
    parser.add_argument("--osm", required=True)
    options = parser.parse_args()
    folder = MapFolder(options.map)
    mapped = shapely.union_all([part.geometry for part in folder.coverage() if part.status == "mapped"])
    grid = Grid(zone_of(mapped.centroid.x), 1.0)
    ground = grid.to_metres(mapped).buffer(1, join_style="mitre")

    def in_metres(features: list[Feature]) -> Geometries:
        return grid.to_metres(np.array([feature.geometry for feature in features], object))

    with tempfile.TemporaryDirectory() as scratch:
        labels = read_labels(
            [options.osm], near=mapped, rules=LabelRules(), path=Path(scratch) / "osm.sqlite"
        )
        houses = in_metres(list(labels.features.read("building")))
        streets = in_metres(
            [road for road in labels.features.read("road") if not road.properties["optional"]]
        )
    houses = houses[(shapely.area(houses) >= MIN_HOUSE_M2) & shapely.contains(ground, houses)]
    streets = shapely.get_parts(shapely.intersection(streets, ground))
    streets = streets[shapely.length(streets) > 0]
    print(json.dumps(count_trips(houses, streets, in_metres(list(folder.features("road"))))))


if __name__ == "__main__":
    main()
