"""What mapping a cell leaves for the stitch, and its form on disk and on the wire."""

import zlib
from dataclasses import astuple, dataclass, field
from typing import Any

import msgpack
import numpy as np
import shapely

from mapgen.geo import Feature, Grid, Window
from mapgen.inference.features import Origin
from mapgen.inference.fragments import Fragment
from mapgen.store.coverage import CoveragePolygon
from mapgen.vectorize.graph import POINT, Graph
from mapgen.vectorize.roof_layers import LAYER_COUNT

# Raise it when a stored cell would come out differently, so that cells of another release are not reused.
CELL_VERSION = 3


@dataclass(frozen=True)
class WindowResult:
    """One square of the model's lattice. It depends on nothing but that square's imagery and halo."""

    square: Window
    buildings: list[Feature]  # finished
    fragments: list[Fragment]
    roads: Graph  # raw, and reaching a little over the border
    image_ids: list[str]  # what the points of `roads` index
    coverage: list[CoveragePolygon]


@dataclass(frozen=True)
class CellResult:
    cell: Window
    windows: list[WindowResult]
    # If set, some of the cell's ground is missing, and is marked as failed in the coverage.
    error: str | None = None
    # What this run spent on it, by stage. It is not stored.
    cpu_s: dict[str, float] = field(default_factory=dict, compare=False)

    def encode(self) -> bytes:
        content = [astuple(self.cell), [_pack(window) for window in self.windows], self.error]
        return zlib.compress(msgpack.packb(content), 1)

    @classmethod
    def decode(cls, data: bytes) -> "CellResult":
        (grid, *place), windows, error = msgpack.unpackb(zlib.decompress(data))
        cell = Window(Grid(*grid), *place)
        return cls(cell, [_unpack(cell.grid, window) for window in windows], error)


def _patches(packed: dict[str, Any]) -> list[CoveragePolygon]:
    return [CoveragePolygon(shapely.from_wkb(wkb), *rest) for wkb, *rest in packed["coverage"]]


def _place(window: Window) -> tuple[int, int, int, int]:
    return window.col, window.row, window.width, window.height


def _pack(result: WindowResult) -> dict[str, object]:
    return {
        "square": _place(result.square),
        "outlines": shapely.to_wkb([building.geometry for building in result.buildings]).tolist(),
        "properties": [building.properties for building in result.buildings],
        "fragments": [(_place(f.window), f.layers.tobytes(), f.origin) for f in result.fragments],
        "points": result.roads.points.tobytes(),
        "links": result.roads.links.astype("<i4").tobytes(),
        "image_ids": result.image_ids,
        "coverage": [(p.geometry.wkb, p.status, p.image_id, p.image_date) for p in result.coverage],
    }


def _unpack(grid: Grid, packed: dict[str, Any]) -> WindowResult:
    outlines = shapely.from_wkb(packed["outlines"])
    links = np.frombuffer(packed["links"], "<i4").reshape(-1, 2).astype(np.intp)
    return WindowResult(
        square=Window(grid, *packed["square"]),
        buildings=[Feature("building", *pair) for pair in zip(outlines, packed["properties"], strict=True)],
        fragments=[
            Fragment(
                Window(grid, *place),
                np.frombuffer(data, np.uint8).reshape(LAYER_COUNT, place[3], -1),
                Origin(*origin),
            )
            for place, data, origin in packed["fragments"]
        ],
        roads=Graph(np.frombuffer(packed["points"], POINT), links),
        image_ids=packed["image_ids"],
        coverage=_patches(packed),
    )
