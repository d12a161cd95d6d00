"""A map's folder under review. It follows the map and the decisions when other processes change them."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

import shapely
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import KINDS, Bounds, Feature, Kind
from mapgen.geo.feature import GEOMETRY_TYPES, geometry_id, rounded
from mapgen.reviewing.changes import ChangeOverlay
from mapgen.reviewing.decisions import Decision, DecisionLog, Verdict, now
from mapgen.reviewing.overlay import MapChanges, ReviewOverlay, image_at
from mapgen.reviewing.working_copy import grid_cells, id_of
from mapgen.store.changes import ChangeFolder, ChangeRun, open_folder, read_change_run
from mapgen.store.coverage import CoveragePolygon
from mapgen.store.files import file_stamp
from mapgen.store.folder import MapFolder
from mapgen.store.run import read_run
from mapgen.store.schema import CHANGE_RUN_FILE, GEOPACKAGE_FILE, REVIEW_FILE, RUN_FILE

Result = TypeVar("Result")

# Unreviewed features are read a tile at a time, because decisions cluster and each read opens the file.
_TILE_DEG, _TILES_HELD = 0.004, 256
_MAX_VERTICES, _MAX_SPAN_DEG = 10_000, 0.2
_NAMED_IDS = 5


class UnknownFeatureError(InputError):
    """No feature or decision has the id."""


class _OpenMap:
    """One version of the map's files."""

    def __init__(self, stored: MapFolder) -> None:
        record = (read_change_run if isinstance(stored, ChangeFolder) else read_run)(stored.path)
        if record.map is None:
            raise InputError(f"{stored.path} holds a model but no map. Make one with `mapgen predict`.")
        self.stored = stored
        self._tile = lru_cache(_TILES_HELD)(self._read_tile)
        self._coverage_tile = cache(lambda *cell: list(stored.coverage(_tile_bounds(*cell))))
        self.overlay = (
            ChangeOverlay(self._unreviewed, self.coverage, record.before)
            if isinstance(record, ChangeRun)
            else ReviewOverlay(self._unreviewed, self.coverage, compared=tuple(record.map.references))
        )

    def coverage(self, bounds: Bounds) -> list[CoveragePolygon]:
        return [piece for cell in grid_cells(bounds, _TILE_DEG) for piece in self._coverage_tile(*cell)]

    def _unreviewed(self, bounds: Bounds, kind: Kind) -> list[Feature]:
        tiles, box = (self._tile(kind, *cell) for cell in grid_cells(bounds, _TILE_DEG)), shapely.box(*bounds)
        near = (features[index] for features, tree in tiles for index in tree.query(box))
        return list({id_of(feature): feature for feature in near}.values())

    def _read_tile(self, kind: Kind, column: int, row: int) -> tuple[list[Feature], shapely.STRtree]:
        features = self.stored.search(kind, bounds=_tile_bounds(column, row))
        return features, shapely.STRtree([feature.geometry for feature in features])


class ReviewedMap:
    """Safe to share between threads. A method that decides returns once the decision is on disk."""

    def __init__(self, folder: Path, *, from_geojson: bool = False) -> None:
        """`from_geojson` is as for a `MapFolder`."""
        self.folder, self._from_geojson = folder, from_geojson
        self._log, self._lock = DecisionLog(folder / REVIEW_FILE), threading.RLock()
        self._stamp: object = None
        self._map: _OpenMap
        self.reading(lambda: None)

    def changes(self) -> MapChanges:
        return self.reading(lambda: self._map.overlay.follow(self._log.standing()))

    def standing(self) -> list[Decision]:
        with self._lock:
            return self._log.standing()

    def accept(self, ids: Iterable[str]) -> list[Decision]:
        return self.record([self.judge(feature, "accepted") for feature in self.find(ids)])

    def reject(self, ids: Iterable[str]) -> list[Decision]:
        return self.record([self.judge(feature, "rejected") for feature in self.find(ids)])

    def reshape(self, feature_id: str, geometry: Geometry) -> Decision:
        return self.record([self.redraw(self.find([feature_id])[0], geometry)])[0]

    def draw(self, geometry: Geometry) -> Decision:
        return self.record([self.redraw(None, geometry)])[0]

    def undo(self, ids: Iterable[str], *, keys: Collection[str] = ()) -> list[Decision]:
        """Take back the latest decision on each feature, and those with the keys. Return them."""
        with self._lock:
            by_key = {decision.key: decision for decision in self.standing() if decision.key in keys}
            if by_key.keys() != set(keys):
                raise UnknownFeatureError("That decision has been undone already, or was never made.")
            undone = list((by_key | {decision.key: decision for decision in self.latest(ids)}).values())
            self.record([], undo=undone)
            return undone

    def record(self, decisions: Sequence[Decision], *, undo: Sequence[Decision] = ()) -> list[Decision]:
        """Store decisions under one time."""
        with self._lock:
            time = now()
            timed = [replace(decision, time=time) for decision in decisions]
            self._log.record(timed, undo=undo)
            return timed

    def find(self, ids: Iterable[str]) -> list[Feature]:
        """Features by id, also unconfirmed and rejected ones."""
        names = list(dict.fromkeys(ids))
        return self.reading(lambda: self._find(names))

    def latest(self, ids: Iterable[str]) -> list[Decision]:
        """The latest standing decision on each feature."""
        with self._lock:
            by_id, names = {decision.feature_id: decision for decision in self.standing()}, list(ids)
            if others := [name for name in names if name not in by_id]:
                self.changes()
                by_id |= {name: made for name in others if (made := self._map.overlay.decision_behind(name))}
            if unknown := [name for name in names if name not in by_id]:
                raise UnknownFeatureError(f"There is no decision to undo on {_listed(unknown)}.")
            return list({by_id[name].key: by_id[name] for name in names}.values())

    def judge(self, feature: Feature, verdict: Verdict) -> Decision:
        """A decision on a feature as it is. It is not yet stored."""
        image = self.reading(lambda: image_at(feature.geometry, self._map.coverage))
        return Decision(
            kind=feature.kind,
            verdict=verdict,
            feature_id=id_of(feature),
            geometry=feature.geometry,
            image_id=image.image_id if image else None,
            image_date=image.image_date if image else None,
            properties=feature.properties,
        )

    def redraw(self, feature: Feature | None, geometry: Geometry) -> Decision:
        """A new shape for a feature, or without one a new feature. It is not yet stored."""
        kind, shape = checked_shape(geometry)
        if feature and feature.kind != kind:
            raise InputError(f"A {feature.kind} must be a {GEOMETRY_TYPES[feature.kind]}.")
        if not self.reading(lambda: image_at(shape, self._map.coverage)):
            longitude, latitude = shapely.get_coordinates(shape)[0]
            raise InputError(f"The shape at {longitude:.5f}, {latitude:.5f} lies outside the mapped ground.")
        if feature is None:
            return self.judge(Feature(kind, shape, {"id": geometry_id(kind, shape.wkb)}), "drawn")
        return replace(self.judge(replace(feature, geometry=shape), "reshaped"), replaces=feature.geometry)

    def _find(self, ids: Sequence[str]) -> list[Feature]:
        decided = {decision.feature_id: decision for decision in self._log.standing()}
        found = {id_of(f): f for kind in KINDS for f in self._map.stored.search(kind, ids=ids)}
        # Applying every decision can take seconds, and is needed only for features that decisions made.
        if any(name in decided or name not in found for name in ids):
            for name in decided.keys() & ids:
                last = decided[name]
                is_edited = last.verdict in ("reshaped", "drawn")
                fields = last.properties | {"id": name} | ({"review": "edited"} if is_edited else {})
                found[name] = Feature(last.kind, last.geometry, fields)
            added = self.changes().by_id
            found |= {name: added[name] for name in ids if name in added}
        if unknown := [name for name in ids if name not in found]:
            raise UnknownFeatureError(
                f"The map in {self.folder} has no feature with the id {_listed(unknown)}. "
                "Ids change when a map is made again, so take them from its present files."
            )
        return [found[name] for name in ids]

    def reading(self, read: Callable[[], Result]) -> Result:
        """Read again if a run replaced the map meanwhile."""
        with self._lock:
            while True:
                stamp = self._file_stamps()
                try:
                    if stamp != self._stamp:
                        stored = open_folder(self.folder, from_geojson=self._from_geojson)
                        self._map, self._stamp = _OpenMap(stored), stamp
                    result = read()
                except InputError:
                    if self._file_stamps() == stamp:
                        raise
                else:
                    if self._file_stamps() == stamp:
                        return result

    def _file_stamps(self) -> object:
        return [file_stamp(self.folder / name) for name in (GEOPACKAGE_FILE, RUN_FILE, CHANGE_RUN_FILE)]


def checked_shape(geometry: Geometry) -> tuple[Kind, Geometry]:
    """The class of a drawn shape, and the shape as it will be delivered."""
    kind = next((kind for kind in KINDS if geometry.geom_type == GEOMETRY_TYPES[kind]), None)
    if kind is None or geometry.is_empty:
        raise InputError(f"Draw a building as a Polygon and a road as a LineString, not: {geometry.wkt[:40]}")
    if shapely.get_num_coordinates(geometry) > _MAX_VERTICES:
        raise InputError(f"A shape may have up to {_MAX_VERTICES:,} vertices. Simplify it.")
    shape = rounded(shapely.force_2d(geometry))
    if not shape.is_valid:
        raise InputError(f"The shape is not valid: {shapely.is_valid_reason(shape)}. Draw it again.")
    west, south, east, north = shape.bounds
    if max(east - west, north - south) > _MAX_SPAN_DEG:
        raise InputError(f"A shape may span {_MAX_SPAN_DEG} degrees of longitude and latitude. Split it.")
    return kind, shapely.orient_polygons(shapely.remove_repeated_points(shape))


def _tile_bounds(column: int, row: int) -> Bounds:
    return column * _TILE_DEG, row * _TILE_DEG, (column + 1) * _TILE_DEG, (row + 1) * _TILE_DEG


def _listed(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _NAMED_IDS} more" if len(ids) > _NAMED_IDS else ""
    return ", ".join(f"`{name}`" for name in ids[:_NAMED_IDS]) + more
