"""Decisions on changes, by command and through the service."""

import json
import shutil

import shapely

import mapgen
from tests.support import flights
from tests.support.flights import read_changes, write_flight
from tests.support.service import address, running, service_for, tiles_over, to_lonlat


def test_decisions_hold_through_a_rerun_and_can_be_undone(copy):
    found = read_changes(copy.out)
    mapgen.review(copy.out, accept=found["gone building"]["id"], reject=found["new road"]["id"])
    for _ in range(2):
        changes = read_changes(copy.out)
        assert changes.keys() == found.keys() - {"new road"}
        assert changes["gone building"] == found["gone building"] | {"review": "accepted"}
        copy.run()
    mapgen.review(copy.out, undo="last")
    assert read_changes(copy.out) == found


def test_decisions_follow_the_ground_but_not_other_years(copy, tmp_path, caplog):
    found = read_changes(copy.out)
    mapgen.review(copy.out, accept=found["gone building"]["id"], reject=found["new building"]["id"])
    moved = [*flights.STANDING, shapely.affinity.translate(flights.NEW, 2, 1)]
    copy.run(after=write_flight(tmp_path / "b.tif", moved, [flights.STREET], day="2022-06-15"))
    assert "new building" not in read_changes(copy.out)
    copy.run(before=copy.after, after=write_flight(tmp_path / "c.tif", moved, [], day="2024-06-15"))
    assert not any(fields["review"] for fields in read_changes(copy.out).values())
    assert "have no effect: 2" in caplog.text


def test_an_edited_copy_of_the_changes_is_a_review(copy, tmp_path):
    collection = json.loads((copy.out / "changes.geojson").read_bytes())
    for feature in collection["features"]:
        fields = feature["properties"]
        fields["review"] = "rejected" if fields["change"] == "new" else "accepted"
    (tmp_path / "checked.geojson").write_text(json.dumps(collection))
    mapgen.review(copy.out, source=tmp_path / "checked.geojson")
    reviews = {name: fields["review"] for name, fields in read_changes(copy.out).items()}
    assert reviews == {"gone building": "accepted", "enlarged building": "accepted"}


def test_the_report_keeps_its_pictures_when_the_imagery_is_gone(flown, tmp_path):
    before = shutil.copy(flown.before, tmp_path / "a.tif")
    result = flown.run(before=before, out=tmp_path / "out")
    before.unlink()
    mapgen.review(result.folder, reject=read_changes(result.folder)["new road"]["id"])
    assert result.report.read_text("utf-8").count("data:image/jpeg") == 6


def test_the_service_gives_both_flights_and_takes_decisions(copy):
    (tile, *_) = tiles_over(to_lonlat(flights.GONE.centroid).bounds, 19)
    with running(service_for(copy.out, model=copy.model, review=True)) as client:
        about = client.get("/v1/tilejson.json").json()["mapgen"]["changes"]
        assert (about["before"], about["after"]) == ("2018", "2022")
        before, after = (client.get(address(tile, "png", route)) for route in ("before", "imagery"))
        assert before.status_code == after.status_code == 200
        assert before.content != after.content
        (gone,) = client.get(address(tile, "geojson")).json()["features"]
        assert gone["properties"]["change"] == "gone"
        queue = client.get("/v1/review/queues/uncertain").json()
        assert {feature["properties"]["change"] for feature in queue["features"]} == {
            "new",
            "gone",
            "enlarged",
        }

        client.post("/v1/review/reject", json={"ids": [gone["properties"]["id"]]}).raise_for_status()
        assert client.get(address(tile, "geojson")).json()["features"] == []
        drawn = shapely.geometry.mapping(to_lonlat(shapely.box(60, 150, 70, 160)))
        client.post("/v1/review/draw", json={"geometry": drawn}).raise_for_status()
        assert client.post("/v1/review/deliver").json() == {"buildings": 3, "roads": 1}
    (edited,) = (fields for fields in read_changes(copy.out).values() if fields["review"])
    assert (edited["change"], edited["before_date"], edited["after_date"]) == (
        "new",
        "2018-07-01",
        "2022-06-15",
    )
