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
from mapgen.reviewing.decisions import Decision, DecisionLog, Verdict
from mapgen.reviewing.deletions import HOW_TO_REJECT, deleted_features
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.reviewing.working_copy import id_of, is_unconfirmed
from mapgen.store.changes import CHANGES_FILE
from mapgen.store.folder import MapFolder
from mapgen.store.schema import MAP_FILES, PLURAL, UNCONFIRMED_LAYERS

log = logging.getLogger(__name__)

_MARKS: dict[str, Verdict | None] = {
    **dict.fromkeys(("accepted", "accept"), "accepted"),
    **dict.fromkeys(("rejected", "reject"), "rejected"),
    **dict.fromkeys(("edited", ""), None),
}
_OWN_ID = re.compile(r"[br]?[0-9a-f]{16}(-\d+)?")
# About 10 cm. Saving a layer in another CRS or format moves its vertices by less.
_SAME_DEG = 1e-6
# Another datum, or five decimals, moves every vertex by less than about 3 m.
_DRIFT_DEG, _MIN_DRIFTED = 3e-5, 5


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
    is_copy = path.name not in (*MAP_FILES, CHANGES_FILE) or not path.parent.samefile(stored.path)
    return [
        decision
        for kind in KINDS
        if (own := [row for row in rows if row.kind == kind])
        for decision in _LayerDiff(own, reviewed, stored, saved=saved, is_copy=is_copy).decisions()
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
        if name is not None and record.geometry.is_empty:  # or it would count as deleted
            raise InputError(f"{where} has no shape that can be read. Give it one, or delete the row.")
        for part in shapely.get_parts(shapely.get_parts(shapely.force_2d(record.geometry))):
            for kind in KINDS:
                if part.geom_type == GEOMETRY_TYPES[kind] and not part.is_empty:
                    yield _Row(kind, part, None if name is None else str(name), _MARKS[mark], where)


def _is_same(one: Geometry, other: Geometry | None) -> bool:
    return other is not None and bool(shapely.hausdorff_distance(one, other) < _SAME_DEG)


def _has_drifted(one: Geometry, other: Geometry) -> bool:
    ours, theirs = shapely.get_coordinates(one), shapely.get_coordinates(other)
    if ours.shape != theirs.shape:
        return False
    moves = shapely.distance(shapely.points(ours), shapely.multipoints(theirs))
    return bool(moves.max() < _DRIFT_DEG and (moves >= _SAME_DEG).mean() > 0.75)


class _LayerDiff:
    """The rows of one class against the map. A copy may be older than the decisions that the map shows."""

    def __init__(
        self, rows: Sequence[_Row], reviewed: ReviewedMap, stored: MapFolder, *, saved: str, is_copy: bool
    ) -> None:
        self._rows, self._reviewed, self._stored, self._kind = rows, reviewed, stored, rows[0].kind
        self._saved, self._is_copy = saved, is_copy
        self._history: dict[str | None, list[Decision]] = {}
        for decision in reviewed.standing():
            self._history.setdefault(decision.feature_id, []).append(decision)
        self._superseded = reviewed.changes().removed
        self._untouched = 0

    def decisions(self) -> list[Decision]:
        by_id: dict[str | None, list[_Row]] = defaultdict(list)
        for row in self._rows_with_ids():
            by_id[row.id].append(row)
        made: list[Decision | None] = []
        missing, present, drifted = [], [], 0
        for feature in self._stored.delivered(self._kind):
            if rows := by_id.pop(id_of(feature), None):
                # Copying or splitting a feature in a GIS repeats its id.
                rows.sort(key=lambda row: shapely.hausdorff_distance(row.geometry, feature.geometry))
                made += [self._edit(rows[0], feature), *(self._addition(row) for row in rows[1:])]
                present.append(feature)
                drifted += not rows[0].mark and _has_drifted(rows[0].geometry, feature.geometry)
            else:
                missing.append(feature)
        if drifted >= max(_MIN_DRIFTED, len(present) / 2):
            raise InputError(
                f"{drifted:,} of the layer's {PLURAL[self._kind]} have moved a little as a whole, as after "
                "saving in another datum or with few decimals. Save it in the map's CRS with 7 decimals or "
                "more. If you did move them, set their `review` to accepted."
            )
        strangers = [row for rows in by_id.values() for row in rows]
        made += map(self._stranger, strangers)
        if stale := sum(self._is_from_a_map(row) and not row.mark for row in strangers):
            log.warning(
                "%s of the layer's features are no longer in the map and have no `review`, so they are "
                "left out. To add one, set its `review` to accepted.",
                f"{stale:,}",
            )
        rejects = [self._reviewed.judge(f, "rejected") for f in self._deleted(missing, present, strangers)]
        return self._unknown([decision for decision in (*rejects, *made) if decision])

    def _rows_with_ids(self) -> list[_Row]:
        """A row that lost its id, as in an export without that field, is known by its shape."""
        rows = list(self._rows)
        nameless = [index for index, row in enumerate(rows) if not self._is_from_a_map(row)]
        tree = shapely.STRtree([rows[index].geometry for index in nameless])
        taken = {row.id for row in rows}
        for feature in self._stored.delivered(self._kind) if nameless else ():
            if id_of(feature) in taken or is_unconfirmed(feature) or feature.properties["review"] == "edited":
                continue
            for index in (nameless[hit] for hit in tree.query(feature.geometry)):
                if _is_same(rows[index].geometry, feature.geometry):
                    rows[index] = replace(rows[index], id=id_of(feature))
        return rows

    def _edit(self, row: _Row, feature: Feature) -> Decision | None:
        if row.mark == "rejected":
            return self._reviewed.judge(feature, "rejected")
        if not _is_same(row.geometry, feature.geometry):
            predates_reshaping = any(
                _is_same(row.geometry, d.replaces) for d in self._history.get(row.id, ())
            )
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
        return self._was_decided(row) or bool(_OWN_ID.fullmatch(row.id or ""))

    def _was_decided(self, row: _Row) -> bool:
        return row.id in self._history or row.id in self._superseded

    def _unknown(self, decisions: list[Decision]) -> list[Decision]:
        """Those that are not yet recorded."""
        unknown, overruled = [], 0
        for decision in decisions:
            repeats = [_says_the_same(decision, own) for own in self._history.get(decision.feature_id, ())]
            if not any(repeats if self._is_copy else repeats[-1:]):
                unknown.append(decision)
            elif not repeats[-1]:
                overruled += 1
        if overruled:
            log.warning(
                "%s of the layer's decisions were recorded before and overruled since, so the later ones "
                "hold. To change one, use --accept, --reject or --undo.",
                f"{overruled:,}",
            )
        return unknown

    def _deleted(
        self, missing: list[Feature], present: list[Feature], strangers: list[_Row]
    ) -> list[Feature]:
        if not self._untouched:  # it lists decisions, and nothing else
            return []
        missing = [feature for feature in missing if not self._postdates_layer(feature)]
        deleted = deleted_features(missing, present, [row.geometry for row in self._rows])
        if deleted and self._is_copy:
            deleted = self._once_in_copy(deleted, strangers)
        if deleted:
            count, name = f"{len(deleted):,}", PLURAL[self._kind]
            log.info("The layer lacks %s of the %s, which count as rejected.", count, name)
        return deleted

    def _postdates_layer(self, feature: Feature) -> bool:
        return any(decision.time > self._saved for decision in self._history.get(id_of(feature), ()))

    def _once_in_copy(self, lacking: list[Feature], strangers: list[_Row]) -> list[Feature]:
        """Without those that may have come into the map after the copy was made."""
        if any(self._is_from_a_map(row) and not self._was_decided(row) for row in strangers):
            cause, sure = "it is a copy of an earlier map", []
        else:
            stored = self._stored.search(self._kind, ids=[id_of(feature) for feature in lacking])
            found = {id_of(feature) for feature in stored if not is_unconfirmed(feature)}
            cause = "decisions added them, perhaps after the copy was made"
            sure = [f for f in lacking if id_of(f) in found or not f.properties["review"]]
        if kept := len(lacking) - len(sure):
            message = "The layer lacks %s of the %s, which stay because %s. %s"
            log.warning(message, f"{kept:,}", PLURAL[self._kind], cause, HOW_TO_REJECT)
        return sure


def _says_the_same(one: Decision, other: Decision) -> bool:
    is_alike = (one.verdict == "rejected") == (other.verdict == "rejected")
    return is_alike and _is_same(one.geometry, other.geometry)
