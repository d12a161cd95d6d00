"""Cubic interpolation of a raster whose rows and columns run along the grid's, one axis after the other.

It is the kernel of OpenCV's remap, which must weigh 16 pixels for each result because it allows any warp.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mapgen.imagery.colours import Mask, Rgb

Positions = NDArray[np.float64]

# Keys's parameter, as in OpenCV.
_SHARPNESS = -0.75


def scale(rgb: Rgb, valid: Mask, rows: Positions, cols: Positions) -> tuple[Rgb, Mask]:
    """The values at every pair of a row and a column. Beyond its edges the raster repeats them."""
    down, across = _weights(rows, valid.shape[0]), _weights(cols, valid.shape[1])
    scaled = np.empty((len(rgb), len(rows), len(cols)), np.uint8)
    for band, target in zip(rgb, scaled, strict=True):
        # A sparse matrix multiplies whole rows, so the columns are turned into rows and back.
        values = down @ cv2.transpose(across @ cv2.transpose(band).astype(np.float32))
        cv2.convertScaleAbs(cv2.threshold(values, 0, 0, cv2.THRESH_TOZERO, dst=values)[1], dst=target)
    if valid.all():
        return scaled, np.ones(scaled.shape[1:], bool)
    # A pixel that is interpolated from a blank one is blank too.
    for axis, positions in enumerate((rows, cols)):
        before, after = (
            valid.take(nearest(positions).astype(np.intp), axis, mode="clip")
            for nearest in (np.floor, np.ceil)
        )
        valid = before & after
    return scaled, valid


def _weights(positions: Positions, size: int) -> csr_array:
    """A row for each position, with the weights of the four pixels around it."""
    pixels = np.floor(positions)[:, None] + np.arange(-1, 3)
    distance = np.abs(pixels - positions[:, None])
    near = ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance**2 + 1
    far = _SHARPNESS * (((distance - 5) * distance + 8) * distance - 4)
    weights = np.where(distance <= 1, near, far).astype(np.float32)
    entries = weights.ravel(), pixels.clip(0, size - 1).astype(np.int32).ravel()
    starts = np.arange(0, weights.size + 1, 4, dtype=np.int32)
    return csr_array((*entries, starts), shape=(len(positions), size))
