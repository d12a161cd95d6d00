"""Fitting straight walls to outlines: along the building's two axes, except where a wall is slanted."""

from dataclasses import dataclass

import numpy as np

from mapgen.config.mapping import VectorSettings
from mapgen.vectorize.arrays import Flags, Floats, Indices, Points, ring_neighbours, ring_runs, sums
from mapgen.vectorize.directions import Segments, main_axes, slanted_headings
from mapgen.vectorize.outlines import Outlines
from mapgen.vectorize.snapping import snap_to_edges

# Two walls that would meet further than this from the outline are joined by a short wall instead.
_MAX_CORNER_M = 4.2
# What a slanted wall leaves of a square one must be this long to stay a wall.
_MIN_REMNANT_M = 2.4
_MIN_SWERVE = np.sin(np.radians(25))


@dataclass(frozen=True)
class Corners:
    points_m: Points
    ring: Indices  # of each corner
    squared: Flags  # of each ring: whether all its walls, but for a cut, follow the building's axes


@dataclass(frozen=True)
class _SquareWalls:
    """Walls in a building's own frame. Going round a ring, they are upright and level by turns."""

    ring: Indices
    upright: Flags
    offset: Floats  # x of an upright wall, y of a level one
    weight: Floats
    of_point: Indices


def fit_walls(outlines: Outlines, segments: Segments, settings: VectorSettings) -> Corners:
    """A ring to which no walls fit has fewer than three corners."""
    ring, count = outlines.ring, len(outlines.building)
    axes = main_axes(outlines, segments)
    axis = axes[outlines.building[ring]]
    local = outlines.points_m * axis.conj()
    square = _first_walls(local, outlines.heading * axis.conj(), ring)
    square = _remove_steps(square, outlines.scale, settings)
    upright = square.upright[square.of_point]
    error_m = np.where(upright, local.real, local.imag) - square.offset[square.of_point]

    slants = slanted_headings(outlines, segments, axes)
    on_slant = slants[segments.of_point] != 0
    mean_square = sums(ring, error_m**2 * ~on_slant, count) / np.bincount(ring)
    free_form = mean_square > (settings.max_wall_error_m * outlines.scale) ** 2
    free_form |= np.bincount(square.ring, minlength=count) < 4
    slants = np.where(free_form[segments.ring], segments.heading, slants)
    on_slant = slants[segments.of_point] != 0

    wall = np.where(on_slant, -1 - segments.of_point, square.of_point)
    heading = np.where(on_slant, slants[segments.of_point], np.where(upright, 1j, 1) * axis)
    squared = sums(segments.ring, (slants != 0) & ~segments.cut, count) == 0
    return Corners(*_corners(outlines, wall, heading), squared)


def _wall_weight(heading: Points) -> Floats:
    """By the outline's heading relative to its wall. Points on a rounded corner or a step count little."""
    return np.asarray(np.maximum(heading.real**2 - heading.imag**2, 0) ** 2 + 0.005)


def _corners(outlines: Outlines, wall: Indices, heading: Points) -> tuple[Points, Indices]:
    """Lay a line through each run of points with one wall number and heading, and intersect the lines."""
    points, ring = outlines.points_m, outlines.ring
    before, after = ring_neighbours(ring)
    first, run, _ = ring_runs(ring, wall != wall[before])
    weight = _wall_weight(outlines.heading * heading.conj())
    centre = sums(run, weight * points, len(first)) / sums(run, weight, len(first))
    centre = snap_to_edges(outlines, run, centre, heading[first], weight * ~outlines.near_nodata)
    span_m = np.abs(sums(run, ((points[after] - points) * heading.conj()).real, len(first)))
    slanted = wall[first] < 0
    run_before, run_after = ring_neighbours(ring[first])
    stays = slanted | (span_m >= _MIN_REMNANT_M) | ~(slanted[run_before] | slanted[run_after])
    start, end = points[first][stays], points[first][run_after][stays]
    centre, way, ring, slanted = centre[stays], heading[first][stays], ring[first][stays], slanted[stays]
    if not len(ring):
        return centre, ring

    following = ring_neighbours(ring)[1]
    turn = (end + start[following]) / 2
    sine = (way.conj() * way[following]).imag
    parallel = np.abs(sine) < 1e-6
    reach = ((centre[following] - centre).conj() * way[following]).imag / np.where(parallel, 1, sine)
    crossing = centre + reach * way
    meet = ~parallel & ((np.abs(crossing - turn) < _MAX_CORNER_M) | ~(slanted | slanted[following]))
    leaves, arrives = (
        centre[side] + ((turn - centre[side]) * way[side].conj()).real * way[side]
        for side in (slice(None), following)
    )
    # Walls that almost line up share a corner, so that there is no tiny step between them.
    joined = meet | (np.abs(leaves - arrives) < _MIN_REMNANT_M / 3)
    leaves = np.where(meet, crossing, np.where(joined, (leaves + arrives) / 2, leaves))
    wanted = np.column_stack([np.ones_like(joined), ~joined])
    return np.column_stack([leaves, arrives])[wanted], np.repeat(ring, wanted.sum(axis=1))


def _first_walls(local: Points, heading: Points, ring: Indices) -> _SquareWalls:
    """One wall for each run of points that head along the same axis."""
    upright = np.abs(heading.imag) > np.abs(heading.real)
    before, after = ring_neighbours(ring)
    # The network smooths a shallow step into a swerve, which never heads along the other axis.
    swerve = np.minimum(np.abs(heading.real), np.abs(heading.imag))
    is_step = (swerve > _MIN_SWERVE) & (swerve > swerve[before]) & (swerve >= swerve[after])
    upright ^= is_step & (upright == upright[before]) & (upright == upright[after])
    first, of_point, _ = ring_runs(ring, upright != upright[before])
    weight = _wall_weight(heading * np.where(upright, 1j, 1))
    total = sums(of_point, weight, len(first))
    offset = sums(of_point, weight * np.where(upright, local.real, local.imag), len(first)) / total
    return _SquareWalls(ring[first], upright[first], offset, total, of_point)


def _remove_steps(walls: _SquareWalls, scale: Floats, settings: VectorSettings) -> _SquareWalls:
    """Remove small steps, the smallest first. The two walls beside a step become one."""
    ring, upright, offset, weight = walls.ring, walls.upright, walls.offset.copy(), walls.weight.copy()
    became = np.arange(len(ring))
    while True:
        before, after = ring_neighbours(ring)
        length = np.abs(offset[after] - offset[before])
        area = length * np.minimum(length[before], length[after])
        small = (length < settings.min_step_m * scale[ring]) | (
            area < settings.min_step_m2 * scale[ring] ** 2
        )
        small &= np.bincount(ring)[ring] > 4
        if not small.any():
            return _SquareWalls(ring, upright, offset, weight, became[walls.of_point])
        rank = np.empty(len(ring), np.intp)
        rank[np.lexsort((length, np.where(small, area, np.inf)))] = np.arange(len(ring))
        # Steps that are removed together lie four walls apart, so that every ring keeps at least four.
        best = rank
        for _ in range(3):
            best = np.minimum(best, np.minimum(best[before], best[after]))
        step = np.flatnonzero(small & (rank == best))
        kept, joined = before[step], after[step]
        total = weight[kept] + weight[joined]
        offset[kept] = (offset[kept] * weight[kept] + offset[joined] * weight[joined]) / total
        weight[kept] = total
        stays = np.ones(len(ring), np.bool_)
        stays[step] = stays[joined] = False
        renumbered = np.cumsum(stays) - 1
        renumbered[step] = renumbered[joined] = renumbered[kept]
        became = renumbered[became]
        ring, upright, offset, weight = ring[stays], upright[stays], offset[stays], weight[stays]
