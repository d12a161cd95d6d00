"""Telling silos and tanks from small square roofs, which the network also draws round."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapgen.vectorize.arrays import Flags, Points, sums, unit
from mapgen.vectorize.outlines import Outlines

_CORNERS = 16
# The standard deviation of the radius over its mean. A square has 0.1.
_MAX_RADIUS_SPREAD = 0.07
_MIN_EVIDENCE = 0.12
_EVIDENCE_RATIO = 1.5


def fit_circles(outlines: Outlines) -> tuple[Flags, Points]:
    """Which rings are round, and a row of corners for each of those."""
    ring, sizes = outlines.ring, np.bincount(outlines.ring)

    def mean(values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(sums(ring, values, len(sizes)) / sizes)

    centre = mean(outlines.points_m)
    spokes = outlines.points_m - centre[ring]
    radius_m = mean(np.abs(spokes))
    spread_m = np.sqrt(mean((np.abs(spokes) - radius_m[ring]) ** 2))
    # The walls of a round roof turn with its outline, while those of a square one keep one direction.
    turning, square = mean(outlines.walls * unit(spokes).conj() ** 4).real, np.abs(mean(outlines.walls))
    is_round = spread_m < _MAX_RADIUS_SPREAD * radius_m / outlines.scale
    is_round &= turning > np.maximum(_MIN_EVIDENCE, _EVIDENCE_RATIO * square)
    step = 2 * np.pi / _CORNERS
    same_area = np.sqrt(step / np.sin(step)) * np.exp(1j * step * np.arange(_CORNERS))
    return is_round, centre[is_round, None] + radius_m[is_round, None] * same_area
