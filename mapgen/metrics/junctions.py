"""Counting the road junctions that a map shares with a reference."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree
from shapely import Geometry

from mapgen.metrics.routes import Lines, Network
from mapgen.metrics.scores import RoadTally

_SLACK_M = 12.0  # how far a junction may lie from its twin; junctions closer than this are one
_ARM_M = 8.0


def tally_junctions(
    tally: RoadTally, found: Lines, *, required: Lines, allowed: Lines, owned: Geometry
) -> None:
    """A junction of `required` roads must be found. One of the `allowed` roads is no fault."""
    ours = find_junctions(found, join_near=False)
    needed, real = (find_junctions(lines, join_near=True) for lines in (required, allowed))

    def here(xy: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(xy[shapely.contains_xy(owned, *xy.T)])

    tally.found_junctions += len(here(ours))
    tally.required_junctions += len(here(needed))
    # Two junctions beside one real one earn once.
    tally.found_right_junctions += min(_count_near(here(ours), real), _count_near(here(real), ours))
    tally.required_found_junctions += _count_near(here(needed), ours)


def find_junctions(lines: Lines, *, join_near: bool) -> NDArray[np.float64]:
    """The (N, 2) places where three or more arms meet. `join_near` also joins lines that almost touch."""
    places = np.empty((0, 2))
    if not len(lines):
        return places
    noded = shapely.get_parts(shapely.union_all(lines))
    network = Network(noded, levels=np.zeros(len(noded), int) if join_near else None)
    for xy in np.unique(shapely.get_coordinates(shapely.boundary(noded)), axis=0):
        is_new = (np.hypot(*(places - xy).T) > _SLACK_M).all()
        if is_new and network.count_arms(xy, radius_m=_ARM_M) >= 3:
            places = np.vstack([places, xy])
    return places


def _count_near(xy: NDArray[np.float64], others: NDArray[np.float64]) -> int:
    return int(np.count_nonzero(KDTree(others).query(xy)[0] <= _SLACK_M))
