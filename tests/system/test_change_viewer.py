"""Reviewing changes in real Chromium."""

import io

import numpy as np
from PIL import Image

from tests.support import flights
from tests.support.models import ROOF
from tests.support.service import running, service_for, url_of
from tests.support.viewer import open_page, place


def shows_a_roof_in_the_middle(page, name):
    picture = Image.open(io.BytesIO(page[name].screenshot_as_png)).convert("RGB")
    return np.abs(np.subtract(picture.getpixel((picture.width // 2, picture.height // 2)), ROOF)).max() < 45


def test_both_flights_are_side_by_side_and_changes_are_decided_by_keys(tmp_path):
    flown = flights.fly_town(tmp_path)
    with (
        running(service_for(flown.out, model=flown.model, review=True)) as client,
        open_page(tmp_path) as page,
    ):
        page.open(url_of(client), place(flights.NEW.centroid))
        page.wait_for("left", "4 left")
        page.settle()
        assert (page["before-name"].text, page["after-name"].text) == ("2018", "2022")
        assert shows_a_roof_in_the_middle(page, "map")
        assert not shows_a_roof_in_the_middle(page, "before-map")

        page.press("s")
        page.wait_for("subject", "confidence")
        page.press("r")
        page.wait_for("left", "3 left")
        page.press("a")
        page.wait_for("left", "2 left")
        page["deliver"].click()
        page.wait_for("delivery", "The files now hold")
        assert page.errors() == []
    assert sorted(str(c["review"]) for c in flights.read_changes(flown.out).values()) == [
        "None",
        "None",
        "accepted",
    ]
