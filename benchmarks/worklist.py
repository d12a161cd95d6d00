"""Precision and recall of `osm_status = "new"` against what damage removed from OSM.

    mapgen predict DATA/california/test --osm DATA/california/osm_damaged.osm.pbf --out MAP
    python benchmarks/worklist.py DATA MAP

The two OSM files share no ids. A clean building was removed if the damaged file has none of the same size
within 3.5 m on each axis, and a stretch of road if it has no road within 4.6 m. A new building is right if it
has an IoU of 0.3 with a removed one, and buildings under 20 m² do not count. Roads are scored by length, with
4 m of slack; service ways and tracks may be found but need not be. The `comparison` figures count only what
the model did find, so they leave out its own mistakes.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.config.labels import LabelRules
from mapgen.geo import LONLAT, Feature, reproject
from mapgen.labels.read import read_labels

CALIFORNIA_ALBERS = "EPSG:3310"
MIN_AREA_M2, MIN_IOU = 20.0, 0.3
SHIFT_M, ROAD_SHIFT_M, ROAD_SLACK_M = 3.5, 4.6, 4.0

Shapes = NDArray[np.object_]
Flags = NDArray[np.bool_]


def in_metres(shapes: list[Geometry]) -> Shapes:
    return np.asarray(
        shapely.make_valid(reproject(np.array(shapes, dtype=object), LONLAT, CALIFORNIA_ALBERS))
    )


def read_map(path: Path, field: str, value: str) -> tuple[Shapes, Flags]:
    features = json.loads(path.read_bytes())["features"]
    shapes = in_metres([shapely.geometry.shape(feature["geometry"]) for feature in features])
    return shapes, np.array([feature["properties"][field] == value for feature in features], dtype=bool)


def paired(ours: Shapes, theirs: Shapes) -> Flags:
    left, right = shapely.STRtree(theirs).query(ours, "intersects")
    shared = shapely.area(shapely.intersection(ours[left], theirs[right]))
    alike = shared >= MIN_IOU * (shapely.area(ours[left]) + shapely.area(theirs[right]) - shared)
    return np.isin(np.arange(len(ours)), left[alike])


def near(points: Shapes, others: Shapes, distance_m: float) -> Flags:
    return np.isin(np.arange(len(points)), shapely.STRtree(others).query(points, "dwithin", distance_m)[0])


def every_metre(lines: Shapes) -> Shapes:
    points = [shapely.line_interpolate_point(line, np.arange(0.5, line.length)) for line in lines]
    return np.concatenate([np.empty(0, dtype=object), *points])


def scores(right: Flags, real: Flags, flagged: Flags, seen: Flags) -> dict[str, float | None]:
    """`right` and `real` describe the new features, and `flagged` and `seen` the removed ones."""
    shares = {
        "precision": right,
        "recall": flagged,
        "comparison_precision": right[real],
        "comparison_recall": flagged[seen],
    }
    rounded = {name: round(float(flags.mean()), 3) if len(flags) else None for name, flags in shares.items()}
    return {"new": len(right), "removed": len(flagged)} | rounded


def score_buildings(
    folder: Path, clean: Shapes, damaged: Shapes, ground: Geometry
) -> dict[str, float | None]:
    left, right = shapely.STRtree(damaged).query(clean, "dwithin", 2 * SHIFT_M)
    ours, theirs = (shapely.get_coordinates(shapely.centroid(s)) for s in (clean[left], damaged[right]))
    ratio = shapely.area(clean[left]) / shapely.area(damaged[right])
    twins = (np.abs(ours - theirs).max(axis=1) <= SHIFT_M) & (np.abs(np.log(ratio)) < 0.15)
    visible = shapely.intersection(clean, ground)
    removed = np.delete(visible, left[twins])
    roofs, is_new = read_map(folder / "buildings.geojson", "osm_status", "new")
    new, wanted = (shapes[shapely.area(shapes) >= MIN_AREA_M2] for shapes in (roofs[is_new], removed))
    return scores(
        paired(new, removed), paired(new, visible), paired(wanted, roofs[is_new]), paired(wanted, roofs)
    )


def score_roads(
    folder: Path, clean: list[Feature], damaged: Shapes, ground: Geometry
) -> dict[str, float | None]:
    def removed(roads: list[Feature]) -> Shapes:
        points = every_metre(in_metres([road.geometry for road in roads]))
        return np.asarray(points[shapely.contains(ground, points) & ~near(points, damaged, ROAD_SHIFT_M)])

    lines, is_new = read_map(folder / "roads.geojson", "osm_status", "new")
    new, wanted = every_metre(lines[is_new]), removed([r for r in clean if not r.properties["optional"]])
    return scores(
        near(new, removed(clean), ROAD_SLACK_M),
        near(new, in_metres([road.geometry for road in clean]), ROAD_SLACK_M),
        near(wanted, lines[is_new], ROAD_SLACK_M),
        near(wanted, lines, ROAD_SLACK_M),
    )


def measure(california: Path, map_folder: Path) -> dict[str, dict[str, float | None]]:
    patches, mapped = read_map(map_folder / "coverage.geojson", "status", "mapped")
    ground = shapely.union_all(patches[mapped])
    shapely.prepare(ground)
    with tempfile.TemporaryDirectory() as folder:
        clean, damaged = (
            read_labels(
                [str(california / f"{name}.osm.pbf")],
                near=reproject(ground, CALIFORNIA_ALBERS, LONLAT),
                rules=LabelRules(),
                path=Path(folder, name),
            ).features
            for name in ("osm", "osm_damaged")
        )
        outlines = [in_metres([f.geometry for f in labels.read("building")]) for labels in (clean, damaged)]
        kept_roads = in_metres([road.geometry for road in damaged.read("road")])
        return {
            "buildings": score_buildings(map_folder, outlines[0], outlines[1], ground),
            "road_metres": score_roads(map_folder, list(clean.read("road")), kept_roads, ground),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("map", type=Path)
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.data / "california", arguments.map), indent=2))


if __name__ == "__main__":
    main()
