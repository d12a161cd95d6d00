"""Guessing a value at untried points from a few tried ones."""

import numpy as np
from scipy.interpolate import RBFInterpolator

from mapgen.tuning.space import Floats

# Scores are noisy, so the spline need not pass through them.
_SMOOTHING = 0.02


def interpolate(known: Floats, values: Floats, wanted: Floats) -> Floats:
    """A polyharmonic spline through the values at the known points, evaluated at the wanted ones.

    It is cubic with a linear trend once the points fix such a trend, and linear without one until then.
    """
    if len(known) < 2:
        return np.full(len(wanted), values.mean())
    fixes_trend = (
        len(known) > known.shape[1] + 1 and np.linalg.matrix_rank(known - known[0]) == known.shape[1]
    )
    kernel, degree = ("cubic", 1) if fixes_trend else ("linear", 0)
    return np.asarray(
        RBFInterpolator(known, values, kernel=kernel, degree=degree, smoothing=_SMOOTHING)(wanted)
    )
