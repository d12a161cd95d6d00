"""Cutting roads and joining new ones, such that the network stays routable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import shapely
from shapely import Geometry

from mapgen.conflate.lines import Floats, MeasuredLine, node_id
from mapgen.geo import DECIMALS, Feature, Grid, Value
from mapgen.geo.feature import geometry_id
from mapgen.reviewing.working_copy import WorkingCopy, id_of, is_unconfirmed

# A new road's end joins a node or a road within this distance.
SNAP_M = 8.0
# A side street that met a reshaped road is led on to it over this distance.
_MAX_LINK_M = 30.0
# Junctions along a line that are closer than this are one.
_SAME_JUNCTION_M = 3.0


@dataclass(frozen=True)
class Node:
    id: str
    lonlat: tuple[float, float]

    @classmethod
    def at(cls, lonlat: Floats) -> "Node":
        place = lonlat.round(DECIMALS)
        return cls(node_id(place), (place[0], place[1]))


def end_nodes(road: Feature) -> tuple[Node, Node]:
    first, last = shapely.get_coordinates(road.geometry)[[0, -1]]
    start, end = (road.properties.get(name) for name in ("from_node", "to_node"))
    return (
        Node(str(start or node_id(first)), (first[0], first[1])),
        Node(str(end or node_id(last)), (last[0], last[1])),
    )


@dataclass(frozen=True)
class RoadEditor:
    copy: WorkingCopy
    grid: Grid

    def metres(self, item: Feature | Node) -> Geometry:
        return self.grid.to_metres(shapely.Point(item.lonlat) if isinstance(item, Node) else item.geometry)

    def node_at(self, road: Feature, station_m: float) -> Node:
        return Node.at(self._measured(road).between(0, station_m).lonlat[-1])

    def pieces(self, road: Feature, junctions: Sequence[tuple[float, Node]]) -> list[Feature]:
        """The road between each two of the junctions, which come in order with their stations in metres."""
        line, pieces = self._measured(road), []
        for (start_m, start), (end_m, end) in pairwise(junctions):
            inner = line.between(start_m, end_m).lonlat[1:-1]
            pieces.append(self._road(np.vstack([start.lonlat, inner, end.lonlat]), start, end, road))
        if len(pieces) == 1:
            return [replace(pieces[0], properties=pieces[0].properties | {"id": id_of(road)})]
        return pieces

    def split(self, road: Feature, stations_m: Sequence[float]) -> list[Feature]:
        if not stations_m:
            return [road]
        start, end = end_nodes(road)
        inner = [(station_m, self.node_at(road, station_m)) for station_m in stations_m]
        return self.pieces(road, [(0.0, start), *inner, (self.metres(road).length, end)])

    def lay(self, road: Feature, *, side_streets: Sequence[Node] = ()) -> None:
        """Add a road, joined at its ends, at its crossings, and to the side streets that end at the nodes."""
        line_m = self.metres(road)
        start, end = (Node.at(place) for place in shapely.get_coordinates(road.geometry)[[0, -1]])
        start = self._join(start, within_m=min(SNAP_M, line_m.length / 2)) or start
        end = self._join(end, within_m=min(SNAP_M, line_m.length / 2)) or end
        junctions = [(0.0, start), (line_m.length, end)]

        def junction_near(station_m: float, within_m: float) -> Node | None:
            distance_m, index = min((abs(at_m - station_m), i) for i, (at_m, _) in enumerate(junctions))
            return junctions[index][1] if distance_m <= within_m else None

        for point_m in self._crossings(road):
            station_m = line_m.project(point_m)
            if not junction_near(station_m, _SAME_JUNCTION_M):
                crossing = self.node_at(road, station_m)
                junctions.append((station_m, self._join(crossing, within_m=_SAME_JUNCTION_M) or crossing))
        for street in side_streets:
            station_m, gap_m = line_m.project(self.metres(street)), line_m.distance(self.metres(street))
            if gap_m > _MAX_LINK_M or any(node.id == street.id for _, node in junctions):
                continue
            junction = junction_near(station_m, _SAME_JUNCTION_M)
            if not junction:
                junction = street if gap_m <= _SAME_JUNCTION_M else self.node_at(road, station_m)
                junctions.append((station_m, junction))
            if junction != street:
                self.copy.add(self._road(np.array([street.lonlat, junction.lonlat]), street, junction, road))
        for piece in self.pieces(road, sorted(junctions, key=lambda junction: junction[0])):
            self.copy.add(piece)

    def in_use(self, node: Node) -> bool:
        return any(node in end_nodes(road) for road in self._roads_near(shapely.Point(node.lonlat), 1.0))

    def _join(self, place: Node, *, within_m: float) -> Node | None:
        """The nearest node of the network, or else a new one on the nearest road."""
        point_m, roads = self.metres(place), self._roads_near(shapely.Point(place.lonlat), within_m)
        if not roads:
            return None
        node = min(
            (node for road in roads for node in end_nodes(road)),
            key=lambda node: point_m.distance(self.metres(node)),
        )
        if point_m.distance(self.metres(node)) <= within_m:
            return node
        road = min(roads, key=lambda road: point_m.distance(self.metres(road)))
        line_m = self.metres(road)
        if point_m.distance(line_m) > within_m:
            return None
        first, second = self.split(road, [line_m.project(point_m)])
        self.copy.remove(road)
        self.copy.add(first)
        self.copy.add(second)
        return end_nodes(first)[1]

    def _crossings(self, road: Feature) -> list[Geometry]:
        level = road.properties.get("layer") or 0
        others = [o for o in self._roads_near(road.geometry, 0) if (o.properties.get("layer") or 0) == level]
        shared = shapely.get_parts([self.metres(road) & self.metres(other) for other in others])
        return [part for part in shared if part.geom_type == "Point"]

    def _roads_near(self, geometry: Geometry, margin_m: float) -> list[Feature]:
        nearby = self.copy.near(geometry, "road", margin_m=margin_m)
        return [road for road in nearby if not is_unconfirmed(road)]

    def _measured(self, road: Feature) -> MeasuredLine:
        return MeasuredLine.of(road.geometry, self.metres(road))

    def _road(self, lonlat: Floats, start: Node, end: Node, like: Feature) -> Feature:
        line = shapely.linestrings(lonlat)
        fields: dict[str, Value] = {
            "id": geometry_id("road", line.wkb),
            "length_m": round(self.grid.to_metres(line).length, 1),
        }
        if not is_unconfirmed(like):
            fields |= {"from_node": start.id, "to_node": end.id}
        return Feature("road", line, like.properties | fields)
