import bz2
import gzip
import json
import zipfile

import pytest
import shapely

from mapgen.errors import InputError
from tests.support.osm_files import GROUND, HAMLET_SIZES, OsmData, hamlet, lonlat, read, ring, sizes

FORMATS = ["a.osm.pbf", "a.osm", "a.json"]


@pytest.mark.parametrize("nodes_last", [False, True])
@pytest.mark.parametrize("id_step", [1, -1], ids=["uploaded", "drawn in JOSM"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_labels(tmp_path, name, id_step, nodes_last):
    labels = read(tmp_path, hamlet(id_step=id_step).save(tmp_path / name, nodes_last=nodes_last))
    assert sizes(labels) == HAMLET_SIZES
    assert labels.skipped == {}


@pytest.mark.parametrize("name", FORMATS)
def test_nodes_may_come_in_any_order(tmp_path, name):
    data = hamlet()
    data.nodes.reverse()
    assert sizes(read(tmp_path, data.save(tmp_path / name))) == HAMLET_SIZES


def test_properties(tmp_path):
    features = read(tmp_path, hamlet().save(tmp_path / "a.osm")).features
    assert [building.properties for building in features.read("building")] == [
        {"osm_id": "way/1"},
        {"osm_id": "relation/1"},
    ]
    street, alley = (road.properties for road in features.read("road"))
    assert street == {
        "osm_id": "way/2",
        "width_m": 7,
        "highway": "residential",
        "name": "Rue de l'Été",
        "oneway": None,
        "layer": None,
        "bridge": False,
        "optional": False,
    }
    assert (alley["width_m"], alley["optional"], alley["highway"]) == (4, False, "service")


@pytest.mark.parametrize("name", FORMATS[1:])
@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        bz2.compress,
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.replace(b"\n", b"\r\n"),
    ],
    ids=["gzip", "bzip2", "BOM", "UTF-16", "CRLF"],
)
def test_the_content_decides_and_not_the_name(tmp_path, name, save):
    download = tmp_path / "my téléchargement (1).TXT"
    download.write_bytes(save(hamlet().save(tmp_path / name).read_bytes()))
    assert sizes(read(tmp_path, download)) == HAMLET_SIZES


def test_a_zipped_extract(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(hamlet().save(tmp_path / "a.osm.pbf"), "export/a.osm.pbf")
        archive.writestr("README.txt", "Exported for you.")
    assert sizes(read(tmp_path, tmp_path / "export.zip")) == HAMLET_SIZES


def test_overpass_out_geom(tmp_path):
    data = hamlet()
    points = {node["id"]: {"lat": node["lat"], "lon": node["lon"]} for node in data.nodes}
    for way in data.ways:
        way["geometry"] = [points[node] for node in way["nodes"]]
    for member in data.relations[0]["members"]:
        member["geometry"] = data.ways[member["ref"] - 1]["geometry"]
    data.nodes, data.ways = [], [way for way in data.ways if way["tags"]]
    assert sizes(read(tmp_path, data.save(tmp_path / "a.json"))) == HAMLET_SIZES


def test_xml_with_locations_on_its_ways(tmp_path):
    corners = shapely.get_coordinates(lonlat(shapely.LineString(ring(0, 0, 10, 12))))
    nodes = "".join(f'<nd ref="{n % 4 + 1}" lon="{x}" lat="{y}"/>' for n, (x, y) in enumerate(corners))
    path = tmp_path / "a.osm"
    path.write_bytes(
        f'<osm version="0.6"><way id="1">{nodes}<tag k="building" v="yes"/></way></osm>'.encode()
    )
    assert sizes(read(tmp_path, path)) == ([120], [])


@pytest.mark.parametrize(
    ("on_relation", "on_outer"), [(True, False), (False, True), (True, True)], ids=["new", "old", "both"]
)
def test_a_courtyard_is_background_wherever_the_tags_are(tmp_path, on_relation, on_outer):
    data, tags = OsmData(), {"building": "yes"}
    outer, inner = data.way(ring(0, 0, 40, 40), tags if on_outer else {}), data.way(ring(10, 10, 30, 30))
    data.relation(tags if on_relation else {}, outer=[outer], inner=[inner])
    assert sizes(read(tmp_path, data.save(tmp_path / "a.osm"))) == ([1200], [])


def test_a_relation_with_two_parts_and_an_island(tmp_path):
    data = OsmData()
    outers = [data.way(ring(*box)) for box in [(0, 0, 40, 40), (15, 15, 20, 20), (50, 0, 60, 10)]]
    data.relation({"building": "yes"}, outer=outers, inner=[data.way(ring(10, 10, 30, 30))])
    assert sizes(read(tmp_path, data.save(tmp_path / "a.osm"))) == ([25, 100, 1200], [])


def test_broken_shapes_are_repaired_or_skipped_and_counted(tmp_path):
    data, tags = OsmData(), {"building": "yes"}
    data.relation(tags, outer=[data.way(ring(100, 0, 140, 40))], inner=[999])
    data.relation(tags, outer=[data.way([(200, 0), (240, 0), (240, 40)])])
    data.way([(0, 0), (10, 10), (10, 0), (0, 10), (0, 0)], tags)
    data.way([(20, 0), (30, 0), (30, 10)], tags)
    data.way(ring(40, 0, 50, 10), tags)
    data.ways[-1]["nodes"][1] = 999
    data.way([(x, 60) for x in (0, 10, 20, 30, 50)], {"highway": "residential"})
    data.ways[-1]["nodes"][2] = 999
    labels = read(tmp_path, data.save(tmp_path / "a.osm"))
    assert sizes(labels) == ([25, 25], [10, 20])
    assert labels.skipped == {
        "invalid outlines, repaired": 1,
        "outlines that are not closed": 1,
        "relations with a missing member": 2,
        "ways with missing nodes": 1,
    }


@pytest.mark.parametrize(
    ("tags", "drawn"),
    [
        ({"building": "no"}, False),
        ({"building": "NO"}, False),
        ({"building": "yes", "location": "underground"}, False),
        ({"building:part": "yes"}, False),
        ({"building": "garage", "area": "yes"}, True),
        ({"highway": "primary", "tunnel": "yes"}, False),
        ({"highway": "primary", "tunnel": "building_passage"}, False),
        ({"highway": "primary", "tunnel": "no"}, True),
        ({"highway": "proposed", "proposed": "primary"}, False),
        ({"highway": "service", "area": "yes"}, False),
        ({"highway": "footway"}, False),
        ({"highway": "Residential", "junction": "roundabout"}, True),
    ],
    ids=str,
)
def test_what_is_drawn(tmp_path, tags, drawn):
    data = OsmData()
    data.way(ring(0, 0, 10, 10), tags)
    assert read(tmp_path, data.save(tmp_path / "a.osm")).features.count() == drawn


def test_rules_are_overridden_entry_by_entry(tmp_path):
    data = hamlet()
    data.way(ring(200, 0, 205, 5), {"man_made": "storage_tank"})
    data.way([(0, 200), (30, 200)], {"highway": "footway"})
    features = read(
        tmp_path,
        data.save(tmp_path / "a.osm"),
        buildings={"man_made = Storage_Tank": True, "building=house": False},
        road_widths_m={"footway": 2, "alley": 0},
        optional_roads={"footway": True},
    ).features
    assert [building.properties["osm_id"] for building in features.read("building")] == [
        "way/7",
        "relation/1",
    ]
    roads = [(road.number("width_m"), road.properties["optional"]) for road in features.read("road")]
    assert roads == [(7, False), (2, True)]


def test_only_what_is_near_scattered_chips_is_kept_and_it_is_kept_whole(tmp_path):
    data = OsmData()
    for south in (0, 400_000, 800_000):
        data.way(ring(10, south, 20, south + 10), {"building": "yes"})
    data.way([(-5000, 50), (5000, 50)], {"highway": "primary"})
    data.way(ring(-200, 799_800, 300, 800_300), {"building": "warehouse"})
    chips = shapely.union(GROUND, lonlat(shapely.box(0, 800_000, 50, 800_050)))
    buildings, roads = sizes(read(tmp_path, data.save(tmp_path / "a.osm.pbf"), near=chips))
    assert buildings == [100, 100, pytest.approx(250_000, abs=10)]
    assert roads == [10_000]


def test_unrelated_files_may_use_the_same_ids(tmp_path):
    other = OsmData()
    other.way(ring(200, 200, 205, 205), {"building": "yes"})
    labels = read(
        tmp_path, hamlet().save(tmp_path / "a.osm"), other.save(tmp_path / "b.osm"), tmp_path / "a.osm"
    )
    assert sizes(labels)[0] == [25, 120, 1200]
    assert labels.skipped == {"duplicates": 4}


@pytest.mark.parametrize("name", [*FORMATS, "a.osm.gz", "a.osm.bz2"])
def test_a_file_cut_short_is_named(tmp_path, name):
    path = hamlet().save(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(InputError, match=name):
        read(tmp_path, path)
    assert not (tmp_path / "labels.sqlite").exists()


def test_a_saved_timeout_is_not_labels(tmp_path):
    remark = "runtime error: Query timed out"
    as_json, as_xml = hamlet().save(tmp_path / "a.json"), hamlet().save(tmp_path / "a.osm")
    as_json.write_bytes(json.dumps(json.loads(as_json.read_bytes()) | {"remark": remark}).encode())
    as_xml.write_bytes(as_xml.read_bytes().replace(b"</osm>", f"<remark> {remark} </remark></osm>".encode()))
    for path in (as_json, as_xml):
        with pytest.raises(InputError, match="timed out"):
            read(tmp_path, path)
