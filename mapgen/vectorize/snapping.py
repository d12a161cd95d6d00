"""Moving straight walls onto the roof's edge in the imagery, which is sharper than the network's answer."""

import numpy as np

from mapgen.vectorize.arrays import Floats, Indices, Points, group_starts
from mapgen.vectorize.outlines import Outlines

_OFFSETS_M = np.linspace(-1.2, 1.2, 7)
# How far the network's wall usually lies from the true one. It keeps a wall off the edge of a shadow.
_SPREAD_M = 0.5
_SHARPNESS = 3
# Grey levels a pixel. Where nothing is stronger than this, a wall stays.
_NOISE = 2.0
# A shorter wall has too few pixels to be trusted in full.
_TRUSTED_M = 5.0


def snap_to_edges(outlines: Outlines, wall: Indices, centre: Points, way: Points, weight: Floats) -> Points:
    """New centres for lines that run through `centre` along `way`. `wall` and `weight` are of each point."""
    size_m, contrast = outlines.resolution_m, outlines.contrast
    chosen = np.flatnonzero(weight > 0.5)  # not those on a rounded corner
    if not len(chosen):
        return centre
    chosen = chosen[np.argsort(wall[chosen], kind="stable")]
    own = wall[chosen]
    on_line = centre[own] + ((outlines.points_m[chosen] - centre[own]) * way[own].conj()).real * way[own]
    samples = (on_line + 1j * way[own] * _OFFSETS_M[:, None]) / size_m
    rows = (-samples.imag).astype(np.intp).clip(0, contrast.shape[0] - 1)
    cols = samples.real.astype(np.intp).clip(0, contrast.shape[1] - 1)
    first = group_starts(own)
    counts = np.diff(first, append=len(own))
    profile = np.add.reduceat(contrast[rows, cols], first, axis=1, dtype=np.float64) / counts
    belief = (profile + _NOISE) ** _SHARPNESS * np.exp(-0.5 * (_OFFSETS_M[:, None] / _SPREAD_M) ** 2)
    shift_m = np.zeros(len(centre))
    shift_m[own[first]] = (
        _OFFSETS_M @ belief / belief.sum(axis=0) * np.minimum(counts * size_m / _TRUSTED_M, 1)
    )
    return np.asarray(centre + 1j * way * shift_m)
