"""Two flights of a town, for the colour model. Windows of 77 m cut its changes in many places."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

import mapgen
from mapgen.config.architecture import Architecture
from tests.support import scenes
from tests.support.models import GRASS, colour_model
from tests.support.rasters import scene, write_raster

SIDE_PX = 384
# The earlier flight lies this far east and south of the later.
OFFSET_M = (3.6, -2.4)
STANDING = [shapely.box(x, y, x + 17, y + 12) for x in (12, 50, 125, 190) for y in (12, 200)]
STREET = shapely.LineString([(-10, 40), (240, 40)])
# On the corner of four windows.
NEW = shapely.box(68, 69, 87, 84)
GONE = shapely.box(20, 120, 38, 134)
SMALL, WING = shapely.box(100, 110, 118, 124), shapely.box(118, 110, 130, 124)
NEW_STREET = shapely.LineString([(175, 40), (175, 185)])


@dataclass(frozen=True)
class Flown:
    model: Path
    before: Path
    after: Path
    out: Path

    def run(self, **options):
        own = {"before": self.before, "after": self.after, "model": self.model, "out": self.out}
        return mapgen.change(**own | options)


def write_flight(path, houses, roads, *, day, offset_m=(0, 0), side_px=SIDE_PX, **profile):
    """The grass has a faint texture, which is the same in every flight."""
    rgb = scenes.paint((side_px, side_px), houses, roads)
    rgb = rgb + (rgb[1] == GRASS[1]) * (scene(side_px, side_px) - 128.0) / 8
    place = {"west": scenes.WEST + offset_m[0], "north": scenes.NORTH - offset_m[1]}
    return write_raster(path, rgb.astype(np.uint8), tags={"ACQUISITION_DATE": day}, **place, **profile)


def fly_town(folder):
    narrow = Architecture(widths=(64, 8, 8), decoder_widths=(8, 8, 8))
    model = colour_model(folder / "model", architecture=narrow, window_px=scenes.WINDOW_PX, halo_px=32)
    flown = Flown(model, folder / "a.tif", folder / "b.tif", folder / "out")
    write_flight(flown.before, [*STANDING, GONE, SMALL], [STREET], day="2018-07-01", offset_m=OFFSET_M)
    write_flight(flown.after, [*STANDING, NEW, SMALL | WING], [STREET, NEW_STREET], day="2022-06-15")
    flown.run()
    return flown


def read_changes(folder):
    """The fields of each, with its `shape` in the scene's metres, by its class and its change."""
    features = json.loads((folder / "changes.geojson").read_bytes())["features"]
    changes = {}
    for feature in features:
        fields, shape = feature["properties"], shapely.geometry.shape(feature["geometry"])
        name = f"{fields['change']} {fields['class']}"
        changes[name + "+" * sum(key.startswith(name) for key in changes)] = fields | {
            "shape": scenes.from_metres(scenes.GRID.to_metres(shape))
        }
    return changes
