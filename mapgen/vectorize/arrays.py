"""Array helpers that treat many rings or lines at once: a Python call per shape would be too slow."""

from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Points = NDArray[np.complex128]  # x + iy, so that rotation is a multiplication
Geometries = NDArray[np.object_]
_Value = TypeVar("_Value", np.uint8, np.float32)


def group_starts(group: NDArray[Any]) -> Indices:
    """The index of each item that differs from the one before it."""
    is_start = np.ones(len(group), np.bool_)
    np.not_equal(group[1:], group[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def ring_neighbours(ring: Indices) -> tuple[Indices, Indices]:
    """The index before and after each item, going round. `ring` is sorted."""
    first = group_starts(ring)
    last = np.append(first[1:], len(ring)) - 1
    before, after = np.arange(-1, len(ring) - 1), np.arange(1, len(ring) + 1)
    before[first], after[last] = last, first
    return before, after


def ring_runs(ring: Indices, starts: Flags) -> tuple[Indices, Indices, Indices]:
    """Cut rings into runs: the first item of each run, the run of each item, and the run after each.

    A run may wrap round the end of its ring, and a ring without a start is one run.
    """
    starts, first = starts.copy(), group_starts(ring)
    starts[first[sums(ring, starts, len(first)) == 0]] = True
    run_ring, run = ring[starts], np.cumsum(starts) - 1
    wrapped = (run < 0) | (run_ring[run] != ring)
    run[wrapped] = (np.cumsum(np.bincount(run_ring)) - 1)[ring[wrapped]]
    return np.flatnonzero(starts), run, ring_neighbours(run_ring)[1]


def sums(group: Indices, values: NDArray[Any], count: int) -> NDArray[Any]:
    if np.iscomplexobj(values):
        return np.bincount(group, values.real, count) + 1j * np.bincount(group, values.imag, count)
    return np.bincount(group, values, count)


def lowest(group: Indices, cost: NDArray[Any]) -> Indices:
    """The index of the cheapest item of each group."""
    order = np.lexsort((cost, group))
    return np.asarray(order[group_starts(group[order])])


def components(count: int, pairs: Indices) -> Indices:
    """Number the items so that those which (N, 2) pairs connect have the same number."""
    matrix = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return np.asarray(csgraph.connected_components(matrix, directed=False)[1], np.intp)


def unit(vectors: Points) -> Points:
    return np.asarray(vectors / np.maximum(np.abs(vectors), 1e-9))


def coordinates(points: Points) -> Floats:
    return np.column_stack([points.real, points.imag])


def shrink(array: NDArray[_Value], factor: int) -> NDArray[_Value]:
    """The means of square blocks of an image. Its last row and column fill the blocks that they lie in."""
    if factor == 1:
        return array
    height, width = (-(-side // factor) for side in array.shape[:2])
    below, right = height * factor - array.shape[0], width * factor - array.shape[1]
    whole = cv2.copyMakeBorder(array, 0, below, 0, right, cv2.BORDER_REPLICATE) if below or right else array
    return np.asarray(cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), array.dtype)
