"""The viewer and the API's page in real Chromium."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image, ImageColor
from selenium.webdriver import ActionChains, Keys

from mapgen.export.palette import COLOURS
from mapgen.pipeline.api import predict
from mapgen.service.xyz import Tile
from tests.support.browser import Proxy, chromium
from tests.support.models import GRASS
from tests.support.service import (
    HOUSES,
    STREET_NAME,
    map_town,
    running,
    service_for,
    tiles_over,
    to_lonlat,
    url_of,
    wait_until,
)

DROP = """
    const [name, encoded] = arguments;
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0))], name));
    document.getElementById("map").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""
LOAD_TILES = """
    const [tilejson, tiles, done] = arguments;
    const load = (template, [z, x, y]) => fetch(template.replace("{z}/{x}/{y}", `${z}/${x}/${y}`));
    fetch(tilejson, { headers: { Authorization: "Bearer full" } })
        .then((reply) => reply.json())
        .then(({ tiles: [vector], mapgen }) => [vector, mapgen.overlay, mapgen.imagery])
        .then((templates) => Promise.all(templates.flatMap((t) => tiles.map((tile) => load(t, tile)))))
        .then((replies) => done(replies.map((reply) => reply.status)), (error) => done(String(error)));
"""


class Page:
    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def open(self, url, *, at=None, zoom=18):
        self.browser.get("about:blank")
        self.errors()
        place = f"#{zoom}/{to_lonlat(at).y}/{to_lonlat(at).x}" if at else ""
        self.browser.get(f"{url}/{place}")

    def settle(self):
        """Wait until every tile is there, and has faded in."""
        script = """const tiles = [...document.querySelectorAll(".leaflet-tile")];
            const drawn = (tile) => tile.matches(".leaflet-tile-loaded") && tile.style.opacity == 1;
            return tiles.length && tiles.every(drawn)"""
        wait_until(lambda: self.browser.execute_script(script) or self["error"].text, "the tiles load")
        assert not self["error"].text

    def shown(self):
        """Which colours the map shows."""
        pixels = np.asarray(Image.open(io.BytesIO(self["map"].screenshot_as_png)).convert("RGB"))
        colours = {name: ImageColor.getrgb(COLOURS[name]) for name in ("building", "road", "new")} | {
            "imagery": GRASS
        }
        return {name for name, rgb in colours.items() if (pixels == rgb).all(axis=2).sum() > 20}

    def click_middle(self):
        ActionChains(self.browser).move_to_element(self["map"]).click().perform()
        script = """return [...document.querySelectorAll(".leaflet-popup tr")]
            .map((row) => [...row.cells].map((cell) => cell.textContent))"""
        return dict(wait_until(lambda: self.browser.execute_script(script), "the popup opens"))

    def drop(self, name, content):
        self.browser.execute_script(DROP, name, base64.b64encode(content).decode())

    def download(self, button, name):
        self[button].click()
        path = self.downloads / name
        wait_until(lambda: path.exists() and path.stat().st_size, f"{name} is downloaded")
        features = json.loads(path.read_bytes())["features"]
        path.unlink()
        return features

    def errors(self):
        return [entry["message"] for entry in self.browser.get_log("browser")]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return map_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    with chromium(folder) as browser:
        yield Page(browser, folder)


@pytest.fixture(scope="module")
def finished(town):
    with running(service_for(town.out, model=town.model)) as client:
        yield url_of(client)


def test_layers_switch_and_confidence_filters(page, finished):
    page.open(finished)
    page.settle()
    expected = {"imagery", "building", "road", "new"}
    assert page.shown() == expected
    page["confidence"].send_keys(Keys.END)  # the model is sure of every road, and of no building
    assert (page["confidence-value"].text, page.shown()) == ("1.00", {"imagery", "road"})
    page["confidence"].send_keys(Keys.HOME)
    for name in ("new", "imagery", "building", "road"):
        page[f"show-{name}"].click()
        expected.remove(name)
        assert page.shown() == expected
    assert page.errors() == []


def test_the_view_downloads_as_whole_features(page, finished, town):
    page.open(finished)
    page.settle()
    page["show-road"].click()
    written = json.loads((town.out / "buildings.geojson").read_bytes())["features"]
    names = [feature["properties"]["id"] for feature in page.download("download-view", "view.geojson")]
    assert sorted(names) == sorted(feature["properties"]["id"] for feature in written)


def test_a_click_describes_a_feature_and_names_stay_text(page, finished):
    page.open(finished, at=HOUSES[-1].centroid)
    page.settle()
    assert page.click_middle().items() >= {"class": "building", "osm_status": "new"}.items()
    page.open(finished, at=shapely.Point(100, 135))
    page.settle()
    assert page.click_middle()["name"] == STREET_NAME
    assert page.browser.execute_script("return window.broken") is None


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


def test_a_dropped_file_is_mapped_or_its_error_is_shown(page, town):
    with running(service_for(model=town.model)) as client:
        page.open(url_of(client))
        wait_until(lambda: "Drop a GeoTIFF" in page["notice"].text, "the page is ready")
        page.drop("notes.tif", b"not a raster")
        assert "notes.tif is not a GeoTIFF" in wait_until(lambda: page["error"].text, "the error shows")

        page.drop("town.tif", town.image.read_bytes())
        wait_until(lambda: f"buildings {len(HOUSES)}" in page["upload-status"].text, "the file is mapped")
        page.settle()
        assert page.shown() == {"building", "road"}
        expected = client.post("/v1/predict", files={"image": ("town.tif", town.image.read_bytes())}).json()
        assert page.download("download-upload", "town.geojson") == expected["features"]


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
            assert [reply for reply in proxy.replies if reply[1] != 200] == [("/maps/v1/tilejson.json", 401)]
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
