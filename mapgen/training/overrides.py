"""The user's polygons of ground to ignore and of background, which override labels and teachers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.config.training import TrainingSettings
from mapgen.geo import KINDS, Kind, Window
from mapgen.geo.area import read_area
from mapgen.labels.draw import Label, draw
from mapgen.store.files import fingerprint
from mapgen.training.dataset import weight_name
from mapgen.training.targets import DRAWN_HEADS, Targets


class GroundOverrides:
    def __init__(self, settings: TrainingSettings) -> None:
        self._ignored = _read_polygons(settings.ignore)
        self._background: dict[Kind, shapely.STRtree] = {
            "building": _read_polygons(settings.no_buildings),
            "road": _read_polygons(settings.no_roads),
        }

    def fingerprint(self) -> str:
        trees = (self._ignored, *self._background.values())
        return fingerprint([shapely.to_wkb(tree.geometries, hex=True).tolist() for tree in trees])

    def apply(self, targets: Targets, window: Window) -> None:
        """Where the two overlap, ground is ignored."""
        ignored = _mask(self._ignored, window)
        for kind in KINDS:
            background, weight = _mask(self._background[kind], window), targets[weight_name(kind)]
            for head in DRAWN_HEADS:
                if head.kind == kind and head.activation == "sigmoid":
                    targets[head.name][background] = 0
            weight[background] = 255
            weight[ignored] = 0


def _read_polygons(paths: Sequence[Path]) -> shapely.STRtree:
    return shapely.STRtree([part for path in paths for part in shapely.get_parts(read_area(None, path))])


def _mask(polygons: shapely.STRtree, window: Window) -> NDArray[np.bool_]:
    around = window.expand(2).outline()
    near = shapely.get_parts(shapely.intersection(polygons.geometries[polygons.query(around)], around))
    near = near[shapely.area(near) > 0]
    if not len(near):
        return np.zeros(window.shape, bool)
    return draw([Label("building", polygon) for polygon in window.grid.to_metres(near)], window) > 127
