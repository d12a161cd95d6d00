"""Road centrelines as points and links, and the chains that they form from node to node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapgen.vectorize.arrays import Flags, Indices, Points, components, sums

POINT = np.dtype(
    [
        ("xy", "<c16"),  # metres
        ("probability", "<f4"),
        ("width_m", "<f4"),  # 0 where it was not measured
        ("image", "<i4"),
        ("at_nodata", "?"),  # the imagery ends here, and the road may go on
        ("pinned", "?"),  # a road that is already written ends here, so the point may not move or go
    ],
    align=True,
)


@dataclass(frozen=True)
class Graph:
    points: NDArray[np.void]
    links: Indices  # (N, 2)

    @classmethod
    def empty(cls) -> "Graph":
        return cls(np.empty(0, POINT), np.empty((0, 2), np.intp))

    @classmethod
    def together(cls, graphs: Sequence["Graph"]) -> "Graph":
        """Side by side in one graph, with no links between them."""
        first = np.cumsum([0] + [len(graph.points) for graph in graphs])
        links = [graph.links + offset for graph, offset in zip(graphs, first[:-1], strict=True)]
        return cls(np.concatenate([graph.points for graph in graphs], dtype=POINT), np.concatenate(links))

    @property
    def xy(self) -> Points:
        return self.points["xy"]

    @cached_property
    def degree(self) -> Indices:
        return np.bincount(self.links.ravel(), minlength=len(self.points))

    @cached_property
    def chains(self) -> "Chains":
        return _trace(self, (self.degree != 2) | self.points["pinned"])

    @cached_property
    def component(self) -> Indices:
        """For each chain, the number of the connected network that it is part of."""
        return components(len(self.points), self.chains.nodes)[self.chains.nodes[:, 0]]

    def keep(self, links: Flags) -> "Graph":
        return self if links.all() else Graph(self.points, self.links.compress(links, axis=0))

    def without(self, chains: Flags) -> "Graph":
        return self.keep(~chains[self.chains.of_link])

    def merge(self, becomes: Indices) -> "Graph":
        """Replace each point by another. A link that then repeats, or leads nowhere, goes."""
        one, other = becomes[self.links].T
        count = len(self.points)
        keys = np.sort((np.minimum(one, other) * count + np.maximum(one, other))[one != other])
        return Graph(self.points, np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) != 0], count)))

    def compact(self) -> "Graph":
        """Drop the points that have no link."""
        used = self.degree > 0
        return Graph(self.points.compress(used), (np.cumsum(used) - 1)[self.links])


@dataclass(frozen=True)
class Chains:
    """Each chain's points in order, one chain after another. A place is an index into `path`."""

    path: Indices
    chain: Indices  # of each place
    ends: Indices  # (N, 2): the first and last place of each chain
    of_link: Indices
    link: Indices  # the one that leads to each place, or -1 where a chain starts
    along_m: NDArray[np.float64]  # of each place, rising through all chains

    def __len__(self) -> int:
        return len(self.ends)

    @cached_property
    def nodes(self) -> Indices:
        return self.path[self.ends]

    @cached_property
    def length_m(self) -> NDArray[np.float64]:
        return np.asarray(self.along_m[self.ends[:, 1]] - self.along_m[self.ends[:, 0]])

    def mean(self, of_points: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(sums(self.chain, of_points[self.path], len(self)) / np.bincount(self.chain))

    def median_above_zero(self, of_points: NDArray[Any]) -> NDArray[np.float64]:
        """It is zero for a chain that has no such value."""
        values = of_points[self.path]
        known = sums(self.chain, values > 0, len(self)).astype(np.intp)
        return np.asarray(values[np.lexsort((values, self.chain))][self.ends[:, 1] - known // 2], np.float64)

    def twins(self) -> tuple[Indices, Indices]:
        """Pairs of chains between the same two nodes: the shorter of each pair, and the longer."""
        low, high = np.sort(self.nodes, axis=1).T
        order = np.lexsort((self.length_m, high, low))
        shorter, longer = order[:-1], order[1:]
        same = (low[shorter] == low[longer]) & (high[shorter] == high[longer])
        return shorter[same], longer[same]

    def inward(self, distance_m: float | NDArray[np.float64]) -> Indices:
        """For both ends of each chain, the place that lies a distance along it, or else its other end."""
        places = np.searchsorted(self.along_m, self.along_m[self.ends] + np.array([1, -1]) * distance_m)
        return np.asarray(np.clip(places, self.ends[:, :1], self.ends[:, 1:]))


def _trace(graph: Graph, is_node: Flags) -> Chains:
    # A link is two arrows, numbered 2n and 2n + 1. Each points on to the next, until a node is reached.
    tail, head = graph.links.ravel(), graph.links[:, ::-1].ravel()
    arrows = np.arange(len(tail))
    leaving = np.bincount(tail, arrows, len(graph.points)).astype(np.intp)
    final = is_node[head]
    last = np.where(final, arrows, leaving[head] - (arrows ^ 1))
    to_go, arrived = (~final).astype(np.intp), -1
    while arrived < (arrived := int(np.count_nonzero(final[last]))) < len(arrows):
        to_go += to_go[last]
        last = last[last]
    if arrived < len(arrows):  # a ring has no node until it is given one
        ring, circling = components(len(graph.points), graph.links), tail[~final[last]]
        is_node = is_node.copy()
        is_node[circling[np.unique(ring[circling], return_index=True)[1]]] = True
        return _trace(graph, is_node)

    forward = arrows[::2] + (last[1::2] < last[::2])
    closes = np.zeros(len(arrows), np.bool_)
    closes[last[forward]] = True
    of_link = (np.cumsum(closes) - 1)[last[forward]]
    sizes = np.bincount(of_link) + 1
    stop = np.cumsum(sizes) - 1
    place = stop[of_link] - to_go[forward]
    path, link = np.empty(sizes.sum(), np.intp), np.full(sizes.sum(), -1)
    path[place - 1], path[place], link[place] = tail[forward], head[forward], arrows[: len(forward)]
    xy = graph.xy[path]
    along_m = np.cumsum(np.where(link < 0, 1.0, np.abs(xy - np.roll(xy, 1))))
    chain = np.repeat(np.arange(len(sizes)), sizes)
    return Chains(path, chain, np.column_stack([stop - sizes + 1, stop]), of_link, link, along_m)
