"""Complete labels in the place of a reviewer of a map. All shapes are in the same metres."""

from dataclasses import dataclass, field

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from mapgen.metrics.buildings import match_polygons, pair_up
from mapgen.metrics.scores import STRICT_IOU

Shapes = NDArray[np.object_]

# A building is false, and a road is, if less than this share of it lies on true ones.
FALSE_SHARE = 0.2
TRUE_ROAD_SHARE, ROAD_SLACK_M = 0.8, 4.0
MIN_DRAWN_M2 = 20.0


@dataclass
class Verdicts:
    """Indices of the map's features, and the shapes that the reviewer draws."""

    accepted: list[int]
    rejected: list[int]
    reshaped: dict[int, Geometry] = field(default_factory=dict)
    drawn: list[Geometry] = field(default_factory=list)


def review_buildings(found: Shapes, truth: Shapes, *, draws: bool) -> Verdicts:
    """Accept what pairs with a true building, and reject what lies on none. Merged roofs are passed over.

    A reviewer who `draws` reshapes the poor pairs instead of accepting them, and draws what was missed.
    """
    ours, theirs, iou = match_polygons(found, truth)
    good = iou >= STRICT_IOU if draws else np.ones(len(iou), bool)
    verdicts = Verdicts(ours[good].tolist(), np.flatnonzero(share_on(found, truth) < FALSE_SHARE).tolist())
    if draws:
        verdicts.reshaped = dict(zip(ours[~good].tolist(), truth[theirs[~good]], strict=True))
        missed = (share_on(truth, found) < FALSE_SHARE) & (shapely.area(truth) >= MIN_DRAWN_M2)
        verdicts.drawn = list(truth[missed])
    return verdicts


def review_roads(found: Shapes, truth: Shapes) -> Verdicts:
    share = share_on(found, shapely.buffer(truth, ROAD_SLACK_M))
    return Verdicts(
        np.flatnonzero(share >= TRUE_ROAD_SHARE).tolist(), np.flatnonzero(share < FALSE_SHARE).tolist()
    )


def still_there(earlier: Shapes, later: Shapes) -> NDArray[np.bool_]:
    """A building is if one pairs with it at IoU 0.3 or lies mostly within it, and a road if half of it is."""
    if not len(earlier):
        return np.zeros(0, bool)
    if not shapely.area(earlier).any():
        return share_on(earlier, shapely.buffer(later, ROAD_SLACK_M)) >= 0.5
    remnants = later[share_on(later, earlier) >= 0.5]
    has_remnant = shapely.STRtree(earlier).query(shapely.point_on_surface(remnants), "intersects")[1]
    return np.asarray((pair_up(earlier, later)[0] > 0) | np.isin(np.arange(len(earlier)), has_remnant))


def share_on(shapes: Shapes, polygons: Shapes) -> NDArray[np.float64]:
    """Of each polygon's area, or of each line's length."""
    size = shapely.area if shapely.area(shapes).any() else shapely.length
    return np.asarray(size(shapely.intersection(shapes, shapely.union_all(polygons))) / size(shapes))
