"""Buildings against a reference, by pixel and by object."""

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize
from shapely import Geometry

from mapgen.geo import Window
from mapgen.metrics.routes import Indices
from mapgen.metrics.scores import LOOSE_IOU, STRICT_IOU, BuildingTally

Polygons = NDArray[np.object_]


def match_polygons(found: Polygons, reference: Polygons) -> tuple[Indices, Indices, NDArray[np.float64]]:
    """One-to-one pairs, best overlap first: the index on each side, and their IoU."""
    ours, theirs = shapely.STRtree(reference).query(found)
    overlap_m2 = shapely.area(shapely.intersection(found[ours], reference[theirs]))
    iou = overlap_m2 / (shapely.area(found)[ours] + shapely.area(reference)[theirs] - overlap_m2)
    found_free, reference_free = np.ones(len(found), bool), np.ones(len(reference), bool)
    chosen = np.zeros(len(iou), bool)
    for pair in np.lexsort((theirs, ours, iou))[::-1]:
        if iou[pair] >= LOOSE_IOU and found_free[ours[pair]] and reference_free[theirs[pair]]:
            chosen[pair] = True
            found_free[ours[pair]] = reference_free[theirs[pair]] = False
    return ours[chosen], theirs[chosen], iou[chosen]


def pair_up(found: Polygons, reference: Polygons) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each polygon of either side, the IoU with its partner, or 0."""
    ours, theirs, iou = match_polygons(found, reference)
    found_iou, reference_iou = np.zeros(len(found)), np.zeros(len(reference))
    found_iou[ours] = reference_iou[theirs] = iou
    return found_iou, reference_iou


def tally_objects(
    tally: BuildingTally, found: Polygons, reference: Polygons, *, owned: Geometry, min_area_m2: float
) -> None:
    """Pair all the polygons, in metres, but count only those whose inner point is on the owned ground."""
    found_iou, reference_iou = pair_up(found, reference)
    found_here, reference_here = lie_on(found, owned), lie_on(reference, owned)
    found_counts = found_here & (shapely.area(found) >= min_area_m2)
    reference_counts = reference_here & (shapely.area(reference) >= min_area_m2)
    tally.found += int(found_counts.sum())
    tally.found_m2 += float(shapely.area(found[found_here]).sum())
    tally.reference += int(reference_counts.sum())
    for iou in (LOOSE_IOU, STRICT_IOU):
        tally.found_matched[iou] += int((found_iou[found_counts] >= iou).sum())
        tally.reference_matched[iou] += int((reference_iou[reference_counts] >= iou).sum())
    tally.pairs += int(np.count_nonzero(found_iou[found_here]))
    tally.pair_iou += float(found_iou[found_here].sum())
    # Every ring repeats its first vertex.
    rings = shapely.get_rings(found[found_counts])
    tally.vertices += int(shapely.get_num_coordinates(rings).sum()) - len(rings)


def tally_pixels(
    tally: BuildingTally, found: Polygons, reference: Polygons, *, window: Window, valid: NDArray[np.bool_]
) -> None:
    ours, theirs = burn(found, window)[valid], burn(reference, window)[valid]
    tally.shared_px += int(np.count_nonzero(ours & theirs))
    tally.covered_px += int(np.count_nonzero(ours | theirs))


def burn(polygons: Polygons, window: Window) -> NDArray[np.bool_]:
    """The pixels whose centres lie in any of the polygons."""
    canvas = np.zeros(window.shape, np.uint8)
    if len(polygons):
        rasterize(polygons, out=canvas, transform=window.transform)
    return canvas.view(np.bool_)


def lie_on(polygons: Polygons, ground: Geometry) -> NDArray[np.bool_]:
    x, y = shapely.get_coordinates(shapely.point_on_surface(polygons)).T
    # Round coordinates can fall exactly on a cell's border. The nudge gives them to one side.
    return np.asarray(shapely.contains_xy(ground, x + 1e-4, y + 1e-4))
