"""A village for the colour model, with labels whose faults the test chooses."""

import json

import shapely
from shapely import affinity

from tests.support.rasters import write_raster
from tests.support.scenes import GRID, NORTH, WEST, paint

SHAPE = (256, 256)
# In metres east and south of the corner.
HOUSES = [shapely.box(x, y, x + 16, y + 12) for y in (20, 60, 110) for x in (14, 44, 110)]
MAIN_STREET = shapely.LineString([(-20, 90), (85, 90), (175, 90)])
SIDE_STREET = shapely.LineString([(85, 90), (85, -20)])
TUNING_RECIPE = """
imagery: village.tif
osm: osm.geojson
training: {init: random, batch_size: 2, crop_px: 64, steps: 3, rounds: 1}
refine: {cyclegan: false}
tuning: {steps: 2, trials: 3, max_cost: 0.8}
"""


def in_metres(shape, *, east=0.0, north=0.0):
    return affinity.affine_transform(shape, [1, 0, 0, -1, WEST + east, NORTH + north])


def write_village(
    path, *, houses=HOUSES, roads=(MAIN_STREET, SIDE_STREET), shape=SHAPE, west=WEST, **profile
):
    return write_raster(path, paint(shape, houses, roads), west=west, north=NORTH, **profile)


def write_labels(path, shapes, **shift):
    features = [
        {
            "type": "Feature",
            "properties": {"id": f"label-{number}"}
            | ({"building": "yes"} if shape.area else {"highway": "residential"}),
            "geometry": GRID.to_lonlat(in_metres(shape, **shift)).__geo_interface__,
        }
        for number, shape in enumerate(shapes)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), encoding="utf-8")
    return path


def write_tuning_job(folder):
    write_village(folder / "village.tif", compress="deflate")
    write_labels(folder / "osm.geojson", [*HOUSES[:7], MAIN_STREET], east=2.4)
    (folder / "job.yaml").write_text(TUNING_RECIPE, encoding="utf-8")


def read_features(path):
    """Each feature's geometry in metres, and its properties."""
    features = json.loads(path.read_text(encoding="utf-8"))["features"]
    return [
        (GRID.to_metres(shapely.geometry.shape(item["geometry"])), item["properties"]) for item in features
    ]


def overlap(one, other):
    return one.intersection(other).area / one.union(other).area
