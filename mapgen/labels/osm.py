"""Ways and multipolygons from OSM files: PBF, XML and Overpass JSON, sorted or not."""

import re
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import osmium
import shapely
from shapely import Geometry

from mapgen.config.labels import LabelRules, matches
from mapgen.errors import InputError
from mapgen.geo import Bounds
from mapgen.geo.json_files import is_json
from mapgen.geo.unpacking import head_of, text_head_of
from mapgen.labels.candidates import Candidate, SearchArea
from mapgen.sources.overpass_json import check_remark, convert_to_pbf

# No building is this large, so a ring that lies further off is not kept for its relation.
_LARGEST_BUILDING_DEGREES = 0.05
_WKB_HEADER_BYTES = 9


def osm_format(path: Path) -> str | None:
    """The OSM format of a file, if any. It is told by content, since browsers save these under any name."""
    head = b"" if path.is_dir() else head_of(path)
    if b"OSMHeader" in head[:32]:
        return "pbf"
    text = text_head_of(path)
    if is_json(text):
        first_list = re.search(r'"(elements|features|coordinates)"\s*:', text)
        return "json" if first_list and first_list[1] == "elements" else None
    return "osm" if text.startswith("<") and re.search(r"<osm[\s>]", text) else None


def read_osm(
    path: Path, form: str, *, name: str, rules: LabelRules, search: SearchArea
) -> Iterator[Candidate]:
    """Stream what could be a building or a road near the ground. `name` is for messages."""
    with tempfile.TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True) as folder:
        if form == "json":
            converted = Path(folder) / "overpass.osm.pbf"
            convert_to_pbf(path, converted, name)
            path, form = converted, "pbf"
        elif form == "osm":
            _check_xml_remark(path, name)
        try:
            yield from _Extract(osmium.io.File(str(path.absolute()), form), rules, search).candidates()
        except (RuntimeError, ValueError, IndexError, osmium.InvalidLocationError) as error:
            cause = str(error).rstrip(".")[:200]
            remedy = "Ask Overpass for JSON" if "<member>" in cause else "Download or export it again"
            raise InputError(f"{name} is damaged or cut short ({cause}). {remedy}.") from error


def _check_xml_remark(path: Path, name: str) -> None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        for remark in re.findall(rb"<remark>([^<]*)", file.read()):
            check_remark(remark.decode(errors="replace"), name)


@dataclass(frozen=True, slots=True)
class _Relation:
    id: int
    tags: dict[str, str]
    outers: tuple[int, ...]
    ways: frozenset[int]


@dataclass(frozen=True, slots=True)
class _WayPath:
    """A way's coordinates. Most ways of a state are far off, so no geometry is built until it is needed."""

    stretches: "list[array[float]]"  # x, y, x, y, ... of each run of nodes that the file has
    whole: bool

    def bounds(self) -> Bounds:
        flat = sum(self.stretches[1:], self.stretches[0])
        x, y = flat[::2], flat[1::2]
        return min(x), min(y), max(x), max(y)

    def line(self) -> Geometry:
        lines = [shapely.linestrings(np.reshape(stretch, (-1, 2))) for stretch in self.stretches]
        return lines[0] if len(lines) == 1 else shapely.multilinestrings(lines)

    def outline(self) -> Geometry | None:
        ring = self.stretches[0]
        if self.whole and len(ring) >= 8 and ring[:2] == ring[-2:]:
            return shapely.polygons(np.reshape(ring, (-1, 2)))
        return None


class _Extract:
    """Reads nodes and relations, then ways, so that their order in the file does not matter."""

    def __init__(self, file: osmium.io.File, rules: LabelRules, search: SearchArea) -> None:
        self._file, self._rules, self._search = file, rules, search
        self._threads = osmium.io.ThreadPool(2)
        self._wkb = osmium.geom.WKBFactory()

    def candidates(self) -> Iterator[Candidate]:
        # On disk: a state's nodes would fill gigabytes of memory.
        index = osmium.index.create_map("sparse_file_array")
        locator = osmium.NodeLocationsForWays(index)
        locator.ignore_errors()
        relations = list(self._relations(locator))
        members = {way for relation in relations for way in relation.ways}
        outers = {way for relation in relations for way in relation.outers}
        keys = ("highway", *self._rules.building_keys)
        rings: dict[int, Geometry] = {}
        outlines: dict[int, Candidate] = {}

        for way in self._read(osmium.osm.WAY, *([] if self._ways_have_locations() else [locator])):
            is_member, tagged = way.id in members, any(map(way.tags.__contains__, keys))
            if not is_member and not tagged:
                continue
            path = self._way_path(way)
            if path is None:
                self._search.skipped["ways with missing nodes"] += tagged
                continue
            box = path.bounds()
            if is_member and path.whole and self._search.within(box, _LARGEST_BUILDING_DEGREES):
                rings[way.id] = path.line()
            if tagged and self._search.is_near(box) and (candidate := self._way_candidate(way, path)):
                if way.id in outers and candidate.geometry.geom_type == "Polygon":
                    outlines[way.id] = candidate  # drawn as it is, it would fill its relation's courtyard
                else:
                    yield candidate

        replaced: set[int] = set()
        for relation in relations:
            if candidate := self._relation_candidate(relation, rings, outlines):
                replaced.update(relation.outers)
                yield candidate
        yield from (candidate for way, candidate in outlines.items() if way not in replaced)

    def _read(self, entities: osmium.osm.osm_entity_bits, *handlers: object) -> Iterator[Any]:
        with osmium.io.Reader(self._file, entities, thread_pool=self._threads) as reader:
            items: Iterator[Any] = osmium.OsmFileIterator(reader, *handlers)
            yield from (item for item in items if item.visible)

    def _relations(self, locator: object) -> Iterator[_Relation]:
        """The multipolygons that may be buildings. The same pass gives the locator every node."""
        only = osmium.filter.EntityFilter(osmium.osm.RELATION)
        for relation in self._read(osmium.osm.NODE | osmium.osm.RELATION, locator, only):
            if relation.tags.get("type") != "multipolygon":
                continue
            # Before 2017 the tags were often on the outer way, and the relation had only its type.
            if len(relation.tags) == 1 or any(key in relation.tags for key in self._rules.building_keys):
                ways = [(member.ref, member.role) for member in relation.members if member.type == "w"]
                outers = tuple(way for way, role in ways if role != "inner")
                yield _Relation(relation.id, dict(relation.tags), outers, frozenset(way for way, _ in ways))

    def _ways_have_locations(self) -> bool:
        """True for Overpass's `out geom` and osmium's `add-locations-to-ways`, which may list no nodes."""
        for way in self._read(osmium.osm.WAY):
            return any(node.location.valid() for node in way.nodes)
        return False

    @cached_property
    def _unsaved_nodes(self) -> dict[int, tuple[float, float]]:
        """JOSM gives what was drawn and never uploaded negative ids, which osmium's index leaves out."""
        nodes = self._read(osmium.osm.NODE)
        return {node.id: (node.lon, node.lat) for node in nodes if node.id < 0 and node.location.valid()}

    def _way_path(self, way: Any) -> _WayPath | None:
        try:
            wkb = bytes.fromhex(self._wkb.create_linestring(way.nodes))
        except (osmium.InvalidLocationError, RuntimeError):
            points = [self._point(node) for node in way.nodes]
            runs = [list(filter(None, run)) for _, run in groupby(points, key=bool)]
            stretches = [array("d", chain.from_iterable(run)) for run in runs if len(set(run)) > 1]
            return _WayPath(stretches, whole=all(points)) if stretches else None
        return _WayPath([array("d", wkb[_WKB_HEADER_BYTES:])], whole=True)

    def _point(self, node: Any) -> tuple[float, float] | None:
        if node.location.valid():
            return node.lon, node.lat
        return self._unsaved_nodes.get(node.ref) if node.ref < 0 else None

    def _way_candidate(self, way: Any, path: _WayPath) -> Candidate | None:
        tags = {tag.k: tag.v for tag in way.tags}
        if matches(self._rules.buildings, tags):
            if outline := path.outline():
                return Candidate(f"way/{way.id}", outline, tags)
            if "highway" not in tags:
                fault = "outlines that are not closed" if path.whole else "ways with missing nodes"
                self._search.skipped[fault] += 1
                return None
        return Candidate(f"way/{way.id}", path.line(), tags)

    def _relation_candidate(
        self, relation: _Relation, rings: dict[int, Geometry], outlines: dict[int, Candidate]
    ) -> Candidate | None:
        tags = relation.tags
        if len(tags) == 1:
            tags = next((outlines[way].tags for way in relation.outers if way in outlines), {})
        lines = [rings[way] for way in sorted(relation.ways) if way in rings]
        if not tags or not lines or not self._search.is_near(shapely.multilinestrings(lines).bounds):
            return None
        ends = Counter(line.coords[end] for line in lines for end in (0, -1))
        if len(lines) < len(relation.ways) or any(count % 2 for count in ends.values()):
            self._search.skipped["relations with a missing member"] += 1
            return None
        # Holes are found by nesting, since members' roles are often wrong.
        return Candidate(f"relation/{relation.id}", shapely.build_area(shapely.union_all(lines)), tags)
