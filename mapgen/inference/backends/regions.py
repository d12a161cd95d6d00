"""Covering the busy blocks of a window with a few rectangles, so that the network can skip the rest."""

import numpy as np
from numpy.typing import NDArray

Region = tuple[slice, slice]

# What one more run of the network costs, in blocks.
_RUN_COST = 24


def cover(busy: NDArray[np.bool_], *, halo: int) -> list[Region]:
    """Rectangles that hold every busy block, chosen to be cheap once each has its halo of blocks."""
    return _cover(busy, (slice(0, busy.shape[0]), slice(0, busy.shape[1])), halo)[1] if busy.any() else []


def with_halo(region: Region, halo: int, shape: tuple[int, ...]) -> Region:
    rows, cols = (
        slice(max(0, span.start - halo), min(size, span.stop + halo))
        for span, size in zip(region, shape, strict=True)
    )
    return rows, cols


def _cover(busy: NDArray[np.bool_], region: Region, halo: int) -> tuple[int, list[Region]]:
    """Guillotine cuts. One that gains nothing is tried too, because later ones may, as on a ring road."""
    region = _trimmed(busy, region)
    rows, cols = with_halo(region, halo, busy.shape)
    whole = (rows.stop - rows.start) * (cols.stop - cols.start) + _RUN_COST
    part = busy[region]
    if part.size - part.sum() <= _RUN_COST + halo * min(part.shape):
        return whole, [region]
    _, axis, cut = min(
        _best_cut(lines, halo, axis) for axis, lines in enumerate((part, part.T)) if len(lines) > 1
    )
    span, halves = region[axis], []
    for half in (slice(span.start, span.start + cut), slice(span.start + cut, span.stop)):
        halves.append(_cover(busy, (region[0], half) if axis else (half, region[1]), halo))
    cost = halves[0][0] + halves[1][0]
    return (cost, halves[0][1] + halves[1][1]) if cost < whole else (whole, [region])


def _best_cut(lines: NDArray[np.bool_], halo: int, axis: int) -> tuple[float, int, int]:
    """The cost of the best two bounding boxes, the axis, and the number of lines in the first."""
    costs = _box_costs(lines, halo)[:-1] + _box_costs(lines[::-1], halo)[-2::-1]
    # Among equal cuts, the middle one leaves the least depth.
    costs = costs + np.abs(np.linspace(-0.5, 0.5, len(costs)))
    return float(costs.min()), axis, int(costs.argmin()) + 1


def _box_costs(lines: NDArray[np.bool_], halo: int) -> NDArray[np.intp]:
    """The area, with its halo, of the bounding box of the first line, the first two, and so on."""
    used, width = lines.any(axis=1), lines.shape[1]
    left = np.minimum.accumulate(np.where(used, lines.argmax(axis=1), width))
    right = np.maximum.accumulate(np.where(used, width - lines[:, ::-1].argmax(axis=1), 0))
    height = np.maximum.accumulate(np.where(used, np.arange(1, len(lines) + 1), 0))
    return np.asarray((height + 2 * halo) * (right - left + 2 * halo))


def _trimmed(busy: NDArray[np.bool_], region: Region) -> Region:
    rows, cols = (
        slice(span.start + int(used[0]), span.start + int(used[-1]) + 1)
        for span, used in zip(
            region, (np.flatnonzero(busy[region].any(axis)) for axis in (1, 0)), strict=True
        )
    )
    return rows, cols
