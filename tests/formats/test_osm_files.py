"""The files for OSM's editors, read back with libosmium and GDAL."""

import base64
import json
from xml.etree import ElementTree

import geopandas
import osmium
import pytest
import shapely

import mapgen
from mapgen.errors import InputError
from mapgen.formats.layer import ExportLayer
from mapgen.formats.osm_files import write_josm
from mapgen.formats.projection import Projection
from mapgen.geo import Feature
from mapgen.pipeline.export import export_map
from mapgen.reviewing.reviewed_map import ReviewedMap
from tests.support.maps import house, lonlat, metres, road
from tests.support.reviews import delivered


def read_osm(path):
    """The tags and shape in metres of each building, then the node ids and shape of each road."""
    places, ways, buildings = {}, {}, []
    for item in osmium.FileProcessor(path):
        assert item.id < 0
        tags = dict(item.tags)
        if item.is_node():
            assert not tags
            places[item.id] = item.lon, item.lat
        elif item.is_way():
            nodes = [node.ref for node in item.nodes]
            assert len(nodes) <= 2000
            ways[item.id] = tags, nodes, metres(shapely.LineString([places[node] for node in nodes]))
            if "building" in tags:
                assert nodes[0] == nodes[-1]
                buildings.append((tags, shapely.Polygon(ways[item.id][2])))
        else:
            assert next(iter(item.members)).role == "outer"
            lines = [ways[member.ref][2] for member in item.members]
            buildings.append((tags, shapely.build_area(shapely.MultiLineString(lines))))
    assert all(tags in ({}, {"building": "yes"}, {"highway": "road"}) for tags, _, _ in ways.values())
    return buildings, [(nodes, line) for tags, nodes, line in ways.values() if "highway" in tags]


def test_the_josm_file_has_the_accepted_additions_with_clean_tags(own_map, tmp_path):
    roads = delivered(own_map, "roads")
    mapgen.review(own_map, accept=["b30_30", "b90_30", "b200_20", *roads])
    result = export_map(own_map, to=tmp_path / "additions.osm")
    assert (result.buildings, result.roads) == (2, 3)

    buildings, ways = read_osm(result.files[0])
    assert [tags for tags, _ in buildings] == [
        {"building": "yes"},
        {"type": "multipolygon", "building": "yes"},
    ]
    for (_, shape), key in zip(buildings, ("b90_30", "b200_20"), strict=True):
        assert shape.hausdorff_distance(delivered(own_map)[key]["shape"]) < 0.01
    new = shapely.union_all([row["shape"] for row in roads.values() if row["osm_status"] == "new"])
    assert shapely.union_all([line for _, line in ways]).hausdorff_distance(new) < 0.01
    assert len(set.intersection(*(set(nodes) for nodes, _ in ways))) == 1  # their junction
    assert ElementTree.parse(result.files[0]).getroot().get("upload") == "false"
    lines = geopandas.read_file(result.files[0], layer="lines", USE_CUSTOM_INDEXING="NO")  # for negative ids
    assert list(lines.highway) == ["road"] * 3
    assert export_map(own_map, to=result.files[0]) == result


def test_long_ways_are_split_and_a_bridge_shares_no_node(tmp_path):
    ring = shapely.Point(150, 150).buffer(100, quad_segs=600)
    over, under = road((10, 10), (50, 10)), road((50, 10), (50, 90))
    over.properties["to_node"] = "upper"
    layers = [
        ExportLayer("building", {}, lambda: iter([Feature("building", lonlat(ring))])),
        ExportLayer("road", {}, lambda: iter([over, under])),
    ]
    write_josm(tmp_path / "big.osm", layers, Projection.of(None))
    ((_, shape),), ((first, _), (second, _)) = read_osm(tmp_path / "big.osm")
    assert shape.area == pytest.approx(ring.area, rel=1e-4)
    assert not set(first) & set(second)


def test_the_challenge_has_a_task_for_each_addition_that_is_not_reviewed(own_map, tmp_path):
    roads = [key for key, row in delivered(own_map, "roads").items() if row["osm_status"] == "new"]
    ReviewedMap(own_map).accept(["b90_30"])
    ReviewedMap(own_map).reject(roads[:1])
    (path,) = export_map(own_map, to=tmp_path / "town.maproulette.geojson").files
    *lines, end = path.read_text(encoding="utf-8").split("\n")
    assert (end, {line[0] for line in lines}) == ("", {"\x1e"})

    tasks = [json.loads(line[1:]) for line in lines]
    assert [task["features"][0]["properties"]["id"] for task in tasks] == ["b200_20", *roads[1:]]
    for task in tasks:
        work = task["cooperativeWork"]
        assert (task["type"], work["meta"]) == ("FeatureCollection", {"version": 2, "type": 2})
        (tmp_path / "task.osc").write_bytes(base64.b64decode(work["file"].pop("content")))
        assert work["file"] == {"type": "xml", "format": "osc", "encoding": "base64"}
        buildings, ways = read_osm(tmp_path / "task.osc")
        ((_, proposed),) = buildings + ways
        assert proposed.equals(metres(shapely.geometry.shape(task["features"][0]["geometry"])))
    assert export_map(own_map, to=path).buildings == 1
    with pytest.raises(InputError, match=r"export a \.osm file"):
        export_map(own_map, to=path, only="accepted")


def test_additions_to_another_layer_than_osm_come_with_a_warning(own_map, tmp_path, caplog):
    geopandas.GeoSeries([house(30, 30).geometry], crs=4326).to_file(tmp_path / "county.gpkg")
    mapgen.compare(own_map, reference=tmp_path / "county.gpkg")
    export_map(own_map, to=tmp_path / "town.maproulette.geojson")
    assert [message[:53] for message in caplog.messages] == [
        "None of the buildings has an OSM id from county.gpkg."
    ]
