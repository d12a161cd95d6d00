"""The direction of each building, and which of its walls do not follow it."""

from dataclasses import dataclass

import cv2
import numpy as np

from mapgen.vectorize.arrays import Flags, Floats, Indices, Points, coordinates, lowest, ring_runs, sums, unit
from mapgen.vectorize.outlines import Outlines

SIMPLIFY_M = 0.9
# The network rounds its outlines, so they count for little beside the directions in `roof_layers`.
_OUTLINE_WEIGHT = 0.12
# A segment this long says as much about the direction as all the other evidence.
_TELLING_M = 40.0
_AXIS_SPREAD = np.radians(6)
# A slanted wall is at least this long, and its end lies this far from where a square wall's would.
_MIN_SLANT_M = 9.0
_MIN_SLANT_OFFSET_M = 2.5
_MIN_SLANT = np.radians(10)
_MIN_SLANT_EVIDENCE = 0.05
_MIN_WALL_M = 3.0
_SNAP = np.radians(12)
# The network rounds corners, so points this near the end of a segment say little about its line.
_CORNER_M = 1.2


@dataclass(frozen=True)
class Segments:
    """The straight stretches of the outlines, by the Douglas-Peucker algorithm."""

    of_point: Indices
    ring: Indices
    heading: Points  # of length 1
    length_m: Floats
    evidence: Points  # the mean direction of the walls along each
    cut: Flags  # whether it runs along the edge of the imagery


def find_segments(outlines: Outlines) -> Segments:
    points, ring = outlines.points_m, outlines.ring
    is_vertex = np.zeros(len(points), np.bool_)
    xy = coordinates(points).astype(np.float32)
    starts = np.searchsorted(ring, np.arange(len(outlines.building) + 1)).tolist()
    for first, stop, scale in zip(starts[:-1], starts[1:], outlines.scale.tolist(), strict=True):
        simple = np.asarray(
            cv2.approxPolyDP(xy[first:stop], SIMPLIFY_M * scale**0.5, closed=True), np.float32
        )
        is_vertex[first:stop] = (xy[first:stop].view(np.complex64) == simple.view(np.complex64).ravel()).any(
            axis=1
        )
    first_point, of_point, following = ring_runs(ring, is_vertex)
    start, count = points[first_point], len(first_point)
    chord = start[following] - start
    from_end_m = np.minimum(np.abs(points - start[of_point]), np.abs(points - start[following][of_point]))
    weight = np.where(from_end_m > _CORNER_M, 1, 0.05)
    centre = sums(of_point, weight * points, count) / sums(of_point, weight, count)
    # The line of least squares, pointing the way that the ring runs.
    heading = np.sqrt(
        unit(sums(of_point, weight * (points - centre[of_point]) ** 2, count) + 1e-6 * chord**2)
    )
    heading *= np.where((heading * chord.conj()).real < 0, -1, 1)
    sizes = np.bincount(of_point)
    evidence = sums(of_point, outlines.walls, count) / sizes
    cut = sums(of_point, outlines.near_nodata, count) > 0.7 * sizes
    return Segments(of_point, ring[first_point], heading, np.abs(chord), evidence, cut)


def main_axes(outlines: Outlines, segments: Segments) -> Points:
    """For each building, a unit vector along one of its two axes."""
    count, of_point = len(outlines.confidence), outlines.building[outlines.ring]
    votes = outlines.walls + outlines.surroundings
    votes += _OUTLINE_WEIGHT * outlines.scale[outlines.ring] * outlines.heading**4 * ~outlines.near_nodata
    return _towards_long_segments(sums(of_point, votes, count), outlines, segments, ~segments.cut)


def slanted_headings(outlines: Outlines, segments: Segments, axes: Points) -> Points:
    """For each segment that does not follow its building's axes, the way that its wall runs. Else 0.

    Where a wing stands at an angle, its walls are square to each other.
    """
    building, heading, length_m = outlines.building[segments.ring], segments.heading, segments.length_m
    off_axis = np.abs(_turn_to_axis(heading, axes[building]))
    slanted = (length_m >= _MIN_SLANT_M) & (off_axis > _MIN_SLANT) & ~segments.cut
    slanted &= length_m * np.sin(off_axis) > _MIN_SLANT_OFFSET_M
    # The network also draws a slant across a row of steps, or under a tree. The walls there still run square.
    support = (segments.evidence * (heading**4 - axes[building] ** 4).conj()).real
    slanted &= support > _MIN_SLANT_EVIDENCE

    longest = np.flatnonzero(slanted)[lowest(building[slanted], -length_m[slanted])]
    second = np.zeros(len(axes), np.complex128)
    second[building[longest]] = heading[longest] ** 4
    turn = _turn_to_axis(heading, _towards_long_segments(second, outlines, segments, slanted)[building])
    on_second = (second[building] != 0) & (np.abs(turn) < np.minimum(_SNAP, off_axis)) & ~segments.cut
    on_second &= (length_m >= _MIN_WALL_M) & (length_m * np.abs(turn) < _MIN_SLANT_OFFSET_M)
    along_edge = segments.cut & (length_m * np.sin(off_axis) > SIMPLIFY_M / 2)
    return np.asarray(np.where(on_second, heading * np.exp(1j * turn), heading * (slanted | along_edge)))


def _towards_long_segments(votes: Points, outlines: Outlines, segments: Segments, chosen: Flags) -> Points:
    """Axes by mean shift from the votes. A long wall gives its angle more exactly than anything else."""
    building, heading = outlines.building[segments.ring[chosen]], segments.heading[chosen]
    weight = (segments.length_m[chosen] / _TELLING_M) ** 3
    axes = np.exp(0.25j * np.angle(votes))
    for _ in range(3):
        nearness = np.exp(-0.5 * (_turn_to_axis(heading, axes[building]) / _AXIS_SPREAD) ** 2)
        axes = np.exp(
            0.25j * np.angle(unit(votes) + sums(building, weight * nearness * heading**4, len(axes)))
        )
    return np.asarray(axes)


def _turn_to_axis(heading: Points, axis: Points) -> Floats:
    """The smallest turn, in radians, that lays a heading along or across an axis."""
    return np.asarray(np.angle((axis * heading.conj()) ** 4) / 4)
