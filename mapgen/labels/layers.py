"""Labels from ordinary vector files: a county's footprints, an export of OSM, or a map of our own."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import shapely

from mapgen.config.labels import LabelRules
from mapgen.geo.vectors import Record, VectorLayer, open_layers, several_layers
from mapgen.labels.candidates import Candidate, SearchArea
from mapgen.labels.classes import BUILDING, IGNORE, PATHS, ROAD, Classifier, split_list
from mapgen.labels.outlines import (
    enclosed_area,
    join_faces,
    join_walls,
    lines_are_outlines,
    polygons_are_faces,
)
from mapgen.labels.tags import is_yes
from mapgen.store.schema import PLURAL, ROADS_AS_FOUND, UNCONFIRMED_LAYERS, UNREVIEWED

log = logging.getLogger(__name__)

_ID_FIELDS = ("osm_id", "osm_way_id", "@id", "id", "objectid", "fid")
_ROAD_FIELDS = (
    "highway",
    "service",
    "name",
    "oneway",
    "layer",
    "bridge",
    "lanes",
    "width",
    "width_m",
    "optional",
)
_LINES, _POLYGONS = 1, 2  # their dimensions
_WORD = re.compile(r"[A-Z]{2,}s\b|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_BUILDING_NAME = re.compile(r"\b((building|bldg)(footprint|outline)?|footprint|structure|house)s?\b")
_ROAD_NAME = re.compile(r"\b(road|roadway|street|highway|(road|street)?cent(er|re) ?line)s?\b")
_OTHER_LINES = re.compile(r"\b(rail|railroad|railway|stream|river|trail|sidewalk)s?\b")
# In a map of our own, these are what the imagery does not show, and earlier states of the other layers.
_OWN_EXTRAS = (
    *UNCONFIRMED_LAYERS.values(),
    ROADS_AS_FOUND,
    *(UNREVIEWED + name for name in (*PLURAL.values(), *UNCONFIRMED_LAYERS.values())),
)
_ONEWAY_OF_GEOFABRIK = {"F": "yes", "T": "-1", "B": "no"}
# GDAL keeps the tags that have no column of their own as "key"=>"value",...
_OTHER_TAG = re.compile(r'(?:^|,)"([\w:]+)"=>"((?:[^"\\]|\\.)*)"')
# OSM's, Overture's and TIGER's.
_NAME_FIELDS = ("name", "names", "names.primary", "fullname")
_PUBLISHERS_FIELDS = ("fclass", "other_tags", "tags", "subclass", "road_flags", "is_underground")
_PART = re.compile(r"part-\d+")
_NUMBER = re.compile(r"\d+")
_COMMON_BUILDINGS = ("yes", "no", "house", "detached", "apartments")


def read_layers(
    path: Path, *, name: str, layer: str | None, rules: LabelRules, search: SearchArea
) -> Iterator[Candidate]:
    """Stream the shapes near the ground from an unpacked file. `name` is for messages."""
    with open_layers(path, name=name, layer=layer) as layers:
        if layer or len(layers) == 1 or _are_one_table(layers, path):
            chosen = dict.fromkeys(layers, frozenset({_LINES, _POLYGONS}))
        else:
            chosen = _label_layers(layers, name, in_folder=path.is_dir())
        for one, dimensions in chosen.items():
            yield from _LayerReader(one, dimensions, rules, search).candidates()


def _are_one_table(layers: list[VectorLayer], path: Path) -> bool:
    """Publishers split a table into files that are named for parts, quadkeys or counties."""
    forms = {(_NUMBER.sub("0", layer.name), frozenset(layer.fields)) for layer in layers}
    return all(_PART.match(layer.name) for layer in layers) or (path.is_dir() and len(forms) == 1)


def _label_layers(
    layers: list[VectorLayer], name: str, *, in_folder: bool
) -> dict[VectorLayer, frozenset[int]]:
    """The layers whose name or columns say buildings or roads. Parcels and lakes are polygons too."""
    chosen = {layer: dimensions for layer in layers if (dimensions := _declared_dimensions(layer))}
    if not chosen:
        raise several_layers(name, layers)
    log.info("Reading the layers %s of %s.", ", ".join(layer.name for layer in chosen), name)
    others = [
        layer.name for layer in layers if layer not in chosen and layer.name not in (*_OWN_EXTRAS, "coverage")
    ]
    if others and in_folder:
        log.warning(
            "Skipping %s in %s, which no name or column shows to be buildings or roads. "
            "To read one, give %s:%s too.",
            ", ".join(others[:8]),
            name,
            name,
            others[0],
        )
    return chosen


def _declared_dimensions(layer: VectorLayer) -> frozenset[int]:
    """The dimensions of the labels that a layer's name or columns announce."""
    if layer.name in _OWN_EXTRAS:
        return frozenset()
    words = " ".join(_WORD.findall(layer.name.replace("_", " "))).lower()
    announced = {
        _POLYGONS: "building" in layer.fields or _BUILDING_NAME.search(words),
        _LINES: "highway" in layer.fields or (_ROAD_NAME.search(words) and not _OTHER_LINES.search(words)),
    }
    return frozenset(dimension for dimension, says in announced.items() if says)


class _LayerReader:
    def __init__(
        self, layer: VectorLayer, dimensions: frozenset[int], rules: LabelRules, search: SearchArea
    ) -> None:
        self._layer, self._dimensions, self._rules, self._search = layer, dimensions, rules, search
        highways = {*rules.road_widths_m, *PATHS}
        # Geofabrik's Shapefiles call it fclass.
        self._road_field = next(
            (name for name in ("highway", "fclass") if _holds(layer, name, highways)), None
        )
        self._tags_buildings = _holds(layer, "building", set(_COMMON_BUILDINGS))
        self._classifier = Classifier(layer, rules)
        # Lines of buildings that are not closed by themselves.
        self._walls: list[Candidate] = []
        self._faces: list[Candidate] = []
        self._has_faces = polygons_are_faces(layer)

    def candidates(self) -> Iterator[Candidate]:
        rules, search = self._rules, self._search
        tables = (rules.buildings, rules.hidden_buildings, rules.hidden_roads)
        fields = {entry.partition("=")[0] for table in tables for entry in table}
        fields |= {*_ID_FIELDS, *_ROAD_FIELDS, *_NAME_FIELDS, *_PUBLISHERS_FIELDS, *self._classifier.columns}
        found = False
        for record in self._layer.records(bounds=search.bounds, fields=fields):
            if record.geometry.is_empty:
                search.skipped["rows with a missing or unreadable geometry"] += 1
            elif search.is_near(record.geometry.bounds):
                found = True
                yield from self._classified(self._candidate(record))
        yield from self._joined_walls()
        for footprint, number in join_faces([face.geometry for face in self._faces]) if self._faces else ():
            yield replace(self._faces[number], geometry=footprint)
        self._classifier.warn_of_unknown_classes()
        if not found:  # see where the layer does lie, and whether its coordinates make sense, for the error
            for record in self._layer.records():
                if not record.geometry.is_empty:
                    search.is_near(record.geometry.bounds)

    def _candidate(self, record: Record) -> Candidate:
        tags = _tags(record, self._road_field, self._rules)
        own_id = next((tags[field] for field in _ID_FIELDS if field in tags), str(record.number))
        if shapely.get_dimensions(record.geometry) == _POLYGONS:
            tagged = self._tags_buildings or "highway" in tags
        else:
            # In a map of our own, only the roads that OSM has carry its tags.
            is_ours = "width_m" in tags or "confidence" in self._layer.fields
            tagged = self._road_field is not None and not is_ours
        return Candidate(own_id, record.geometry, tags, tagged)

    def _classified(self, row: Candidate) -> Iterator[Candidate]:
        """The row as its class column or its shape explains it, or nothing if it is skipped."""
        dimension = int(shapely.get_dimensions(row.geometry))
        if dimension and not row.classified and "highway" not in row.tags:
            meaning = self._classifier.classify(row.tags, is_polygon=dimension == _POLYGONS)
            if meaning == IGNORE:
                self._search.skipped["neither building nor road by their class"] += 1
                return
            if dimension == _LINES and (meaning == BUILDING or (not meaning and self._has_outlines)):
                footprint = enclosed_area(row.geometry)
                if footprint.is_empty:
                    self._walls.append(row)
                    return
                row, dimension = replace(row, geometry=footprint), _POLYGONS
            elif meaning and meaning not in (BUILDING, ROAD):
                row = replace(row, tags=_with_highway(row.tags, meaning), classified=True)
        if dimension and dimension not in self._dimensions:  # points are counted later
            self._search.skipped["polygons among roads, or lines among buildings"] += 1
        elif dimension == _POLYGONS and self._has_faces and not row.classified:
            self._faces.append(row)
        else:
            yield row

    def _joined_walls(self) -> Iterator[Candidate]:
        used: set[int] = set()
        for footprint, numbers in join_walls([wall.geometry for wall in self._walls]):
            used.update(numbers)
            yield replace(self._walls[min(numbers, default=0)], geometry=footprint)
        self._search.skipped["outlines that are not closed"] += len(self._walls) - len(used)

    @cached_property
    def _has_outlines(self) -> bool:
        declared = _declared_dimensions(self._layer)
        return _LINES not in declared and lines_are_outlines(
            self._layer, named_for_buildings=_POLYGONS in declared
        )


def _with_highway(tags: dict[str, str], highway: str) -> dict[str, str]:
    if "alley" in (highway, tags.get("subclass")):  # the latter is Overture's
        return tags | {"highway": "service", "service": "alley"}
    return tags | {"highway": highway}


def _holds(layer: VectorLayer, field: str, osm_values: set[str]) -> bool:
    """A county's HIGHWAY column holds route numbers. Only OSM's own values make a column a tag."""
    records = layer.records(fields=[field, "tags"]) if layer.fields.keys() & {field, "tags"} else ()
    return any(osm_values.intersection(split_list(_columns(record).get(field, ""))) for record in records)


def _columns(record: Record) -> dict[str, str]:
    """As text. QuackOSM and osmtogeojson keep all of OSM's tags as one table in the column `tags`."""
    columns = {name: str(value) for name, value in record.attributes.items()}
    if columns.get("tags", "").startswith("{"):
        with suppress(ValueError, RecursionError):
            tags = json.loads(columns["tags"])
            columns = {key: str(value) for key, value in tags.items() if value is not None} | columns
    return columns


def _tags(record: Record, road_field: str | None, rules: LabelRules) -> dict[str, str]:
    tags = _columns(record)
    tags |= dict(_OTHER_TAG.findall(tags.pop("other_tags", "")))
    if name := next((tags[field] for field in _NAME_FIELDS if field in tags), None):
        tags["name"] = name
    highway = tags.get(road_field or "")
    tags.pop("highway", None)
    if highway:
        # OSMnx lists the classes of the ways that it has merged.
        classes = [re.sub(r"_grade\d$", "", value) for value in split_list(highway)]
        tags["highway"] = max(classes, key=lambda value: rules.road_widths_m.get(value, 0))
    else:
        # Without OSM's tags, nothing says whether a width is in feet or in metres.
        tags.pop("width", None)
    if road_field == "fclass" and "oneway" in tags:
        tags["oneway"] = _ONEWAY_OF_GEOFABRIK.get(tags["oneway"], tags["oneway"])
    if not is_yes(tags.get("tunnel", "yes")):
        del tags["tunnel"]
    return tags | _overture_tags(tags)


def _overture_tags(columns: dict[str, str]) -> dict[str, str]:
    tags = {"location": "underground"} if is_yes(columns.get("is_underground", "no")) else {}
    flags = columns.get("road_flags", "")
    if not re.search(r"\d", flags):  # a flag with numbers holds for part of the segment only
        tags |= {key: "yes" for key in ("tunnel", "bridge") if f"is_{key}" in flags}
    return tags
