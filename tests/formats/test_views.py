"""A map as GeoDataFrames, as a graph in real OSMnx, and as a picture."""

import io
import sys

import networkx
import numpy as np
import osmnx
import pytest
import shapely
from PIL import Image, ImageColor

import mapgen
from mapgen.writers.palette import COLOURS
from tests.support.maps import GROUND, flat_image, house, lonlat, road, way, write_map
from tests.support.rasters import NORTH, WEST


def test_layers_come_as_geodataframes_with_later_decisions(own_map):
    finished = mapgen.open_map(own_map)
    assert (len(finished.to_geodataframe()), finished.to_geodataframe("roads").crs) == (4, "EPSG:4326")
    mapgen.review(own_map, reject="b60_30")
    buildings = finished.to_geodataframe("buildings", crs="EPSG:26911").set_index("id")
    assert sorted(buildings.index) == ["b200_20", "b30_30", "b90_30"]
    assert buildings.geometry["b30_30"].bounds == pytest.approx(
        (WEST + 30, NORTH - 40, WEST + 42, NORTH - 30), abs=0.01
    )
    with pytest.raises(mapgen.InputError, match="buildings or roads"):
        finished.to_geodataframe("coverage")
    with pytest.raises(mapgen.InputError, match=r"run\.json"):
        mapgen.open_map(own_map.parent)


@pytest.mark.parametrize("oneway", ["yes", "-1"])
def test_osmnx_routes_measures_and_saves_the_graph(tmp_path, oneway):
    west, east, south, spur = (20, 50), (220, 50), (220, 200), (220, 280)
    found = [road(west, east), road(east, south), road(west, (20, 200), south), road(south, spur)]
    eastward = way("way/1", *((west, east) if oneway == "yes" else (east, west)), oneway=oneway, name="=Elm")
    write_map(tmp_path / "map", [flat_image(tmp_path / "a.tif")], found, reference=[eastward])
    graph = mapgen.open_map(tmp_path / "map").to_networkx()

    start, end = (
        osmnx.nearest_nodes(osmnx.project_graph(graph), WEST + x, NORTH - y) for x, y in (west, east)
    )
    there, back = (
        osmnx.routing.route_to_gdf(graph, osmnx.shortest_path(graph, *ends))
        for ends in ((start, end), (end, start))
    )
    assert (there["length"].sum(), back["length"].sum()) == pytest.approx((200, 500), abs=0.5)
    assert list(there["name"]) == ["=Elm"]
    assert (
        shapely.line_merge(back.union_all(), directed=True).coords[0] == lonlat(shapely.Point(east)).coords[0]
    )
    statistics = osmnx.basic_stats(graph)
    assert (statistics["street_length_total"], statistics["street_segment_count"]) == (pytest.approx(780), 4)
    assert statistics["streets_per_node_counts"] == {0: 0, 1: 1, 2: 2, 3: 1}
    osmnx.add_edge_travel_times(osmnx.add_edge_speeds(graph, fallback=36))
    assert networkx.shortest_path_length(graph, start, end, "travel_time") == pytest.approx(20, abs=0.1)
    osmnx.save_graphml(graph, tmp_path / "roads.graphml")
    assert set(osmnx.load_graphml(tmp_path / "roads.graphml").edges) == set(graph.edges)


def colours(view):
    return np.array(Image.open(io.BytesIO(view._repr_png_())))


def shows(pixels, colour):
    return (pixels == (ImageColor.getrgb(COLOURS[colour]) if colour in COLOURS else colour)).all(axis=2).any()


def test_the_picture_has_the_map_over_its_imagery(compared_map):
    pixels = colours(mapgen.open_map(compared_map))
    assert all(shows(pixels, colour) for colour in (GROUND, "building", "road", "new"))
    row = round(100 / 300 * len(pixels))
    assert shows(pixels[row - 5 : row + 5], "road")


def test_the_picture_of_a_wide_map_shows_where_its_features_are(tmp_path):
    images = [flat_image(tmp_path / f"{east}.tif", 100, west=WEST + east) for east in (0, 60_000)]
    write_map(tmp_path / "map", images, [house(5, 5), house(60_005, 5), house(60_030, 30)])
    pixels = colours(mapgen.open_map(tmp_path / "map"))
    assert max(pixels.shape) < 800
    assert shows(pixels[:, -100:], GROUND)
    assert shows(pixels[:, -100:], "building")
    for image in images:
        image.unlink()
    assert not shows(colours(mapgen.open_map(tmp_path / "map")), GROUND)


def test_an_empty_map_has_empty_views(tmp_path):
    write_map(tmp_path / "map", [flat_image(tmp_path / "a.tif", 100)], [])
    finished = mapgen.open_map(tmp_path / "map")
    assert (finished.to_geodataframe("roads").length_m.size, len(finished.to_networkx())) == (0, 0)
    assert shows(colours(finished), GROUND)


def test_a_missing_library_is_named(compared_map, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(mapgen.MapgenError, match="pip install networkx"):
        mapgen.open_map(compared_map).to_networkx()
