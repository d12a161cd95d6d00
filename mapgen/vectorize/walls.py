"""Fitting straight walls at right angles to outlines."""

from dataclasses import dataclass

import numpy as np

from mapgen.config.mapping import VectorSettings
from mapgen.vectorize.arrays import Flags, Floats, Indices, Points, ring_neighbours, sums, unit

# A corner this far from the outline is made up: the roof is cut on the slant, or the imagery ends there.
_MAX_CORNER_M = 4.2


@dataclass(frozen=True)
class Corners:
    points: Points
    ring: Indices  # of each corner
    fits: Flags  # of each ring: whether right angles describe it


@dataclass(frozen=True)
class _Walls:
    """Walls in a building's own frame. Going round a ring, they are upright and level by turns."""

    ring: Indices
    upright: Flags
    offset: Floats  # x of an upright wall, y of a level one
    weight: Floats
    start: Points  # where the outline turns onto the wall
    of_point: Indices


def square_rings(points_m: Points, ring: Indices, building: Indices, settings: VectorSettings) -> Corners:
    """`ring` numbers the points and `building` the rings. A building's rings share one direction."""
    rings = len(building)
    before, after = ring_neighbours(ring)
    chord = points_m[after[after]] - points_m[before[before]]
    # Turned to the fourth power, directions that differ by right angles add up.
    long_chord = unit(chord[before] + chord[after])
    twice = long_chord * long_chord
    agreement = sums(building[ring], twice * twice, building[-1] + 1)
    frame = np.exp(0.25j * np.angle(agreement))[building]
    unturn = frame.conj()[ring]
    local, heading = points_m * unturn, unit(chord) * unturn

    walls = _straighten(_first_walls(local, heading, ring, before), settings)
    error = np.where(walls.upright[walls.of_point], local.real, local.imag) - walls.offset[walls.of_point]
    mean_square = sums(ring, error**2, rings) / np.bincount(ring)
    fits = (mean_square <= settings.max_wall_error_m**2) & (np.bincount(walls.ring, minlength=rings) >= 4)

    next_wall = ring_neighbours(walls.ring)[1]
    following = walls.offset[next_wall]
    corners = np.where(walls.upright, walls.offset + 1j * following, following + 1j * walls.offset)
    fits[walls.ring[np.abs(corners - walls.start[next_wall]) > _MAX_CORNER_M]] = False
    return Corners(corners * frame[walls.ring], walls.ring, fits)


def _first_walls(local: Points, heading: Points, ring: Indices, before: Indices) -> _Walls:
    """One wall for each run of points that head along the same axis."""
    upright = np.abs(heading.imag) > np.abs(heading.real)
    turns = upright != upright[before]
    first = np.flatnonzero(np.diff(ring, prepend=-1))
    turns[first[sums(ring, turns, len(first)) == 0]] = True
    wall_ring = ring[turns]
    of_point = np.cumsum(turns) - 1
    wrapped = (of_point < 0) | (wall_ring[of_point] != ring)
    of_point[wrapped] = (np.cumsum(np.bincount(wall_ring)) - 1)[ring[wrapped]]
    # The network rounds corners. Points on the curve would pull a wall inward, so they count for little.
    weight = (heading.real**2 - heading.imag**2) ** 2 + 0.02
    total = sums(of_point, weight, len(wall_ring))
    offset = sums(of_point, weight * np.where(upright, local.real, local.imag), len(wall_ring)) / total
    return _Walls(wall_ring, upright[turns], offset, total, local[turns], of_point)


def _straighten(walls: _Walls, settings: VectorSettings) -> _Walls:
    """Remove small steps, the smallest first. The two walls beside a step become one."""
    ring, upright, offset, weight = walls.ring, walls.upright, walls.offset.copy(), walls.weight.copy()
    start, became = walls.start, np.arange(len(ring))
    while True:
        before, after = ring_neighbours(ring)
        length = np.abs(offset[after] - offset[before])
        area = length * np.minimum(length[before], length[after])
        small = (length < settings.min_step_m) | (area < settings.min_step_m2)
        small &= np.bincount(ring)[ring] > 4
        if not small.any():
            return _Walls(ring, upright, offset, weight, start, became[walls.of_point])
        rank = np.empty(len(ring), np.intp)
        rank[np.argsort(np.where(small, area, np.inf), kind="stable")] = np.arange(len(ring))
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
        start, became = start[stays], renumbered[became]
        ring, upright, offset, weight = ring[stays], upright[stays], offset[stays], weight[stays]
