"""How well repaired labels agree with clean labels.

Everything is clipped to the imagery's ground. A building matches at IoU 0.3, and a road within 4 m.
Buildings under 20 m² count neither way.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.config.labels import LabelRules
from mapgen.geo import LONLAT, Feature, Kind, reproject
from mapgen.imagery.mosaic import open_mosaic
from mapgen.labels.read import read_labels

Shapes = NDArray[np.object_]

EQUAL_AREA = "EPSG:5070"
MIN_IOU, MIN_BUILDING_M2, ROAD_SLACK_M = 0.3, 20, 4


@dataclass(frozen=True)
class Truth:
    ground: Shapes
    clean: list[Feature]
    damaged: list[Feature]

    @classmethod
    def on(cls, imagery: Path, clean: Path, damaged: Path) -> "Truth":
        footprint = open_mosaic([imagery]).footprint
        with tempfile.TemporaryDirectory() as folder:
            sets = [
                list(
                    read_labels(
                        [str(path)], near=footprint, rules=LabelRules(), path=Path(folder, name)
                    ).features.read()
                )
                for name, path in (("clean", clean), ("damaged", damaged))
            ]
        return cls(shapely.get_parts(reproject(footprint, LONLAT, EQUAL_AREA)), *sets)

    def clip(self, lonlat: list[shapely.Geometry]) -> Shapes:
        shapes = shapely.make_valid(reproject(np.array(lonlat, object), LONLAT, EQUAL_AREA))
        which, where = shapely.STRtree(self.ground).query(shapes, "intersects")
        clipped: Shapes = shapely.intersection(shapes[which], self.ground[where])
        return clipped

    def of(self, labels: list[Feature], kind: Kind, *, optional: bool = False) -> Shapes:
        wanted = [
            label
            for label in labels
            if label.kind == kind and (optional or not label.properties.get("optional"))
        ]
        return self.clip([label.geometry for label in wanted])

    def file(self, path: Path, where: str | None = None) -> Shapes:
        table = geopandas.read_file(path)
        return self.clip(list((table.query(where) if where and len(table) else table).geometry))


def repaired_labels(folder: Path, truth: Truth) -> dict[str, float]:
    clean, roads = truth.of(truth.clean, "building"), truth.of(truth.clean, "road", optional=True)
    added = truth.file(folder / "buildings.geojson", "source == 'added'")
    added_roads = truth.file(folder / "roads.geojson", "source == 'added'")
    return {
        "given_label_iou": _iou(truth.of(truth.damaged, "building"), clean),
        "repaired_label_iou": _iou(truth.file(folder / "buildings.geojson"), clean),
        "added_buildings": len(added),
        "added_building_precision": _matched_share(added, clean),
        "added_road_km": float(shapely.length(added_roads).sum()) / 1000,
        "added_road_precision": _share_near(added_roads, roads),
    }


def _iou(one: Shapes, other: Shapes) -> float:
    one, other = (shapely.get_parts(shapely.disjoint_subset_union_all(shapes)) for shapes in (one, other))
    left, right = shapely.STRtree(other).query(one, "intersects")
    shared = shapely.area(shapely.intersection(one[left], other[right])).sum()
    return float(shared / (shapely.area(one).sum() + shapely.area(other).sum() - shared))


def _matched_share(buildings: Shapes, others: Shapes) -> float:
    buildings = buildings[shapely.area(buildings) >= MIN_BUILDING_M2]
    left, right = shapely.STRtree(others).query(buildings, "intersects")
    shared = shapely.area(shapely.intersection(buildings[left], others[right]))
    iou = shared / (shapely.area(buildings[left]) + shapely.area(others[right]) - shared)
    return len(set(left[iou >= MIN_IOU])) / max(1, len(buildings))


def _share_near(lines: Shapes, others: Shapes) -> float:
    zone = shapely.union_all(shapely.buffer(others, ROAD_SLACK_M))
    return float(
        shapely.length(shapely.intersection(lines, zone)).sum() / max(1, shapely.length(lines).sum())
    )
