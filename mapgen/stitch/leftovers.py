"""What a region cannot finish without its neighbours, and its form on disk and on the wire."""

import zlib
from dataclasses import astuple, dataclass

import msgpack
import numpy as np
import shapely

from mapgen.geo import Feature, Grid, Window
from mapgen.inference.features import Origin
from mapgen.inference.fragments import Fragment
from mapgen.stitch.roads import RoadPiece
from mapgen.vectorize.arrays import Geometries
from mapgen.vectorize.graph import POINT, Graph


@dataclass(frozen=True)
class Leftover:
    grid: Grid
    roads: RoadPiece
    # Of the buildings that the region's border cuts.
    fragments: list[Fragment]
    # The outlines of finished buildings that these roads, or a neighbour's, may have to keep out of.
    obstacles: Geometries
    # Buildings of which the next UTM zone may have its own version.
    on_zone_edge: list[Feature]

    def __bool__(self) -> bool:
        return bool(len(self.roads.graph.links) or len(self.obstacles) or self.fragments or self.on_zone_edge)

    def encode(self) -> bytes:
        graph = self.roads.graph
        content = [
            astuple(self.grid),
            graph.points.tobytes(),
            graph.links.astype("<i4").tobytes(),
            self.roads.origins,
            self.roads.at_seam.tobytes(),
            [
                (f.window.col, f.window.row, f.layers.shape, f.layers.tobytes(), f.origin)
                for f in self.fragments
            ],
            shapely.to_wkb(self.obstacles).tolist(),
            [(building.geometry.wkb, building.properties) for building in self.on_zone_edge],
        ]
        return zlib.compress(msgpack.packb(content), 1)

    @classmethod
    def decode(cls, data: bytes) -> "Leftover":
        grid, points, links, origins, at_seam, fragments, obstacles, on_zone_edge = msgpack.unpackb(
            zlib.decompress(data)
        )
        grid = Grid(*grid)
        graph = Graph(
            np.frombuffer(points, POINT), np.frombuffer(links, "<i4").reshape(-1, 2).astype(np.intp)
        )
        return cls(
            grid,
            RoadPiece(graph, [Origin(*origin) for origin in origins], np.frombuffer(at_seam, np.bool_)),
            [
                Fragment(
                    Window(grid, col, row, shape[2], shape[1]),
                    np.frombuffer(layers, np.uint8).reshape(shape),
                    Origin(*origin),
                )
                for col, row, shape, layers, origin in fragments
            ],
            shapely.from_wkb(np.array(obstacles, np.object_)),
            [Feature("building", shapely.from_wkb(wkb), properties) for wkb, properties in on_zone_edge],
        )
