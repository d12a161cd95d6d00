"""Draw the README's picture from a finished map.

python -m benchmarks.example_picture MAP [--centre LON LAT] [--out docs/example.png]
"""

import argparse
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw
from shapely import Geometry

from mapgen.geo import Grid, zone_of
from mapgen.store.folder import MapFolder

# In `massachusetts/test_suburbs`.
CENTRE = (-72.6458, 42.1064)
SIZE_PX = (1200, 560)
PIXEL_M = 1.1
GROUND, BUILDING, ROAD = "#f4f3ee", "#27486b", "#d9822b"
_OVERSAMPLING = 4


def draw_map(folder: MapFolder, centre: shapely.Point) -> Image.Image:
    grid = Grid(zone_of(centre.x), PIXEL_M)
    middle_m = shapely.get_coordinates(grid.to_metres(centre))
    width, height = (side * _OVERSAMPLING for side in SIZE_PX)
    picture = Image.new("RGB", (width, height), GROUND)
    pen = ImageDraw.Draw(picture)

    def pixels(line: Geometry) -> list[float]:
        xy = (shapely.get_coordinates(grid.to_metres(line)) - middle_m) * (1, -1) * _OVERSAMPLING / PIXEL_M
        return list((xy + np.array([width, height]) / 2).ravel())

    # The largest first, so that a courtyard does not paint over a building that stands in it.
    for building in sorted(folder.features("building"), key=lambda found: -found.geometry.envelope.area):
        for index, ring in enumerate(shapely.get_rings(building.geometry)):
            pen.polygon(pixels(ring), GROUND if index else BUILDING)
    for road in folder.features("road"):
        pen.line(pixels(road.geometry), ROAD, 2 * _OVERSAMPLING, joint="curve")
    return picture.reduce(_OVERSAMPLING)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("map", type=Path, help="a folder from mapgen predict")
    parser.add_argument("--centre", type=float, nargs=2, default=CENTRE, metavar=("LON", "LAT"))
    parser.add_argument("--out", type=Path, default=Path("docs/example.png"))
    options = parser.parse_args()
    picture = draw_map(MapFolder(options.map), shapely.Point(options.centre))
    if picture.getcolors(1):
        parser.error("the map has nothing at --centre")
    picture.quantize(64).save(options.out, optimize=True)


if __name__ == "__main__":
    main()
