"""Roads against a reference, by length and by route, and how well they hang together."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from shapely import Geometry

from mapgen.geo import Feature
from mapgen.metrics.junctions import tally_junctions
from mapgen.metrics.routes import SLACK_M, Lines, Network
from mapgen.metrics.scores import RoadTally


@dataclass(frozen=True)
class ReferenceRoads:
    """Lines in metres. One that is not required is no miss when absent, and no fault when found."""

    lines: Lines
    required: NDArray[np.bool_]
    levels: NDArray[np.int_]

    def take(self, chosen: NDArray[np.bool_]) -> "ReferenceRoads":
        return ReferenceRoads(self.lines[chosen], self.required[chosen], self.levels[chosen])

    def network(self) -> Network:
        return Network(self.lines, levels=self.levels)


def tally_roads(tally: RoadTally, found: Lines, reference: ReferenceRoads, *, owned: Geometry) -> None:
    """Count what lies on the owned ground. The lines around it serve as twins and carry its routes."""
    required = reference.take(reference.required)
    found_here, required_here, reference_here = (
        shapely.intersection(lines, owned) for lines in (found, required.lines, reference.lines)
    )
    found_m, required_m = float(shapely.length(found_here).sum()), float(shapely.length(required_here).sum())
    if not found_m and not required_m:
        return
    tally.found_m += found_m
    tally.required_m += required_m
    tally.required_found_m += _length_beside(required_here, found)
    # Drawing a road twice must not earn twice.
    earned_m = _length_beside(found_here, reference.lines)
    tally.found_right_m += min(earned_m, _length_beside(reference_here, found))

    tally_junctions(tally, found, required=required.lines, allowed=reference.lines, owned=owned)

    ours = Network(found)
    if (kept := required.network().similarity(ours, starting_on=owned)) is not None:
        tally.routes_kept_m += kept * required_m
        tally.required_routed_m += required_m
    real = ours.similarity(reference.network(), starting_on=owned)
    # Pieces too short for a trip score zero in the map. In the reference, above, they are left out.
    tally.routes_real_m += (real or 0.0) * found_m
    tally.found_routed_m += found_m


def _length_beside(lines: Lines, others: Lines) -> float:
    """How much of the lines lies within the slack of any other."""
    corridors = shapely.buffer(others, SLACK_M)
    tree = shapely.STRtree(corridors)
    beside = (shapely.union_all(corridors[tree.query(line, "intersects")]) for line in lines)
    return float(
        sum(line.intersection(corridor).length for line, corridor in zip(lines, beside, strict=True))
    )


def largest_component_share(roads: Iterable[Feature], ground: Geometry) -> float | None:
    """The share of road length in the largest network of its piece of ground, all in lon/lat.

    Scenes that do not touch cannot be connected, so each has a largest network of its own.
    """
    positions, owners, lengths, starts = array("q"), array("q"), array("d"), array("d")
    for number, road in enumerate(roads):
        xy = shapely.get_coordinates(road.geometry)
        fixed = np.round(xy * 1e7).astype(np.int64)
        positions.extend((fixed[:, 0] << 32) + fixed[:, 1])
        owners.extend([number] * len(xy))
        lengths.append(np.hypot(*(np.diff(xy, axis=0) * (np.cos(np.radians(xy[0, 1])), 1)).T).sum())
        starts.extend(xy[0])
    if not sum(lengths):
        return None
    # Roads and positions are the two kinds of node, and a link says that the road passes there.
    places = np.unique(positions, return_inverse=True)[1] + len(lengths)
    links = coo_array((np.ones(len(places), bool), (owners, places)), shape=(places.max() + 1,) * 2)
    networks = connected_components(links, directed=False)[1][: len(lengths)]
    _, first_roads, networks = np.unique(networks, return_index=True, return_inverse=True)
    pieces = shapely.get_parts(ground)
    homes = shapely.STRtree(pieces).nearest(shapely.points(np.reshape(starts, (-1, 2))[first_roads]))
    largest = np.zeros(len(pieces))
    np.maximum.at(largest, homes, np.bincount(networks, lengths))
    return float(largest.sum() / sum(lengths))
