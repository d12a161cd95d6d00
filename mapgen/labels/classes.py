"""What the class columns of a layer without OSM's tags say: Overture's, TIGER's, or a labelling tool's."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping

import shapely

from mapgen.config.labels import LabelRules
from mapgen.geo.vectors import VectorLayer

BUILDING, ROAD, IGNORE = "building", "road", "ignore"
# Values of OSM's `highway` that are not roads, unless the rules give them a width.
PATHS = ("footway", "path", "cycleway", "steps", "pedestrian", "bridleway", "proposed", "construction")

# `layer` is where CAD drawings have the class. `type` counts only by its values: counties put Trail in it.
_USUAL_COLUMNS = (
    *("class", "subtype", "mtfcc", "class_name", "classname", "classes", "class_names"),
    *("label", "labels", "category", "feature_class", "feature_type", "layer"),
    *("natural", "railway", "waterway"),
)
# GDAL, ArcGIS and rasterio write a polygonized mask's values to `dn`, `gridcode` and `raster_val`.
_OTHER_COLUMN = re.compile(
    r"class|categ|kind|label|cover|fcc|type$|^(feature|object|f_?code|dn|grid_?code|raster_val|value)$"
)
# Values that show a column to hold classes. No street suffix is among them, and no land use of a building.
_BUILDING_CLASS = re.compile(r"(building|bldg|structure)s?|(building[ _-]?)?footprints?")
_ROAD_CLASS = re.compile(r"residential|tertiary|secondary|unclassified|footway|local|collector|s1[1-8]\d0")
_MAX_CLASSES = 30

# The Census Bureau's feature class codes (MTFCC) for roads.
_TIGER = {
    "s1100": "motorway",
    "s1200": "secondary",
    "s1400": "residential",
    "s1500": "track",
    "s1630": "motorway_link",
    "s1640": "unclassified",
    "s1710": "footway",
    "s1720": "steps",
    "s1730": "alley",
    "s1740": "service",
    "s1750": "service",
    "s1780": "service",
    "s1820": "cycleway",
    "s1830": "bridleway",
}
# Its codes for water, boundaries, pipes and rail.
_TIGER_OTHER_LINES = re.compile(r"[hlpr]\d{4}")
_WORDS = {
    BUILDING: r"(building|bldg)( ?(footprint|outline))?|footprint|structure|house|garage|shed|roof|apartment",
    ROAD: r"road(way)?|street|highway|(road |street )?cent(er|re) ?line|(un)?paved road|"
    r"local|collector|arterial",
    IGNORE: (
        r"background|(no|non|not) ?building|no ?data|water|river|stream|canal|lake|pond|(swimming )?pool|"
        r"tree|(low )?vegetation|grass|forest|woodland|barren|bare (soil|ground)|clutter|car|vehicle|"
        r"parking lot|driveway|sidewalk|pavement|impervious( surface)?|trail|walkway|fence|contour|parcel|"
        r"rail(way|road)?|ferry"
    ),
}
_MEANINGS = {meaning: re.compile(f"(?:{words})s?") for meaning, words in _WORDS.items()}

log = logging.getLogger(__name__)


class Classifier:
    """Gives each row of one layer its meaning, and remembers the values that it did not understand."""

    def __init__(self, layer: VectorLayer, rules: LabelRules) -> None:
        self._source, self._rules = layer.source, rules
        named = (rules.class_column or "").strip().lower()
        if named and named not in layer.fields:
            log.warning("%s has no column `%s`, which labels.class_column names.", layer.source, named)
        self._is_named = named in layer.fields
        self._used = [named] if self._is_named else _class_columns(layer)
        self._unused = [
            name for name in layer.fields if _OTHER_COLUMN.search(name) and name not in self._used
        ]
        self._unknown: dict[str, set[str]] = defaultdict(set)
        self._understood: set[str] = set()

    @property
    def columns(self) -> list[str]:
        return self._used + self._unused

    def classify(self, row: Mapping[str, str], *, is_polygon: bool) -> str | None:
        """BUILDING, ROAD, IGNORE or a value of `highway`. None if the row's columns do not say."""
        meanings = [self._column_meaning(name, row[name], is_polygon) for name in self._used if name in row]
        known = [meaning for meaning in meanings if meaning]
        if not known and self._is_named and self._rules.classes:
            known = [IGNORE]
        if known:
            meaning = IGNORE if IGNORE in known else known[0]
            self._understood.add(meaning)
            return meaning
        for name in self.columns:
            if name in row and name != "layer" and len(self._unknown[name]) <= _MAX_CLASSES:
                self._unknown[name].add(row[name][:40])
        return None

    def warn_of_unknown_classes(self) -> None:
        for name, values in self._unknown.items():
            # One value alone tells nothing apart, and a great many are names or ids.
            tells_apart = len(values) > 1 or (name in self._used and self._understood)
            if tells_apart and len(values) <= _MAX_CLASSES:
                log.warning(
                    "%s has classes in its column `%s` that are not used (%s), so those polygons count as "
                    "buildings and those lines as roads. "
                    "To choose, set labels.class_column and labels.classes.",
                    self._source,
                    name,
                    ", ".join(sorted(values)[:8]),
                )
                return

    def _column_meaning(self, column: str, text: str, is_polygon: bool) -> str | None:
        """A column may hold a list of classes, of which one that fits the geometry is enough."""
        whole = text.strip().lower()
        values = [whole] if whole in self._rules.classes else split_list(whole)
        meanings = [self._meaning(value, is_polygon) for value in values]
        if column == "layer" and not any(meanings):
            meanings = [_fitting(_cad_meaning(whole), is_polygon)]
        wanted = (meaning for meaning in meanings if meaning not in (None, IGNORE))
        return next(wanted, IGNORE if IGNORE in meanings else None)

    def _meaning(self, value: str, is_polygon: bool) -> str | None:
        meaning = self._rules.classes.get(value)
        # For a polygon, `residential` and `service` are kinds of building.
        if not meaning and not is_polygon:
            if value in self._rules.road_widths_m or value in PATHS:
                return value
            meaning = IGNORE if _TIGER_OTHER_LINES.fullmatch(value) else _TIGER.get(value)
        return _fitting(meaning or _word_meaning(re.sub(r"[\s_-]+", " ", value)), is_polygon)


def _class_columns(layer: VectorLayer) -> list[str]:
    """Those with a usual name, and those whose first rows hold a few values that are plainly classes."""
    usual = [name for name in _USUAL_COLUMNS if name in layer.fields]
    values: dict[str, set[str]] = defaultdict(set)
    telling: set[str] = set()
    for record in layer.sample:
        is_line = shapely.get_dimensions(record.geometry) == 1 and not record.geometry.is_closed
        for name, value in record.attributes.items():
            if isinstance(value, str) and len(values[name]) <= _MAX_CLASSES:
                words = split_list(value)
                values[name].update(words)
                is_telling = _OTHER_COLUMN.search(name) or not is_line
                if is_telling and any(map((_ROAD_CLASS if is_line else _BUILDING_CLASS).fullmatch, words)):
                    telling.add(name)
    return usual + sorted(name for name in telling - {*usual} if len(values[name]) <= _MAX_CLASSES)


def split_list(text: str) -> list[str]:
    """The values of `a;b`, `a, b`, `['a', 'b']` or GDAL's `(2:a,b)`, in lower case."""
    values = re.split(r"[;,|]", re.sub(r"^\(\d+:(.*)\)$", r"\1", text.lower()))
    return [value.strip("[]{}'\" ") for value in values]


def _word_meaning(words: str) -> str | None:
    return next((meaning for meaning, pattern in _MEANINGS.items() if pattern.fullmatch(words)), None)


def _cad_meaning(layer_name: str) -> str | None:
    """CAD layers have names of several parts, such as V-BLDG-OTLN or C-ROAD-CNTR."""
    meanings = {_word_meaning(word) for word in re.findall(r"[a-z]+", layer_name)}
    return next((meaning for meaning in (BUILDING, IGNORE, ROAD) if meaning in meanings), None)


def _fitting(meaning: str | None, is_polygon: bool) -> str | None:
    """A road that is drawn as an area has no centreline to learn from."""
    return IGNORE if is_polygon and meaning not in (None, BUILDING) else meaning
