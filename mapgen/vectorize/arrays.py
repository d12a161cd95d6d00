"""Array helpers that treat many rings or lines at once: a Python call per shape would be too slow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Points = NDArray[np.complex128]  # x + iy, so that rotation is a multiplication
Geometries = NDArray[np.object_]


def ring_neighbours(ring: Indices) -> tuple[Indices, Indices]:
    """The index before and after each item, going round. `ring` is sorted."""
    first = np.flatnonzero(np.diff(ring, prepend=-1))
    last = np.append(first[1:], len(ring)) - 1
    before, after = np.arange(-1, len(ring) - 1), np.arange(1, len(ring) + 1)
    before[first], after[last] = last, first
    return before, after


def sums(group: Indices, values: NDArray[Any], count: int) -> NDArray[Any]:
    if np.iscomplexobj(values):
        return np.bincount(group, values.real, count) + 1j * np.bincount(group, values.imag, count)
    return np.bincount(group, values, count)


def lowest(group: Indices, cost: NDArray[Any]) -> Indices:
    """The index of the cheapest item of each group."""
    order = np.lexsort((cost, group))
    return np.asarray(order[np.diff(group[order], prepend=-1) != 0])


def components(count: int, pairs: Indices) -> Indices:
    """Number the items so that those which (N, 2) pairs connect have the same number."""
    matrix = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return np.asarray(csgraph.connected_components(matrix, directed=False)[1], np.intp)


def unit(vectors: Points) -> Points:
    return np.asarray(vectors / np.maximum(np.abs(vectors), 1e-9))


def coordinates(points: Points) -> Floats:
    return np.column_stack([points.real, points.imag])
