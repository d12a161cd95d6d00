"""What is left to review, in order. It is read from the map a page at a time, however large that is."""

import heapq
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from mapgen.conflate.comparison import NEW
from mapgen.errors import InputError
from mapgen.geo import KINDS, Feature, Kind, Value
from mapgen.reviewing.decisions import Decision, latest_by_feature
from mapgen.reviewing.overlay import MapChanges
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.reviewing.working_copy import id_of, is_unconfirmed
from mapgen.store.changes import open_folder
from mapgen.store.files import file_stamp, sqlite_uri
from mapgen.store.folder import MapFolder
from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL, UNCONFIRMED_LAYERS

# `new` and `unconfirmed` run in the map's own order, so that one feature lies near the next.
QueueName = Literal["new", "unconfirmed", "uncertain", "outdated", "decided"]
Selection = Literal["found", "new", "unconfirmed", "uncertain"]

# `_selections_of` says the same of a feature in memory.
_CONDITIONS: dict[Selection, str] = {
    "found": "1",
    "new": f"osm_status = '{NEW}'",
    "unconfirmed": "1",
    "uncertain": "confidence IS NOT NULL",
}
_IN_MEMORY = len(KINDS)
_LAST_ROW = 2**62


class _Position(NamedTuple):
    """A feature's place in a queue. It stays meaningful when that feature or others leave the queue."""

    rank: float
    # The index of its class, or _IN_MEMORY for a feature that a decision made.
    source: int
    row: int
    id: str


@dataclass(frozen=True)
class QueuePage:
    features: list[Feature]
    # In the whole queue, so also those before this page, which were skipped.
    left: int
    # Give it as `after` for the next page. None if this page is empty.
    next: str | None


class ReviewQueues:
    """Safe to share between threads. It follows the map and the decisions, as its `ReviewedMap` does."""

    def __init__(self, reviewed: ReviewedMap) -> None:
        self.reviewed = reviewed
        self._opened: _Unreviewed | None = None

    def page(
        self, name: QueueName, *, kind: Kind | None = None, after: str | None = None, limit: int = 1
    ) -> QueuePage:
        start = _parse(after)
        return self.reviewed.reading(lambda: self._page(name, (kind,) if kind else KINDS, start, limit))

    def totals(self, changes: MapChanges) -> Counter[tuple[Kind, Selection]]:
        """The features of the map with these changes, whether they are decided or not."""
        untouched = self.reviewed.reading(lambda: self._stored().counts(changes))
        return untouched + Counter(_tally(changes.added()))

    def _page(self, name: QueueName, kinds: Sequence[Kind], start: _Position, limit: int) -> QueuePage:
        changes, stored = self.reviewed.changes(), self._stored()
        made = {place: feature for place, feature in self._in_memory(name, changes) if feature.kind in kinds}
        places, left = [place for place in made if place > start], len(made)
        if name != "outdated" and name != "decided":
            counts = stored.counts(changes)
            for kind in kinds:
                places += stored.positions(name, kind, start, changes, limit)
                left += counts[kind, name]
        places = heapq.nsmallest(limit, places)
        made |= stored.features([place for place in places if place not in made])
        features = [made[place] for place in places if place in made]
        return QueuePage(features, left, json.dumps(places[-1]) if places else None)

    def _stored(self) -> "_Unreviewed":
        stamp = file_stamp(self.reviewed.folder / GEOPACKAGE_FILE)
        if self._opened is None or self._opened.stamp != stamp:
            self._opened = _Unreviewed(open_folder(self.reviewed.folder), stamp)
        return self._opened

    def _in_memory(self, name: QueueName, changes: MapChanges) -> Iterator[tuple[_Position, Feature]]:
        ranked: Iterable[tuple[float, Feature]]
        if name == "outdated":
            ranked = ((0, _with(feature, review_outdated=True)) for feature in changes.outdated)
        elif name == "decided":
            standing = self.reviewed.standing()
            order = {decision.key: index for index, decision in enumerate(standing)}
            ranked = ((-order[last.key], _as_decided(last)) for last in latest_by_feature(standing))
        else:  # the parts that decisions left of other features
            ranked = (
                (feature.number("confidence") if name == "uncertain" else 0, feature)
                for feature in changes.added()
                if not feature.properties.get("review") and name in _selections_of(feature)
            )
        return ((_Position(rank, _IN_MEMORY, 0, id_of(feature)), feature) for rank, feature in ranked)


class _Unreviewed:
    """One version of `map.gpkg`."""

    def __init__(self, folder: MapFolder, stamp: object) -> None:
        self.stamp, self._folder = stamp, folder
        self._removed: dict[str, list[tuple[Kind, Selection]]] = {}
        with self._connect() as database:
            self._tables = {name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
            self._totals = Counter(
                {
                    (kind, selection): database.execute(f"SELECT count(*) {clause}").fetchone()[0]
                    for kind in KINDS
                    for selection in _CONDITIONS
                    if (clause := self._from_where(selection, kind))
                }
            )

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Not kept open, so that a run can replace the file."""
        path = (self._folder.path / GEOPACKAGE_FILE).absolute()
        try:
            with closing(sqlite3.connect(sqlite_uri(path, "mode=ro"), uri=True)) as database:
                yield database
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {path}: {error}. Make the map again.") from error

    def counts(self, changes: MapChanges) -> Counter[tuple[Kind, Selection]]:
        """Of the features that no decision has touched."""
        if unseen := list(changes.removed - self._removed.keys()):
            found = [feature for kind in KINDS for feature in self._folder.search(kind, ids=unseen)]
            self._removed |= {name: [] for name in unseen}
            for feature in found:
                self._removed[id_of(feature)] += _tally([feature])
        return self._totals - Counter(key for name in changes.removed for key in self._removed[name])

    def positions(
        self, name: Selection, kind: Kind, start: _Position, changes: MapChanges, limit: int
    ) -> list[_Position]:
        """The first that follow `start` and are untouched. The rows are read in the order of an index."""
        if not (clause := self._from_where(name, kind)):
            return []
        source = KINDS.index(kind)
        # The row to go on from, among those of the same rank.
        first = start.row if source == start.source else -1 if source > start.source else _LAST_ROW
        with self._connect() as database, closing(database.cursor()) as rows:
            if name == "uncertain":
                query = (
                    f"SELECT confidence, rowid, id {clause} AND (confidence, rowid) > (?, ?) ORDER BY 1, 2"
                )
                rows.execute(query, (start.rank, first))
            else:
                query = f"SELECT 0, rowid, id {clause} AND rowid > ? ORDER BY 2"
                rows.execute(query, (first if start.rank == 0 else -1,))
            untouched = (row for row in rows if row[2] and row[2] not in changes.removed)
            return [_Position(rank, source, row, id_) for rank, row, id_ in islice(untouched, limit)]

    def features(self, places: list[_Position]) -> dict[_Position, Feature]:
        by_id = {
            id_of(feature): feature
            for source, kind in enumerate(KINDS)
            for feature in self._folder.search(kind, ids=[p.id for p in places if p.source == source])
        }
        return {place: by_id[place.id] for place in places if place.id in by_id}

    def _from_where(self, selection: Selection, kind: Kind) -> str | None:
        """None where the class was not compared, and so has no such features."""
        if selection in ("new", "unconfirmed") and UNCONFIRMED_LAYERS[kind] not in self._tables:
            return None
        layer = (UNCONFIRMED_LAYERS if selection == "unconfirmed" else PLURAL)[kind]
        return f"FROM {self._folder.unreviewed(layer)} WHERE {_CONDITIONS[selection]}"


def _selections_of(feature: Feature) -> Iterator[Selection]:
    if is_unconfirmed(feature):
        yield "unconfirmed"
        return
    yield "found"
    if feature.properties.get("osm_status") == NEW:
        yield "new"
    if feature.properties.get("confidence") is not None:
        yield "uncertain"


def _tally(features: Iterable[Feature]) -> list[tuple[Kind, Selection]]:
    return [(feature.kind, selection) for feature in features for selection in _selections_of(feature)]


def _with(feature: Feature, **fields: Value) -> Feature:
    return replace(feature, properties=feature.properties | fields)


def _as_decided(decision: Decision) -> Feature:
    fields: dict[str, Value] = {"id": decision.feature_id, "class": decision.kind, "review": decision.review}
    return Feature(decision.kind, decision.geometry, decision.properties | fields)


def _parse(after: str | None) -> _Position:
    if after is None:
        return _Position(float("-inf"), 0, -1, "")
    try:
        rank, source, row, feature_id = json.loads(after)
        return _Position(float(rank), int(source), min(max(int(row), -1), _LAST_ROW), str(feature_id))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError("`after` is not a place in a queue. Give the `next` of the page before.") from error
