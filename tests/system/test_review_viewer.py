"""Reviewing in real Chromium."""

import json
import shutil

import pytest
import shapely
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from mapgen.pipeline.api import predict
from mapgen.reviewing.decisions import read_decisions
from tests.support import scenes
from tests.support.browser import Proxy
from tests.support.service import (
    GONE_HOUSE,
    HOUSES,
    map_town,
    running,
    service_for,
    to_lonlat,
    url_of,
    wait_until,
)
from tests.support.viewer import open_page, place

WRITE = """
    const [url, body, done] = arguments;
    const json = { headers: { "Content-Type": "application/json" } };
    const sent = [json, { mode: "no-cors" }].map((more) => fetch(url, { method: "POST", body, ...more }));
    Promise.all(sent).then((replies) => done(replies.map((reply) => reply.status)), (e) => done(String(e)));
"""


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return map_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with open_page(tmp_path_factory.mktemp("browser")) as page:
        yield page


@pytest.fixture
def out(town, tmp_path):
    return shutil.copytree(town.out, tmp_path / "out")


@pytest.fixture
def client(town, out):
    with running(service_for(out, model=town.model, review=True, cors_origins=["*"])) as client:
        yield client


def verdicts(out):
    return [decision.verdict for decision in read_decisions(out)]


def in_metres(decision):
    return scenes.from_metres(scenes.GRID.to_metres(decision.geometry))


def button(page, action):
    return page.browser.find_element("css selector", f'[data-action="{action}"]')


def test_the_queue_is_worked_by_keys_and_delivered_by_a_button(page, client, out):
    first, second, *rest = client.get("/v1/review/queues/new").json()["features"]
    left = len(rest) + 2
    page.open(url_of(client))
    page.wait_for("left", f"{left} left")
    page.press("s")
    page.wait_for("subject", "not in the reference map")
    assert shapely.box(*page.view()).contains(shapely.geometry.shape(first["geometry"]))
    page.press("a")
    page.wait_for("left", f"{left - 1} left")
    wait_until(lambda: "reviewed" in page.shown(), "the accepted building turns green")
    page.press("ssuuu")  # typed ahead: two skips, and back past them and the decision
    page.wait_for("left", f"{left} left")
    assert verdicts(out) == []

    page.press("r")
    page.wait_for("left", f"{left - 1} left")
    page.press("a")
    page.wait_for("left", f"{left - 2} left")
    assert [d.feature_id for d in read_decisions(out)] == [f["properties"]["id"] for f in (first, second)]
    page.wait_for("count-new", str(left - 1))

    Select(page["queue"]).select_by_value("unconfirmed")
    page.wait_for("subject", "only in the reference map")
    assert shapely.box(*page.view()).contains(to_lonlat(GONE_HOUSE))
    page.press("r")
    page.wait_for("subject", "This queue is done")
    page["deliver"].click()
    page.wait_for("delivery", f"now hold {len(HOUSES) - 1} buildings")
    assert len(json.loads((out / "buildings.geojson").read_bytes())["features"]) == len(HOUSES) - 1
    assert page.errors() == []


def test_corners_are_dragged_and_missing_features_drawn(page, client, out):
    house = HOUSES[-1]
    west, north, east, south = house.bounds
    page.open(url_of(client), place(house.centroid, 20))
    page.settle()
    page.popup_at(house.centroid)
    page.wait_for("subject", "Building")
    page.press("e")
    page.wait_for("subject", "Drag a corner")
    held = page.pointer_at(shapely.Point(east, south)).click_and_hold()
    held.move_by_offset(20, 20).move_by_offset(30, 30).release().perform()
    page.press(Keys.ENTER)
    page.wait_for("subject", "click any feature")
    assert in_metres(read_decisions(out)[0]).bounds == pytest.approx(
        (west, north, east + 3, south + 3), abs=1
    )

    page.browser.get(f"{url_of(client)}/{place(shapely.Point(335, 335), 20)}")
    page.press("b")
    page.wait_for("subject", "Click each corner")
    for corner in ((330, 330), (342, 340), (342, 330), (330, 340)):
        page.pointer_at(shapely.Point(corner)).click().perform()
    page.press(Keys.ENTER)
    page.wait_for("error", "not valid")  # its sides cross, and it stays to be mended
    page.press(Keys.BACKSPACE * 3)
    for corner in ((342, 330), (342, 340), (330, 340), (330, 330)):
        page.pointer_at(shapely.Point(corner)).click().perform()
    page.wait_for("count-reviewed", "2")
    assert in_metres(read_decisions(out)[1]).bounds == pytest.approx((330, 330, 342, 340), abs=0.5)

    page.press("l")
    page.wait_for("subject", "Click each corner")
    for point in ((313, 350), (350, 350)):
        page.pointer_at(shapely.Point(point)).click().perform()
    page.press(Keys.ENTER)
    page.wait_for("count-reviewed", "3")
    assert [(d.kind, d.verdict) for d in read_decisions(out)][1:] == [
        ("building", "drawn"),
        ("road", "drawn"),
    ]


def test_an_outdated_decision_is_flagged_and_made_again_on_a_phone(page, client, town, out, tmp_path):
    (feature,) = client.get("/v1/review/queues/new", params={"limit": 1}).json()["features"]
    client.post("/v1/review/accept", json={"ids": [feature["properties"]["id"]]})
    predict(shutil.copy(town.image, tmp_path / "town_20220607.tif"), model=town.model, out=out)
    with page.on_a_phone():
        page.open(url_of(client))
        page.wait_for("count-outdated", "1")
        Select(page["queue"]).select_by_value("outdated")
        page.wait_for("subject", "accepted on an older flight")
        page.settle()
        assert page.on_screen("review-bar")
        scale, credit = (
            page.browser.find_element("class name", f"leaflet-control-{name}").rect
            for name in ("scale", "attribution")
        )
        assert scale["y"] + scale["height"] <= credit["y"]
        with page.offline():
            button(page, "accept").click()
            page.wait_for("error", "cannot be reached")
        assert page["left"].text == "1 left"
        button(page, "accept").click()
        page.wait_for("left", "0 left")
        wait_until(lambda: "reviewed" in page.shown(), "the flag goes")


def test_the_page_of_another_site_cannot_write(page, client, out):
    (feature,) = client.get("/v1/review/queues/new", params={"limit": 1}).json()["features"]
    body = json.dumps({"ids": [feature["properties"]["id"]]})
    with Proxy() as elsewhere:
        page.open(elsewhere.origin)
        assert page.browser.execute_async_script(WRITE, f"{url_of(client)}/v1/review/reject", body) == [
            403,
            0,
        ]
        assert verdicts(out) == []

        elsewhere.target = client.base_url.port  # the service's own page can, also behind a proxy
        page.open(f"{elsewhere.origin}/maps")
        assert page.browser.execute_async_script(WRITE, "v1/review/reject", body) == [200, 200]
