"""What a decision on a building does to the map. It speaks for the ground under its shapes."""

import numpy as np
import shapely
from shapely import Geometry

from mapgen.geo import Feature, Grid, Value
from mapgen.geo.feature import geometry_id, rounded
from mapgen.reviewing.decisions import Decision
from mapgen.reviewing.fields import Context, decided_fields
from mapgen.reviewing.working_copy import WorkingCopy, id_of, is_unconfirmed
from mapgen.store.coverage import polygons

# A feature with less of its area on the decided ground is a neighbour, and stays as it is.
_MIN_SHARE = 0.15
# An outline that a person made or accepted is never trimmed, and goes only if most of it is decided anew.
_MIN_SHARE_IF_REVIEWED = 0.5
# Two flights or models draw one roof this differently. A thinner or smaller remainder is no other building.
_SLIVER_M, _MIN_REMAINDER_M2, _MIN_REMAINDER_SHARE = 3.0, 25.0, 0.3
_SQUARE_TOLERANCE_DEG = 3.0


def decide_building(copy: WorkingCopy, decision: Decision, context: Context) -> None:
    grid = Grid.at(decision.geometry.bounds[0], 1.0)
    claim = shapely.union_all([decision.geometry, decision.replaces])
    nearby, claim_m = copy.near(claim, "building"), grid.to_metres(claim)
    same = [feature for feature in nearby if id_of(feature) == decision.feature_id]
    if same and decision.verdict in ("accepted", "rejected"):
        nearby = same  # the reviewer saw this very map, and judged none of its neighbours

    overlaps = []
    for feature in nearby:
        outline_m = shapely.make_valid(grid.to_metres(feature.geometry))
        shared_m2 = (outline_m & claim_m).area
        least = _MIN_SHARE_IF_REVIEWED if feature.properties.get("review") else _MIN_SHARE
        if feature in same or shared_m2 >= least * outline_m.area:
            overlaps.append((shared_m2, feature))
            copy.remove(feature)
            if feature not in same and not feature.properties.get("review") and not is_unconfirmed(feature):
                for part_m in _remainders(outline_m, claim_m):
                    part = rounded(grid.to_lonlat(part_m))
                    fields = _measures(part_m) | {"id": geometry_id("building", part.wkb)}
                    copy.add(Feature("building", part, feature.properties | fields))

    if decision.verdict != "rejected":
        superseded = [feature for _, feature in sorted(overlaps, key=lambda pair: -pair[0])]
        fields = decided_fields(decision, context, superseded)
        if decision.verdict != "accepted" or fields["squared"] is None:
            fields |= _measures(grid.to_metres(decision.geometry)) | {"cut": bool(fields["cut"])}
        copy.add(Feature("building", decision.geometry, fields))


def _remainders(outline_m: Geometry, claim_m: Geometry) -> list[Geometry]:
    """The other buildings in an outline that joins the decided one to them."""
    rest = outline_m - claim_m
    opened = rest.buffer(-_SLIVER_M / 2, join_style="mitre").buffer(_SLIVER_M / 2, join_style="mitre")
    least_m2 = max(_MIN_REMAINDER_M2, _MIN_REMAINDER_SHARE * outline_m.area)
    return [part.simplify(0.05) for part in polygons(opened & rest) if part.area >= least_m2]


def _measures(outline_m: Geometry) -> dict[str, Value]:
    walls = np.diff(shapely.get_coordinates(shapely.get_exterior_ring(outline_m)), axis=0) @ [1, 1j]
    # The fourth power gives walls at right angles to each other one direction.
    off_square_deg = np.degrees(np.abs(np.angle((walls / walls[np.abs(walls).argmax()]) ** 4))) / 4
    return {
        "area_m2": round(outline_m.area, 1),
        "squared": bool(off_square_deg.max() <= _SQUARE_TOLERANCE_DEG),
    }
