"""Reading decisions from a layer that the user edited in a GIS, by comparing it with the delivered map."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import shapely
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import KINDS, Feature, Kind
from mapgen.geo.feature import GEOMETRY_TYPES
from mapgen.geo.unpacking import unpacked
from mapgen.geo.vectors import VectorLayer, open_layers, several_layers, split_spec
from mapgen.reviewing.decisions import Decision, DecisionLog, Verdict, latest_by_feature
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.reviewing.working_copy import id_of, is_unconfirmed
from mapgen.store.folder import MapFolder
from mapgen.store.schema import PLURAL, UNCONFIRMED_LAYERS

log = logging.getLogger(__name__)

_MARKS: dict[str, Verdict | None] = {
    **dict.fromkeys(("accepted", "accept"), "accepted"),
    **dict.fromkeys(("rejected", "reject"), "rejected"),
    **dict.fromkeys(("edited", ""), None),
}
_OWN_ID = re.compile(r"[br]?[0-9a-f]{16}(-\d+)?")
# About 10 cm. Saving a layer in another CRS or format moves its vertices by less.
_SAME_DEG = 1e-6
_BESIDE_DEG = 1e-5
# A layer that lacks more features than this outside its own extent was clipped, not thinned out.
_MAX_OUTSIDE, _MAX_OUTSIDE_SHARE = 5, 0.1


@dataclass(frozen=True)
class _Row:
    kind: Kind
    geometry: Geometry
    id: str | None
    mark: Verdict | None
    where: str


def decisions_from_layer(spec: str | Path, reviewed: ReviewedMap, stored: MapFolder) -> list[Decision]:
    """Those that `FILE[:LAYER]` holds and the map lacks. `stored` is the map as it was delivered."""
    path, name = split_spec(spec)
    with unpacked(path) as plain, open_layers(plain, name=str(path), layer=name) as layers:
        if {"decision", "replaces", "undone"} <= layers[0].fields.keys():  # another reviewer's review.gpkg
            known = {decision.key for decision in reviewed.standing()}
            return [decision for decision in DecisionLog(plain).standing() if decision.key not in known]
        rows = [row for layer in _edited_layers(layers, path) for row in _rows(layer)]
    if not rows:
        raise InputError(f"{spec} has no polygons or lines. Give a layer of buildings or roads.")
    saved = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="microseconds")
    return [
        decision
        for kind in KINDS
        if (own := [row for row in rows if row.kind == kind])
        for decision in _LayerDiff(own, reviewed, saved).decisions(stored.delivered(kind))
    ]


def _edited_layers(layers: list[VectorLayer], path: Path) -> list[VectorLayer]:
    own = [layer for layer in layers if layer.name in (*PLURAL.values(), *UNCONFIRMED_LAYERS.values())]
    if len(layers) > 1 and not own:
        raise several_layers(str(path), layers)
    return own or layers


def _rows(layer: VectorLayer) -> Iterator[_Row]:
    for record in layer.records(fields=["id", "review"]):
        where, name = f"Feature {record.number} of {layer.source}", record.attributes.get("id")
        mark = str(record.attributes.get("review", "")).strip().lower()
        if mark not in _MARKS:
            raise InputError(f"{where} has `{mark}` as its `review`. Use accepted, rejected or nothing.")
        for part in shapely.get_parts(shapely.get_parts(shapely.force_2d(record.geometry))):
            for kind in KINDS:
                if part.geom_type == GEOMETRY_TYPES[kind] and not part.is_empty:
                    yield _Row(kind, part, None if name is None else str(name), _MARKS[mark], where)


def _is_same(one: Geometry, other: Geometry | None) -> bool:
    return other is not None and bool(shapely.hausdorff_distance(one, other) < _SAME_DEG)


class _LayerDiff:
    """The rows of one class against the map."""

    def __init__(self, rows: Sequence[_Row], reviewed: ReviewedMap, saved: str) -> None:
        self._rows, self._reviewed, self._saved = rows, reviewed, saved
        self._latest = {decision.feature_id: decision for decision in latest_by_feature(reviewed.standing())}
        self._superseded = reviewed.changes().removed
        self._untouched = 0

    def decisions(self, delivered: Iterator[Feature]) -> list[Decision]:
        by_id: dict[str | None, list[_Row]] = defaultdict(list)
        for row in self._rows:
            by_id[row.id].append(row)
        made: list[Decision | None] = []
        missing, statuses, present = [], set(), 0
        for feature in delivered:
            if rows := by_id.pop(id_of(feature), None):
                # Copying or splitting a feature in a GIS repeats its id.
                rows.sort(key=lambda row: shapely.hausdorff_distance(row.geometry, feature.geometry))
                made += [self._edit(rows[0], feature), *(self._addition(row) for row in rows[1:])]
                statuses.add(feature.properties.get("osm_status"))
                present += 1
            else:
                missing.append(feature)
        strangers = [row for rows in by_id.values() for row in rows]
        made += map(self._stranger, strangers)
        if stale := sum(self._is_from_a_map(row) and not row.mark for row in strangers):
            log.warning(
                "%s of the layer's features are no longer in the map and have no `review`, so they are "
                "left out. To add one, set its `review` to accepted.",
                f"{stale:,}",
            )
        # A layer of only the `new` features, say, lacks the others without rejecting them.
        missing = [feature for feature in missing if feature.properties.get("osm_status") in statuses]
        rejects = [self._reviewed.judge(feature, "rejected") for feature in self._deleted(missing, present)]
        return [decision for decision in (*rejects, *made) if decision and not self._is_known(decision)]

    def _edit(self, row: _Row, feature: Feature) -> Decision | None:
        last = self._latest.get(id_of(feature))
        if row.mark == "rejected":
            return self._reviewed.judge(feature, "rejected")
        if not _is_same(row.geometry, feature.geometry):
            predates_reshaping = last and _is_same(row.geometry, last.replaces)
            return None if predates_reshaping else self._redraw(row, feature)
        if row.mark == "accepted" and not feature.properties.get("review"):
            return self._reviewed.judge(feature, "accepted")
        self._untouched += 1
        return None

    def _stranger(self, row: _Row) -> Decision | None:
        """A row whose id the map lacks. If it comes from an earlier map, its mark holds for its ground."""
        if not self._is_from_a_map(row):
            return self._addition(row)
        if not row.mark:
            return None
        return replace(self._redraw(row, None), verdict=row.mark, feature_id=str(row.id))

    def _addition(self, row: _Row) -> Decision:
        drawn = self._redraw(row, None)
        return replace(drawn, verdict="rejected") if row.mark == "rejected" else drawn

    def _redraw(self, row: _Row, feature: Feature | None) -> Decision:
        try:
            return self._reviewed.redraw(feature, row.geometry)
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from error

    def _is_from_a_map(self, row: _Row) -> bool:
        return row.id in self._latest or row.id in self._superseded or bool(_OWN_ID.fullmatch(row.id or ""))

    def _is_known(self, decision: Decision) -> bool:
        last = self._latest.get(decision.feature_id)
        if last is None or not _is_same(decision.geometry, last.geometry):
            return False
        return (last.verdict == "rejected") == (decision.verdict == "rejected")

    def _deleted(self, missing: list[Feature], present: int) -> list[Feature]:
        """Which of the features that the layer lacks were deleted from it, if it is a copy of the map."""
        if not self._untouched:  # it lists decisions, and nothing else
            return []
        shapes = [row.geometry for row in self._rows]
        tree, extent = shapely.STRtree(shapes), shapely.box(*shapely.total_bounds(shapes))
        missing = [f for f in missing if not self._postdates_layer(f) and not _is_covered(f, tree)]
        inside = [feature for feature in missing if extent.intersects(feature.geometry)]
        if len(missing) - len(inside) > max(_MAX_OUTSIDE, _MAX_OUTSIDE_SHARE * present):
            missing = inside
        name = PLURAL[self._rows[0].kind]
        if len(missing) > present:
            log.warning(
                "The layer lacks most of the map's %s, so it is read as a selection, and none that it lacks "
                "is rejected. To reject a feature, keep it and set its `review` to rejected.",
                name,
            )
            return []
        if missing:
            log.info("The layer lacks %s of the %s, which count as rejected.", f"{len(missing):,}", name)
        return missing

    def _postdates_layer(self, feature: Feature) -> bool:
        last = self._latest.get(id_of(feature))
        return last is not None and last.time > self._saved


def _is_covered(feature: Feature, rows: shapely.STRtree) -> bool:
    """Whether the layer has it under another id, as when a decision split it."""
    if is_unconfirmed(feature):
        return False
    beside = rows.geometries[rows.query(feature.geometry, "dwithin", distance=_BESIDE_DEG)]
    shared = shapely.make_valid(feature.geometry) & shapely.union_all(shapely.buffer(beside, _BESIDE_DEG))
    measure = shapely.area if feature.kind == "building" else shapely.length
    return bool(measure(shared) >= 0.9 * measure(feature.geometry))
