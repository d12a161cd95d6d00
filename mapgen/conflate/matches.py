"""The results of conflation. They say what lies on the same ground, and leave its meaning to the caller.

One set of features is called the map, and the other the reference. A road is matched in stretches.
"""

from dataclasses import dataclass

from mapgen.geo import Feature
from mapgen.store.coverage import CoveragePolygon


@dataclass(frozen=True)
class InBoth:
    """A feature of the map, and the whole feature of the reference that it shares the most with.

    Several features may name the same `reference`.
    """

    feature: Feature
    reference: Feature
    # For roads: whether the two are drawn in opposite directions.
    opposed: bool = False
    # For roads: whether the reference has one-way roads of both directions beside it.
    divided: bool = False


@dataclass(frozen=True)
class OnlyInMap:
    feature: Feature


@dataclass(frozen=True)
class OnlyInReference:
    """A feature on mapped ground that the map lacks. Its properties gain `area_m2` or `length_m`."""

    reference: Feature
    coverage: CoveragePolygon  # names the image in which the map does not have it


@dataclass(frozen=True)
class NotCompared:
    """A feature of the map on ground that the reference is known not to cover."""

    feature: Feature


Match = InBoth | OnlyInMap | OnlyInReference | NotCompared
