"""Which of the features that an edited layer lacks were deleted from it, and so count as rejected."""

import logging
from collections.abc import Sequence

import shapely
from shapely import Geometry

from mapgen.geo import Feature
from mapgen.reviewing.working_copy import is_unconfirmed
from mapgen.store.schema import PLURAL

log = logging.getLogger(__name__)

HOW_TO_REJECT = "To reject a feature, keep it and set its `review` to rejected."

_BESIDE_DEG = 1e-5
# A layer that lacks more features than this outside its own extent was clipped, not thinned out.
_MAX_OUTSIDE, _MAX_OUTSIDE_SHARE = 5, 0.1


def deleted_features(
    missing: Sequence[Feature], present: Sequence[Feature], shapes: Sequence[Geometry]
) -> list[Feature]:
    """A layer of `shapes` has the `present` features of one class, and lacks the `missing` ones."""
    tree, extent = shapely.STRtree(shapes), shapely.box(*shapely.total_bounds(shapes))
    # A layer of only the `new` features, say, lacks the others without rejecting them.
    statuses = {feature.properties.get("osm_status") for feature in present}
    missing = [f for f in missing if f.properties.get("osm_status") in statuses and not _is_covered(f, tree)]
    deleted = []
    # They come from two layers, and a whole copy of one may hold a few features of the other.
    for unconfirmed in (False, True):
        lacking = [feature for feature in missing if is_unconfirmed(feature) == unconfirmed]
        held = sum(is_unconfirmed(feature) == unconfirmed for feature in present)
        inside = [feature for feature in lacking if extent.intersects(feature.geometry)]
        if len(lacking) - len(inside) > max(_MAX_OUTSIDE, _MAX_OUTSIDE_SHARE * held):
            lacking = inside
        if len(lacking) <= held:
            deleted += lacking
        else:
            log.warning(
                "The layer lacks most of the map's %s, so it is read as a selection, and none that it lacks "
                "is rejected. %s",
                ("unconfirmed " if unconfirmed else "") + PLURAL[lacking[0].kind],
                HOW_TO_REJECT,
            )
    return deleted


def _is_covered(feature: Feature, rows: shapely.STRtree) -> bool:
    """Whether the layer has it under another id, as when a decision split it."""
    if is_unconfirmed(feature):
        return False
    beside = rows.geometries[rows.query(feature.geometry, "dwithin", distance=_BESIDE_DEG)]
    shared = shapely.make_valid(feature.geometry) & shapely.union_all(shapely.buffer(beside, _BESIDE_DEG))
    measure = shapely.area if feature.kind == "building" else shapely.length
    return bool(measure(shared) >= 0.9 * measure(feature.geometry))
