"""Scenes for the colour model, drawn from shapes in metres east and south of a corner."""

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from scipy.ndimage import gaussian_filter

from mapgen.config.mapping import MappingSettings
from mapgen.geo import Grid, Window
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.backends import open_predictor
from mapgen.inference.mapper import Mapper
from mapgen.model.folder import load_model
from mapgen.stitch.sweep import map_mosaic
from mapgen.vectorize.arrays import components
from tests.support.models import GRASS, ROOF, STREET, colour_model
from tests.support.rasters import write_raster

GRID = Grid(11, 0.6)
WINDOW_PX = 128
WINDOW_M = WINDOW_PX * 0.6
# A corner of the lattice for every window and cell size that the tests use.
CORNER = Window(GRID, 217 * 3072, -2034 * 3072, 1, 1)
WEST, NORTH = CORNER.bounds_m[0], CORNER.bounds_m[3]
ROAD_WIDTH_M = 8.0


def small_model(folder):
    """Windows of 77 m put many borders into few pixels."""
    return colour_model(folder, window_px=WINDOW_PX, halo_px=32)


def mapper_for(model_folder, **settings):
    return Mapper(open_predictor(load_model(model_folder), device="cpu"), MappingSettings(**settings))


def burn(shapes, shape):
    if not len(shapes):
        return np.zeros(shape, bool)
    return rasterio.features.geometry_mask(shapes, shape, Affine.scale(0.6), invert=True)


def paint(shape, houses=(), roads=()):
    rgb = np.empty((*shape, 3), np.uint8)
    rgb[:] = GRASS
    rgb[burn([road.buffer(ROAD_WIDTH_M / 2, cap_style="flat") for road in roads], shape)] = STREET
    rgb[burn(houses, shape)] = ROOF
    return rgb.transpose(2, 0, 1)


def by_head(probabilities):
    return dict(zip(("building", "edge", "road"), probabilities, strict=True))


def probabilities_of(shape, houses=(), roads=()):
    """What a perfect network would answer, a little blurred."""
    edges = [house.boundary.buffer(0.7) for house in houses]
    streets = [road.buffer(ROAD_WIDTH_M / 2, cap_style="flat") for road in roads]
    masks = np.array([burn(shapes, shape) for shapes in (houses, edges, streets)], float)
    return (gaussian_filter(masks, (0, 0.7, 0.7), mode="nearest") * 255).round().astype(np.uint8)


def window_of(shape):
    return Window(GRID, CORNER.col, CORNER.row, shape[1], shape[0])


def write_scene(path, shape, houses=(), roads=(), *, left_m=0.0, top_m=0.0, **profile):
    """Write the part of a scene that starts `left_m` and `top_m` from the corner."""
    houses, roads = (
        [shapely.transform(s, lambda xy: xy - (left_m, top_m)) for s in x] for x in (houses, roads)
    )
    return write_raster(path, paint(shape, houses, roads), west=WEST + left_m, north=NORTH - top_m, **profile)


def map_files(model_folder, *paths, **settings):
    return list(map_mosaic(mapper_for(model_folder, **settings), open_mosaic(paths)))


def from_metres(shape):
    """From UTM to the scene's own metres."""
    return shapely.transform(shape, lambda xy: (xy - (WEST, NORTH)) * (1, -1))


def shapes_of(features, kind):
    return [from_metres(GRID.to_metres(feature.geometry)) for feature in features if feature.kind == kind]


def as_set(features):
    """Everything about the features but their order."""
    return sorted((feature.geometry.wkb, str(feature.properties)) for feature in features)


def iou(one, other):
    return one.intersection(other).area / one.union(other).area


def network_of(lines):
    """The sorted degrees of the nodes, and the number of connected parts. Only exact end points join."""
    ends = np.array([line.coords[end] for line in lines for end in (0, -1)])
    nodes, node = np.unique(ends, axis=0, return_inverse=True)
    return sorted(np.bincount(node).tolist()), components(len(nodes), node.reshape(-1, 2)).max() + 1


def town(size_m):
    """Houses and a grid of streets, spaced so that window borders cut them in ever different places."""
    streets = np.arange(30.0, size_m - 20, 70)
    roads = [shapely.LineString([(at, -10), (at, size_m + 10)]) for at in streets]
    roads += [shapely.LineString([(-10, at), (size_m + 10, at)]) for at in streets]
    lots = [at + step for at in streets[:-1] for step in (12, 40)]
    return [shapely.box(x, y, x + 18, y + 13) for x in lots for y in lots], roads
