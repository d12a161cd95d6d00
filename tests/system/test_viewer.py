"""The viewer and the API's page in real Chromium."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import shapely
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from mapgen.pipeline.api import predict
from mapgen.service.xyz import Tile
from mapgen.writers.geojson import OSM_CREDIT
from tests.support import scenes
from tests.support.browser import Proxy
from tests.support.service import (
    HOUSES,
    MAPPED_TO_M,
    STREET_NAME,
    map_town,
    running,
    service_for,
    tiles_over,
    to_lonlat,
    url_of,
    wait_until,
)
from tests.support.viewer import open_page, place

NEW_HOUSES = [house for house in HOUSES if house.centroid.x > MAPPED_TO_M]
FAR_HOUSE = shapely.box(30_020, 20, 30_035, 35)
LOAD_TILES = """
    const [tilejson, tiles, done] = arguments;
    const load = (template, [z, x, y]) => fetch(template.replace("{z}/{x}/{y}", `${z}/${x}/${y}`));
    fetch(tilejson, { headers: { Authorization: "Bearer full" } })
        .then((reply) => reply.json())
        .then(({ tiles: [vector], mapgen }) => [vector, mapgen.overlay, mapgen.imagery])
        .then((templates) => Promise.all(templates.flatMap((t) => tiles.map((tile) => load(t, tile)))))
        .then((replies) => done(replies.map((reply) => reply.status)), (error) => done(String(error)));
"""


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return map_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with open_page(tmp_path_factory.mktemp("browser")) as page:
        yield page


@pytest.fixture(scope="module")
def finished(town):
    with running(service_for(town.out, model=town.model)) as client:
        yield url_of(client)


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    """Two small images, 30 km apart."""
    folder = tmp_path_factory.mktemp("scattered")
    scenes.write_scene(folder / "near.tif", (120, 120), HOUSES[:1])
    scenes.write_scene(folder / "east" / "far.tif", (100, 100), [FAR_HOUSE], left_m=30_000)
    return folder


def ids(collection):
    return sorted(feature["properties"]["id"] for feature in collection["features"])


def test_layers_switch_and_confidence_filters(page, finished):
    page.open(finished)
    page.settle()
    assert page.shown() == {"imagery", "building", "road", "new"}
    page["confidence"].send_keys(Keys.END)  # the model is sure of every road, and of no building
    assert (page["confidence-value"].text, page.shown()) == ("1.00", {"imagery", "road"})
    page["confidence"].send_keys(Keys.HOME)
    for name in ("imagery", "building", "road"):
        page[f"show-{name}"].click()
    assert (page.shown(), page["count-new"].text) == ({"new"}, str(len(NEW_HOUSES)))
    page["show-new"].click()
    page["show-unconfirmed"].click()
    page.settle()
    assert (page.shown(), page["count-unconfirmed"].text) == ({"unconfirmed"}, "1")
    assert page.errors() == []


def test_the_view_downloads_as_whole_features_with_their_credit(page, town, tmp_path):
    out = shutil.copytree(town.out, tmp_path / "out")
    with closing(sqlite3.connect(out / "map.gpkg")) as database, database:  # as a comparison with OSM does
        database.execute("UPDATE gpkg_contents SET description = ?", [OSM_CREDIT])
    with running(service_for(out, model=town.model)) as client:
        page.open(url_of(client))
        page.settle()
        page["show-road"].click()
        saved = page.download("download-view", "view.geojson")
    assert ids(saved) == ids(json.loads((town.out / "buildings.geojson").read_bytes()))
    assert saved["attribution"] == OSM_CREDIT


def test_a_view_holds_no_road_whose_box_alone_reaches_it(page, town, tmp_path):
    road = shapely.LineString([(-10, -10), (250, 250)])
    with running(service_for(model=town.model)) as client:
        page.open(url_of(client))
        page.wait_for("notice", "Drop a GeoTIFF")
        page.drop(
            scenes.write_scene(tmp_path / "road.tif", (400, 400), [shapely.box(131, 99, 143, 109)], [road])
        )
        page.wait_for("uploads", "1 building")
        middle = to_lonlat(shapely.Point(137, 104))
        page.ask_map(f"void map.setView([{middle.y}, {middle.x}], 22, {{ animate: false }})")
        page.wait_for("view-count", "1 feature ")
        assert not shapely.box(*page.view()).intersects(to_lonlat(road))
        (saved,) = page.download("download-view", "view.geojson")["features"]
    assert saved["properties"]["class"] == "building"


def test_tiles_that_failed_are_tried_again_and_hold_back_the_download(page, finished):
    page.open(finished, place(HOUSES[0].centroid, 20))
    page.settle()
    with page.offline():
        page.browser.execute_script("location.hash = arguments[0]", place(HOUSES[-1].centroid, 20))
        page.wait_for("error", "cannot be reached")
        assert not page["download-view"].is_enabled()
    wait_until(lambda: not page["error"].is_displayed(), "the tiles are back")
    page.settle()
    assert page.shown() >= {"imagery", "new"}
    assert page["download-view"].is_enabled()


def test_a_click_describes_a_feature_and_names_stay_text(page, finished):
    page.open(finished, place(shapely.Point(190, 190), 17))
    page.settle()
    assert page.popup_at(HOUSES[-1].centroid).items() >= {"class": "building", "osm_status": "new"}.items()
    page.open(finished, place(shapely.Point(100, 135)))
    page.settle()
    assert page.popup_at(shapely.Point(100, 135))["name"] == STREET_NAME
    assert page.browser.execute_script("return window.broken") is None


def test_an_address_holds_the_view_and_its_filters(page, finished):
    page.open(finished, "#18/1.2.3/.")
    page.wait_for("error", "cannot be read")
    page["dismiss"].click()
    page.settle()
    address = place(HOUSES[-1].centroid, 19) + "?layers=new&confidence=0.2"
    page.browser.get(f"{finished}/{address}")
    wait_until(lambda: page["confidence-value"].text == "0.20", "the page follows the address")
    page.settle()
    assert (page.shown(), page.ask_map("map.getZoom()")) == ({"new"}, 19)
    assert shapely.box(*page.view()).contains(to_lonlat(HOUSES[-1]))
    page["show-road"].click()
    assert page.browser.current_url.endswith("?layers=road,new&confidence=0.2")
    assert page.errors() == []


def test_scattered_imagery_has_a_way_to_each_part(page, town, scattered):
    with running(service_for(model=town.model, imagery=[scattered])) as client:
        page.open(url_of(client), place(shapely.Point(15_000, 0), 14))
        page.wait_for("notice", "Nothing is mapped here")
        assert page.ask_map("map.getZoom()") == 14
        Select(page["area"]).select_by_index(2)
        page.settle()
        assert shapely.box(*page.view()).contains(to_lonlat(FAR_HOUSE))
        assert page.shown() == {"imagery", "building"}
        page["show-all"].click()
        page.pointer_at(shapely.Point(36, 36)).click().perform()
        wait_until(lambda: page.ask_map("map.getZoom()") > 16, "the dot leads to its area")
        assert shapely.box(*page.view()).contains(to_lonlat(HOUSES[0]))


def test_an_open_page_follows_a_replaced_map(page, town, tmp_path):
    out = shutil.copytree(town.out, tmp_path / "out")
    with running(service_for(out, model=town.model)) as client:
        page.open(url_of(client))
        page.settle()
        assert page["new-row"].is_displayed()
        predict(town.image, model=town.model, out=out)
        page.browser.execute_script("window.dispatchEvent(new Event('focus'))")
        wait_until(lambda: not page["new-row"].is_displayed(), "the legend changes")
        page.settle()
        assert page.shown() == {"imagery", "building", "road"}


def test_dropped_files_and_folders_are_all_mapped_or_say_why_not(page, town, scattered, tmp_path):
    (tmp_path / "notes.tif").write_bytes(b"not a raster")
    (tmp_path / "huge.tif").write_bytes(bytes(3_000_000))
    (tmp_path / "empty").mkdir()
    with running(service_for(model=town.model, max_upload_mb=2)) as client:
        page.open(url_of(client))
        page.wait_for("notice", "Drop a GeoTIFF")
        page.drop(tmp_path / "notes.tif", tmp_path / "huge.tif", scattered / "near.tif", tmp_path / "empty")
        page.wait_for("error", "3 files failed")
        for text in (
            "notes.tif is not a GeoTIFF",
            "huge.tif is over 2 MB",
            "empty holds no .tif",
            "1 building",
        ):
            assert text in page["uploads"].text
        expected = client.post(
            "/v1/predict", files={"image": ("near.tif", (scattered / "near.tif").read_bytes())}
        )
        assert page.download("download-upload", "near.geojson") == expected.json()

        page.drop(scattered)
        wait_until(lambda: page["uploads"].text.count("1 building") == 3, "the folder is mapped")
        page.browser.find_element("xpath", "//button[contains(., 'east/far.tif')]").click()
        page.settle()
        assert page.shown() == {"imagery", "building"}
        assert page.popup_at(FAR_HOUSE.centroid)["image_id"] == "far"


def test_signing_in_on_a_phone(page, town):
    with running(service_for(town.out, model=town.model, token="full")) as client, page.on_a_phone():
        page.open(url_of(client))
        wait_until(page["token"].is_displayed, "the page asks for the token")
        page["token"].send_keys("wrong", Keys.ENTER)
        page.wait_for("error", "That token was not accepted")
        assert page.on_screen("error")
        assert page.on_screen("token")
        page["token"].clear()
        page["token"].send_keys("full", Keys.ENTER)
        page.settle()
        page.browser.refresh()
        page.settle()
        page["sign-out"].click()
        wait_until(page["token"].is_displayed, "the page asks again")


def test_live_tiles_behind_a_prefix_and_from_another_origin(page, town):
    with Proxy() as proxy, Proxy() as elsewhere:
        settings = {"public_url": f"{proxy.origin}/maps", "cors_origins": [elsewhere.origin]}
        service = service_for(
            model=town.model, imagery=[town.image], token="full", tile_token="tile", **settings
        )
        with running(service) as client:
            proxy.target = client.base_url.port
            page.open(f"{proxy.origin}/maps")
            wait_until(page["token"].is_displayed, "the page asks for the token")
            page["token"].send_keys("full", Keys.ENTER)
            page.settle()
            assert page.shown() == {"imagery", "building", "road"}
            assert [reply for reply in proxy.replies if reply[1] >= 400] == [("/maps/v1/tilejson.json", 401)]
            assert all(path.startswith("/maps/") for path, _ in proxy.replies)
            asked = {path.partition("?")[0] for path, _ in proxy.replies}
            for tile in tiles_over(
                service.content.latest.map.info.bounds, int(page.browser.current_url.split("#")[1][:2])
            ):
                place = f"{tile.z}/{tile.x}/{tile.y}"
                assert {f"/maps/v1/tiles/{place}.geojson", f"/maps/v1/imagery/{place}.png"} <= asked

            page.open(elsewhere.origin)
            middle = Tile.at(*service.content.latest.map.info.centre, 19)
            tiles = [[19, middle.x + x, middle.y + y] for x in range(-2, 3) for y in range(-2, 2)]
            statuses = page.browser.execute_async_script(
                LOAD_TILES, f"{proxy.origin}/maps/v1/tilejson.json", tiles
            )
            assert statuses == [200] * 3 * len(tiles)


def test_the_api_page_works_offline(page, finished):
    page.open(finished)
    page.browser.find_element("link text", "API").click()
    wait_until(lambda: page.browser.find_elements("css selector", '[data-path="/v1/predict"]'), "routes show")
    assert page.errors() == []
