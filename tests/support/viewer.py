"""The viewer's page, as a user works it."""

import io
import json
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image, ImageColor
from selenium.webdriver import ActionChains

from mapgen.service.metadata import VIEWER_COLOURS
from tests.support.browser import chromium
from tests.support.models import GRASS
from tests.support.service import to_lonlat, wait_until

_WITH_MAP = """const done = arguments[0];
    import("./static/map.js").then(({ map }) => done(%s), (error) => done(String(error)));"""
_SETTLED = """const tiles = [...document.querySelectorAll(".leaflet-tile")];
    const drawn = (tile) => tile.matches(".leaflet-tile-loaded") && tile.style.opacity == 1 && !tile.request;
    return tiles.length && tiles.every(drawn) && [...document.images].every((image) => image.complete)"""


@contextmanager
def open_page(folder):
    with chromium(folder) as browser:
        yield Page(browser, folder)


def place(point, zoom=18):
    """The end of an address, for a point of the scene."""
    return f"#{zoom}/{to_lonlat(point).y:.6f}/{to_lonlat(point).x:.6f}"


class Page:
    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def open(self, url, place=""):
        self.browser.get("about:blank")
        self.errors()
        self.browser.get(f"{url}/{place}")

    def wait_for(self, name, text):
        with suppress(AssertionError):  # the one below also shows what it says instead
            wait_until(lambda: text in self[name].text, f"{name} says {text!r}", 60)
            return
        assert text in self[name].text, f"{name}: {self[name].text!r}, error: {self['error'].text!r}"

    def settle(self):
        """Wait until every tile is there, and has faded in."""
        wait_until(lambda: self.browser.execute_script(_SETTLED) or self["error"].text, "the tiles load")
        assert not self["error"].text

    def ask_map(self, expression):
        return self.browser.execute_async_script(_WITH_MAP % expression)

    def view(self):
        return tuple(map(float, self.ask_map("map.getBounds().toBBoxString()").split(",")))

    def shown(self):
        """Which colours the map shows."""
        pixels = np.asarray(Image.open(io.BytesIO(self["map"].screenshot_as_png)).convert("RGB"), dtype=int)
        colours = {name: ImageColor.getrgb(colour) for name, colour in VIEWER_COLOURS.items()}
        colours["imagery"] = GRASS
        # The picture of an upload is compressed with loss.
        return {name for name, rgb in colours.items() if (abs(pixels - rgb) <= 3).all(axis=2).sum() > 20}

    def on_screen(self, name):
        script = """const box = arguments[0].getBoundingClientRect();
            const onTop = arguments[0].contains(document.elementFromPoint(box.x + 9, box.y + 9));
            return onTop && box.right <= innerWidth && box.bottom <= innerHeight"""
        return self.browser.execute_script(script, self[name])

    def pointer_at(self, point):
        """Actions that start over a point of the scene."""
        lonlat = to_lonlat(point)
        middle = "map.getSize().divideBy(2)"
        offset = self.ask_map(f"map.latLngToContainerPoint([{lonlat.y}, {lonlat.x}]).subtract({middle})")
        actions = ActionChains(self.browser, duration=0)
        return actions.move_to_element_with_offset(self["map"], int(offset["x"]), int(offset["y"]))

    def popup_at(self, point):
        self.pointer_at(point).click().perform()
        script = """return [...document.querySelectorAll(".leaflet-popup tr")]
            .map((row) => [...row.cells].map((cell) => cell.textContent))"""
        return dict(wait_until(lambda: self.browser.execute_script(script), "the popup opens"))

    def press(self, keys):
        ActionChains(self.browser).send_keys(keys).perform()

    def drop(self, *paths):
        """Files and folders, as from a file manager."""
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            event = {"type": step, "x": 350, "y": 300, "data": data}
            self.browser.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def download(self, button, name):
        self[button].click()
        path = self.downloads / name
        wait_until(lambda: path.exists() and path.stat().st_size, f"{name} is downloaded")
        collection = json.loads(path.read_bytes())
        path.unlink()
        return collection

    def errors(self):
        return [entry["message"] for entry in self.browser.get_log("browser")]

    @contextmanager
    def offline(self):
        self.browser.set_network_conditions(offline=True, latency=0, throughput=-1)
        try:
            yield
        finally:
            self.browser.delete_network_conditions()

    @contextmanager
    def on_a_phone(self):
        screen = {"width": 390, "height": 720, "deviceScaleFactor": 1, "mobile": True}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        try:
            yield
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
