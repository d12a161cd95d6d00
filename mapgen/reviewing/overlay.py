"""Applying decisions, in their order, to a map as it was found and compared."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import shapely

from mapgen.geo import KINDS, Bounds, Feature, Kind, Value
from mapgen.imagery.dates import known_day
from mapgen.reviewing.buildings import decide_building
from mapgen.reviewing.decisions import Decision
from mapgen.reviewing.fields import Context
from mapgen.reviewing.roads import decide_road
from mapgen.reviewing.working_copy import FeatureSearch, WorkingCopy, id_of, is_unconfirmed
from mapgen.store.coverage import CoveragePolygon
from mapgen.store.files import fingerprint
from mapgen.store.run import ReviewCounts

CoverageSearch = Callable[[Bounds], list[CoveragePolygon]]


@dataclass(frozen=True)
class MapChanges:
    """What the decisions do to the unreviewed layers."""

    # Changes with every decision.
    version: str
    # Ids of the unreviewed features to leave out, found or unconfirmed.
    removed: frozenset[str]
    by_id: Mapping[str, Feature]
    # The decisions, also rejects, that were made on an older flight than the map's.
    outdated: list[Feature]
    counts: dict[Kind, ReviewCounts]

    def added(self, bounds: Bounds | None = None, kind: Kind | None = None) -> list[Feature]:
        """Decided features, and the parts that are left of others. Those may be unconfirmed."""
        features = self._features
        if bounds:
            features = [features[index] for index in sorted(self._index.query(shapely.box(*bounds)))]
        return [feature for feature in features if kind in (None, feature.kind)]

    def applied_to(self, unreviewed: Iterable[Feature], *, unconfirmed: bool) -> Iterator[Feature]:
        """All found or all unconfirmed features after review."""
        yield from (feature for feature in unreviewed if id_of(feature) not in self.removed)
        yield from (feature for feature in self._features if is_unconfirmed(feature) == unconfirmed)

    @cached_property
    def _features(self) -> list[Feature]:
        return sorted(self.by_id.values(), key=id_of)

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree([feature.geometry for feature in self._features])


@dataclass(frozen=True)
class _Step:
    decision: Decision
    journal_start: int
    # None if the decision lies off this map.
    image: CoveragePolygon | None

    @cached_property
    def is_outdated(self) -> bool:
        if self.image is None:
            return False
        seen = known_day(self.decision.image_id, self.decision.image_date)
        flown = known_day(self.image.image_id, self.image.image_date)
        return seen[: len(flown)] < flown[: len(seen)]


def image_at(geometry: shapely.Geometry, coverage: CoverageSearch) -> CoveragePolygon | None:
    """The mapped ground under a shape, if any."""
    under = [p for p in coverage(geometry.bounds) if p.status == "mapped" and p.geometry.intersects(geometry)]
    middle = geometry.representative_point()
    return min(under, key=lambda polygon: polygon.geometry.distance(middle), default=None)


class ReviewOverlay:
    def __init__(
        self, unreviewed: FeatureSearch, coverage: CoverageSearch, *, compared: Collection[Kind]
    ) -> None:
        self._copy, self._coverage, self._compared = WorkingCopy(unreviewed), coverage, compared
        self._steps: list[_Step] = []
        self._changes: MapChanges | None = None

    def follow(self, decisions: Sequence[Decision]) -> MapChanges:
        """Only the decisions from the first that differs are applied anew."""
        decisions = _without_overruled_rejects(decisions)
        pairs = zip(self._steps, decisions, strict=False)
        kept = sum(1 for _ in takewhile(lambda pair: _is_same(pair[0].decision, pair[1]), pairs))
        if self._changes and kept == len(self._steps) == len(decisions):
            return self._changes
        self._changes = None
        self._roll_back(kept)
        for decision in decisions[kept:]:
            step = _Step(decision, len(self._copy.journal), image_at(decision.geometry, self._coverage))
            try:
                self._apply(step)
            except BaseException:
                self._copy.roll_back(step.journal_start)
                raise
            self._steps.append(step)
        self._changes = self._snapshot()
        return self._changes

    def decision_behind(self, feature_id: str) -> Decision | None:
        """The latest decision that made or removed the feature of this id, as of the last `follow`."""
        changed = [place for place, entry in enumerate(self._copy.journal) if entry[0] == feature_id]
        steps = (step for step in reversed(self._steps) if changed and step.journal_start <= changed[-1])
        return next((step.decision for step in steps), None)

    def _roll_back(self, step_count: int) -> None:
        if step_count < len(self._steps):
            self._copy.roll_back(self._steps[step_count].journal_start)
            del self._steps[step_count:]

    def _apply(self, step: _Step) -> None:
        if step.image:
            decide = decide_building if step.decision.kind == "building" else decide_road
            decide(self._copy, step.decision, Context(step.decision.kind in self._compared, step.is_outdated))

    def _snapshot(self) -> MapChanges:
        latest = {step.decision.feature_id: step for step in self._steps if step.image}.values()
        outdated = [_describe(step) for step in latest if step.is_outdated]
        tally = Counter((step.decision.kind, step.decision.review) for step in latest)
        tally += Counter((feature.kind, "outdated") for feature in outdated)
        return MapChanges(
            version=fingerprint([step.decision.key for step in self._steps]),
            removed=frozenset(self._copy.removed),
            by_id=dict(self._copy.added),
            outdated=outdated,
            counts={
                kind: ReviewCounts(**{name: tally[kind, name] for name in ReviewCounts.model_fields})
                for kind in KINDS
            },
        )


def _without_overruled_rejects(decisions: Sequence[Decision]) -> list[Decision]:
    """A feature that comes back so has its fields and its junctions again."""
    latest = {decision.feature_id: decision for decision in decisions}
    return [d for d in decisions if d.verdict != "rejected" or latest[d.feature_id] is d]


def _is_same(one: Decision, other: Decision) -> bool:
    return one is other or one == other


def _describe(step: _Step) -> Feature:
    decision = step.decision
    fields: dict[str, Value] = {
        "id": decision.feature_id,
        "class": decision.kind,
        "review": decision.review,
        "reviewed_image_id": decision.image_id,
        "reviewed_image_date": decision.image_date,
        "image_id": step.image.image_id if step.image else None,
        "image_date": step.image.image_date if step.image else None,
    }
    return Feature(decision.kind, decision.geometry, fields)
