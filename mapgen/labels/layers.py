"""Labels from ordinary vector files: a county's footprints, an export of OSM, or a map of our own."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import shapely

from mapgen.config.labels import LabelRules
from mapgen.geo.vectors import Record, VectorLayer, open_layers, several_layers
from mapgen.labels.candidates import Candidate, SearchArea
from mapgen.labels.tags import is_yes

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
# In a map of our own, these are what the imagery does not show, and a second copy of the roads.
_OWN_EXTRAS = ("unconfirmed_buildings", "unconfirmed_roads", "roads_as_found")
_ONEWAY_OF_GEOFABRIK = {"F": "yes", "T": "-1", "B": "no"}
# GDAL keeps the tags that have no column of their own as "key"=>"value",...
_OTHER_TAG = re.compile(r'(?:^|,)"([\w:]+)"=>"((?:[^"\\]|\\.)*)"')
_PATHS = ("footway", "path", "cycleway", "steps", "pedestrian", "proposed", "construction")
_COMMON_BUILDINGS = ("yes", "no", "house", "detached", "apartments")


def read_layers(
    path: Path, *, name: str, layer: str | None, rules: LabelRules, search: SearchArea
) -> Iterator[Candidate]:
    """Stream the shapes near the ground from an unpacked file. `name` is for messages."""
    with open_layers(path, name=name, layer=layer) as layers:
        if layer or len(layers) == 1:
            chosen = dict.fromkeys(layers, frozenset({_LINES, _POLYGONS}))
        else:
            chosen = _label_layers(layers, name)
        for one, dimensions in chosen.items():
            yield from _candidates(one, dimensions, rules, search)


def _label_layers(layers: list[VectorLayer], name: str) -> dict[VectorLayer, frozenset[int]]:
    """The layers whose name or columns say buildings or roads. Parcels and lakes are polygons too."""
    chosen = {layer: dimensions for layer in layers if (dimensions := _declared_dimensions(layer))}
    if not chosen:
        raise several_layers(name, layers)
    log.info("Reading the layers %s of %s.", ", ".join(layer.name for layer in chosen), name)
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


def _candidates(
    layer: VectorLayer, dimensions: frozenset[int], rules: LabelRules, search: SearchArea
) -> Iterator[Candidate]:
    highways = {*rules.road_widths_m, *_PATHS}
    # Geofabrik's Shapefiles call it fclass.
    road_field = next((field for field in ("highway", "fclass") if _holds(layer, field, highways)), None)
    tagged_buildings = _holds(layer, "building", set(_COMMON_BUILDINGS))
    tables = (rules.buildings, rules.hidden_buildings, rules.hidden_roads)
    fields = {entry.partition("=")[0] for table in tables for entry in table}
    fields |= {*_ID_FIELDS, *_ROAD_FIELDS, "fclass", "other_tags"}

    found = False
    for record in layer.records(bounds=search.bounds, fields=fields):
        if record.geometry.is_empty:
            search.skipped["rows with a missing or unreadable geometry"] += 1
        elif search.is_near(record.geometry.bounds):
            found = True
            tags = _tags(record, road_field)
            own_id = next((tags[field] for field in _ID_FIELDS if field in tags), str(record.number))
            dimension = int(shapely.get_dimensions(record.geometry))
            if dimension and dimension not in dimensions:  # points are counted later
                search.skipped["polygons among roads, or lines among buildings"] += 1
            elif dimension == _POLYGONS:
                yield Candidate(own_id, record.geometry, tags, tagged_buildings or "highway" in tags)
            else:
                # In a map of our own, only the roads that OSM has carry its tags.
                classified = (
                    road_field is not None and "width_m" not in tags and "confidence" not in layer.fields
                )
                yield Candidate(own_id, record.geometry, tags, classified)
    if not found:  # see where the layer does lie, and whether its coordinates make sense, for the error
        for record in layer.records():
            if not record.geometry.is_empty:
                search.is_near(record.geometry.bounds)


def _holds(layer: VectorLayer, field: str, osm_values: set[str]) -> bool:
    """A county's HIGHWAY column holds route numbers. Only OSM's own values make a column a tag."""
    records = layer.records(fields=[field]) if field in layer.fields else ()
    return any(str(record.attributes.get(field)).lower() in osm_values for record in records)


def _tags(record: Record, road_field: str | None) -> dict[str, str]:
    tags = {name: str(value) for name, value in record.attributes.items()}
    tags |= dict(_OTHER_TAG.findall(tags.pop("other_tags", "")))
    highway = tags.get(road_field or "")
    tags.pop("highway", None)
    if highway:
        tags["highway"] = re.sub(r"_grade\d$", "", highway)
    else:
        # Without OSM's tags, nothing says whether a width is in feet or in metres.
        tags.pop("width", None)
    if road_field == "fclass" and "oneway" in tags:
        tags["oneway"] = _ONEWAY_OF_GEOFABRIK.get(tags["oneway"], tags["oneway"])
    if not is_yes(tags.get("tunnel", "yes")):
        del tags["tunnel"]
    return tags
