"""What decisions do to a list of changes. A change stands alone, so no network or neighbour is mended."""

from collections.abc import Sequence
from dataclasses import replace

import shapely

from mapgen.changes.joining import change_feature
from mapgen.geo import KINDS, Feature, Value
from mapgen.imagery.dates import known_day
from mapgen.reviewing.decisions import Decision, latest_by_feature
from mapgen.reviewing.overlay import CoverageSearch, MapChanges, image_at
from mapgen.reviewing.working_copy import FeatureSearch, id_of
from mapgen.store.files import fingerprint
from mapgen.store.run import ImageRecord, ReviewCounts

# A decision stands for a change of another run if it covers this share of it.
_SAME_SHARE = 0.4
# About 5 m.
_SAME_ROAD_DEG = 5e-5


class ChangeOverlay:
    """A decision holds for its own two flights. It has no effect on a comparison of others."""

    def __init__(self, found: FeatureSearch, coverage: CoverageSearch, before: Sequence[ImageRecord]) -> None:
        self._found, self._coverage = found, coverage
        self._before_years = {known_day(image.id, image.date)[:1] for image in before}
        dates = {image.date for image in before}
        # For a drawn change, where there is only one answer.
        self._before: dict[str, Value] = {
            "before_date": dates.pop() if len(dates) == 1 else None,
            "before_image": before[0].id if len(before) == 1 else None,
        }
        self._effects: dict[str, tuple[set[str], Feature] | None] = {}
        self._changes: MapChanges | None = None

    def follow(self, decisions: Sequence[Decision]) -> MapChanges:
        version = fingerprint([decision.key for decision in decisions])
        if self._changes is None or self._changes.version != version:
            for decision in (decision for decision in decisions if decision.key not in self._effects):
                self._effects[decision.key] = self._effect(decision) if self._holds(decision) else None
            effects = {d.key: effect for d in decisions if (effect := self._effects[d.key])}
            latest = latest_by_feature(decision for decision in decisions if decision.key in effects)
            counts = {kind: ReviewCounts() for kind in KINDS}
            for decision in latest:
                own = counts[decision.kind]
                setattr(own, decision.review, getattr(own, decision.review) + 1)
            kept = {d.feature_id: effects[d.key][1] for d in latest if d.verdict != "rejected"}
            removed = frozenset(name for names, _ in effects.values() for name in names)
            self._changes = MapChanges(version, removed, kept, [], counts if latest else {})
        return self._changes

    def decision_behind(self, feature_id: str) -> Decision | None:
        """A decided change keeps the id of its decision, so there is no other."""
        return None

    def _holds(self, decision: Decision) -> bool:
        if (image := image_at(decision.geometry, self._coverage)) is None:
            return False
        fields = decision.properties
        before = known_day(str(fields.get("before_image") or ""), str(fields.get("before_date") or ""))[:1]
        seen, flown = (known_day(one.image_id, one.image_date)[:1] for one in (decision, image))
        same_before = not before or bool({before, ()} & self._before_years)
        return same_before and (seen == flown or not (seen and flown))

    def _effect(self, decision: Decision) -> tuple[set[str], Feature]:
        """The ids of the changes that it stands for, and the change as it was decided."""
        after: dict[str, Value] = {"after_date": decision.image_date, "after_image": decision.image_id}
        fields = (
            {"change": "new", **self._before, **after} | decision.properties | {"review": decision.review}
        )
        decided = change_feature(decision.kind, decision.geometry, fields)
        decided = replace(decided, properties=decided.properties | {"id": decision.feature_id})

        ground = shapely.union(decision.geometry, decision.replaces or decision.geometry)
        ground = ground.buffer(_SAME_ROAD_DEG) if decision.kind == "road" else ground
        near = self._found(ground.bounds, decision.kind)
        if decision.feature_id in map(id_of, near):
            return {decision.feature_id}, decided
        size = shapely.length if decision.kind == "road" else shapely.area
        return {
            id_of(found)
            for found in near
            if (found.properties["change"] == "gone") == (fields["change"] == "gone")
            and size(found.geometry & ground) >= _SAME_SHARE * size(found.geometry)
        }, decided
