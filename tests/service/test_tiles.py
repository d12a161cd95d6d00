import io
import json
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from functools import cache

import mapbox_vector_tile
import numpy as np
import pytest
import shapely
from PIL import Image, ImageColor

from mapgen.geo import LONLAT, reproject
from mapgen.service.xyz import Tile
from mapgen.writers.palette import COLOURS
from tests.support import scenes
from tests.support.models import GRASS, ROOF
from tests.support.rasters import write_raster
from tests.support.service import HOUSES, address, running, service_for, tiles_over, to_lonlat

WEST_HOUSE, EAST_HOUSE = HOUSES[0], HOUSES[-1]


def by_id(features):
    return {feature["properties"]["id"]: feature for feature in features}


def shape(feature):
    return shapely.geometry.shape(feature["geometry"])


def all_tiles(client, zoom, **query):
    bounds = client.get("/v1/tilejson.json").json()["bounds"]
    for tile in tiles_over(bounds, zoom):
        for feature in client.get(address(tile, "geojson"), params=query).json()["features"]:
            yield tile, feature


@cache
def mapped_whole(client, image):
    reply = client.post("/v1/predict", files={"image": (image.name, image.read_bytes())})
    return by_id(reply.json()["features"])


def tile_of(scene_point, zoom):
    point = to_lonlat(scene_point)
    return Tile.at(point.x, point.y, zoom)


def pixel_at(client, scene_point, zoom, route):
    tile = tile_of(scene_point, zoom)
    picture = Image.open(io.BytesIO(client.get(address(tile, "png", route)).content))
    assert (picture.size, picture.mode) == ((256, 256), "RGBA")
    pixel = tile.to_pixels(to_lonlat(scene_point))
    return picture.getpixel((int(pixel.x), int(pixel.y)))


def test_tiles_lie_where_web_mercator_has_them():
    tile, half_m = Tile.at(-118.1, 33.9, 12), 20_037_508.342789244
    side_m = 2 * half_m / 2**12
    expected = (704 * side_m - half_m, half_m - 1638 * side_m, 705 * side_m - half_m, half_m - 1637 * side_m)
    assert tile == Tile(12, 704, 1637)
    assert reproject(shapely.box(*tile.bounds()), LONLAT, "EPSG:3857").bounds == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("zoom", [15, 18])
def test_live_tiles_hold_the_features_of_the_whole_map(live, town, zoom):
    assert by_id(f for _, f in all_tiles(live, zoom, clip=False)) == mapped_whole(live, town.image)


def test_clipped_tiles_add_up_without_seams(live, town):
    pieces = defaultdict(list)
    for tile, feature in all_tiles(live, 18):
        assert shapely.box(*tile.bounds()).buffer(1e-7).contains(shape(feature))
        assert shape(feature).is_valid
        pieces[feature["properties"]["id"]].append(shape(feature))
    whole = mapped_whole(live, town.image)
    assert pieces.keys() == whole.keys()
    assert {parts[0].geom_type for parts in pieces.values() if len(parts) > 1} == {"Polygon", "LineString"}
    for name, parts in pieces.items():
        joined = shapely.union_all(parts)
        joined = shapely.line_merge(joined) if "Line" in joined.geom_type else joined
        assert joined.geom_type == whole[name]["geometry"]["type"]
        assert shapely.hausdorff_distance(joined, shape(whole[name])) < 2e-7


def test_a_long_road_is_the_same_in_every_tile(town, tmp_path):
    along = np.arange(-10, 1220, 10)
    road = shapely.LineString(np.column_stack([along, 38 + 20 * np.sin(along / 150)]))
    image = scenes.write_scene(tmp_path / "strip.tif", (128, 2000), roads=[road])
    with running(service_for(model=town.model, imagery=[image])) as client:
        seen = [feature for _, feature in all_tiles(client, 16, clip=False)]
        (whole,) = mapped_whole(client, image).values()
    assert len(seen) >= 3
    assert all(feature == whole for feature in seen)


def test_live_tiles_cross_a_zone_edge(town, tmp_path):
    corner = reproject(shapely.Point(-120.001, 36), LONLAT, "EPSG:26911")
    pixels = scenes.paint(
        (200, 320), [shapely.box(70, 20, 110, 40)], [shapely.LineString([(-9, 70), (200, 70)])]
    )
    image = write_raster(tmp_path / "edge.tif", pixels, west=corner.x, north=corner.y)
    with running(service_for(model=town.model, imagery=[image])) as client:
        whole = mapped_whole(client, image)
        assert by_id(feature for _, feature in all_tiles(client, 17, clip=False)) == whole
    assert [shape(f).bounds[0] < -120 < shape(f).bounds[2] for f in whole.values()] == [True, True]


@pytest.mark.parametrize("zoom", [0, 9, 18])
def test_a_finished_map_is_served_as_it_was_written(finished, town, zoom):
    written = [json.loads((town.out / f"{name}.geojson").read_bytes()) for name in ("buildings", "roads")]
    assert by_id(feature for _, feature in all_tiles(finished, zoom, clip=False)) == by_id(
        feature for layer in written for feature in layer["features"]
    )


def test_a_finished_map_needs_no_imagery_and_may_be_replaced(town, tmp_path):
    shutil.copytree(town.out, tmp_path / "out")
    record = tmp_path / "out" / "run.json"
    record.write_text(record.read_text("utf-8").replace(town.image.name, "gone.tif"), "utf-8")
    with closing(sqlite3.connect(tmp_path / "out" / "map.gpkg")) as database:
        database.executescript("DELETE FROM roads; DELETE FROM buildings WHERE rowid > 1")
    tile = tile_of(WEST_HOUSE.centroid, 11)
    with running(service_for(tmp_path / "out", model=town.model)) as client:
        assert len(client.get(address(tile, "geojson")).json()["features"]) == 1
        assert client.get(address(tile, "png", "imagery")).status_code == 404
        assert client.get("/v1/tilejson.json").json()["mapgen"]["imagery"] is None

        shutil.copyfile(town.out / "map.gpkg", tmp_path / "out" / "map.gpkg")
        assert len(client.get(address(tile, "geojson")).json()["features"]) > 1


@pytest.mark.parametrize("kind", ["live", "finished"])
def test_a_crowded_tile_says_that_it_is_thinned(request, kind):
    client, route = request.getfixturevalue(kind), address(tile_of(WEST_HOUSE.centroid, 15), "geojson")
    thinned = client.get(route, params={"limit": 3, "clip": False}).json()
    assert thinned["thinned"]
    assert 0 < len(thinned["features"]) <= 6
    assert "thinned" not in client.get(route).json()


def test_vector_tiles_match_geojson(finished):
    tile = tile_of(WEST_HOUSE.centroid, 17)
    reply = finished.get(address(tile, "mvt"))
    layers = mapbox_vector_tile.decode(reply.content, default_options={"y_coord_down": True})
    decoded = by_id(feature for layer in layers.values() for feature in layer["features"])
    assert (reply.headers["Content-Type"], list(layers)) == (
        "application/vnd.mapbox-vector-tile",
        ["buildings", "roads"],
    )
    expected = by_id(finished.get(address(tile, "geojson")).json()["features"])
    assert expected
    for name, feature in expected.items():
        assert decoded[name]["properties"] == {
            k: v for k, v in feature["properties"].items() if v is not None
        }
        inside = shapely.clip_by_rect(shape(decoded[name]), 0, 0, 4096, 4096)
        assert shapely.hausdorff_distance(inside, tile.to_pixels(shape(feature), size=4096)) < 2
    assert all(shape(building).exterior.is_ccw for building in layers["buildings"]["features"])


def test_the_overlay_is_transparent_and_colours_what_is_new(finished):
    for point, style in ((WEST_HOUSE.centroid, "building"), (EAST_HOUSE.centroid, "new")):
        *rgb, alpha = pixel_at(finished, point, 18, "tiles")
        assert rgb == pytest.approx(ImageColor.getrgb(COLOURS[style]), abs=3)
        assert 0 < alpha < 255
    assert pixel_at(finished, shapely.Point(30, 60), 18, "tiles") == (
        *ImageColor.getrgb(COLOURS["road"]),
        255,
    )
    assert pixel_at(finished, shapely.Point(10, 10), 18, "tiles")[3] == 0


@pytest.mark.parametrize(("zoom", "step_m"), [(16, 4), (19, 1), (22, 1)])
def test_imagery_lies_where_it_belongs(finished, zoom, step_m):
    west, north, _, _ = WEST_HOUSE.bounds
    for (x, y), colour in (((step_m, step_m), ROOF), ((-step_m, 5), GRASS), ((5, -step_m), GRASS)):
        found = pixel_at(finished, shapely.Point(west + x, north + y), zoom, "imagery")
        assert found == pytest.approx((*colour, 255), abs=25)
    assert pixel_at(finished, shapely.Point(-8, 50), zoom, "imagery")[3] == 0


def test_tiles_elsewhere_are_empty(live):
    for tile in (Tile(15, 0, 0), Tile(22, 2**22 - 1, 2**22 - 1)):
        assert live.get(address(tile, "geojson")).json()["features"] == []
        assert not any(
            v["features"] for v in mapbox_vector_tile.decode(live.get(address(tile, "mvt")).content).values()
        )
        for route in ("tiles", "imagery"):
            assert Image.open(io.BytesIO(live.get(address(tile, "png", route)).content)).getbbox() is None


@pytest.mark.parametrize(
    ("route", "status", "cause"),
    [
        ("tiles/14/0/0.mvt", 422, "greater than or equal to 15"),
        ("tiles/23/0/0.png", 422, "less than or equal to 22"),
        ("imagery/3/0/0.png", 422, "greater than or equal to 11"),
        ("tiles/15/-1/0.geojson", 422, "x:"),
        ("tiles/15/0/32768.geojson", 404, "below 32768"),
        ("tiles/15/0/0.gif", 404, "Not Found"),
    ],
)
def test_bad_addresses_get_the_cause(live, route, status, cause):
    reply = live.get(f"/v1/{route}")
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_broken_imagery_is_an_error_that_only_the_log_names(town, tmp_path, caplog):
    image = shutil.copyfile(town.image, tmp_path / "private.tif")
    service = service_for(model=town.model, imagery=[image])
    service.content.latest.imagery.close()
    image.write_bytes(b"")
    tile = tile_of(WEST_HOUSE.centroid, 17)
    with running(service) as client:
        for route in ("tiles", "imagery"):
            reply = client.get(address(tile, "png", route))
            assert reply.status_code == 502
            assert "private" not in reply.json()["detail"]
        shutil.copyfile(town.image, image)
        assert client.get(address(tile, "geojson")).json()["features"]
    assert "private.tif" in caplog.text


def test_unconfirmed_features_come_only_when_asked_for(finished):
    def statuses(**query):
        return [f["properties"]["osm_status"] for _, f in all_tiles(finished, 12, clip=False, **query)]

    assert (statuses().count("unconfirmed"), statuses(unconfirmed=True).count("unconfirmed")) == (0, 1)


def test_coverage_outlines_the_imagery(live, finished):
    for client in (live, finished):
        (area,) = client.get("/v1/coverage.geojson").json()["features"]
        assert area["properties"]["name"] == "town_20200607"
        assert area["properties"]["area_km2"] == pytest.approx(0.384**2, rel=0.03)
        assert shape(area).contains(to_lonlat(WEST_HOUSE))


def test_tilejson_declares_what_is_served(live, finished):
    made, stored = (client.get("/v1/tilejson.json").json() for client in (live, finished))
    assert (made["minzoom"], stored["minzoom"]) == (15, 0)
    assert (made["mapgen"]["compared"], stored["mapgen"]["compared"]) == (False, True)
    assert [layer["id"] for layer in made["vector_layers"]] == ["buildings", "roads"]
    for client, about in ((live, made), (finished, stored)):
        tile = Tile.at(*about["center"])
        layers = mapbox_vector_tile.decode(client.get(about["tiles"][0].format(**vars(tile))).content)
        assert layers["buildings"]["features"]
    assert live.get("/v1/model").json()["resolution_m"] == 0.6
