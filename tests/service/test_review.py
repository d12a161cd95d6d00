"""Decisions over HTTP, and who may make them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import mapbox_vector_tile
import pytest
import shapely

import mapgen
from mapgen.errors import InputError
from mapgen.reviewing.decisions import read_decisions
from mapgen.service.xyz import Tile
from tests.support.service import HOUSES, address, running, service_for, to_lonlat

SHED = shapely.geometry.mapping(to_lonlat(shapely.box(330, 330, 342, 340)))
MIDDLE = to_lonlat(shapely.Point(190, 190))
TILE = Tile.at(MIDDLE.x, MIDDLE.y, 10)


@pytest.fixture
def out(town, tmp_path):
    return shutil.copytree(town.out, tmp_path / "out")


@pytest.fixture
def client(town, out):
    with running(service_for(out, model=town.model, review=True, cors_origins=["*"])) as client:
        yield client


def post(client, verb, **body):
    reply = client.post(f"/v1/review/{verb}", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def queued(client, name="new"):
    return [f["properties"]["id"] for f in client.get(f"/v1/review/queues/{name}").json()["features"]]


def reviews(features):
    fields = [feature["properties"] for feature in features]
    return {row["id"]: row.get("review") for row in fields if row["class"] == "building"}


def in_tiles(client):
    served = reviews(client.get(address(TILE, "geojson")).json()["features"])
    vector = mapbox_vector_tile.decode(client.get(address(TILE, "mvt")).content)["buildings"]["features"]
    assert reviews(vector).items() <= served.items()  # at this zoom, a small one may round to nothing
    return served


def test_decisions_show_at_once_and_reach_the_files_on_delivery(client, town, out):
    before, (good, false, crooked, *rest) = in_tiles(client), queued(client)
    about = client.get("/v1/tilejson.json").json()["mapgen"]
    post(client, "accept", ids=[good])
    post(client, "reject", ids=[false])
    moved = shapely.geometry.mapping(to_lonlat(shapely.box(350, 50, 362, 60)))
    post(client, "reshape", id=crooked, geometry=moved)
    (drawn,) = post(client, "draw", geometry=SHED)["decisions"]
    assert (drawn["class"], drawn["decision"], len(read_decisions(out))) == ("building", "drawn", 4)

    expected = before | {good: "accepted", crooked: "edited", drawn["id"]: "edited"}
    del expected[false]
    assert (in_tiles(client), queued(client)) == (expected, rest)
    now = client.get("/v1/tilejson.json").json()["mapgen"]
    assert (now["version"], now["counts"]["reviewed"]) == (about["version"], 3)
    assert now["review_version"] != about["review_version"]
    with running(service_for(out, model=town.model)) as reader:
        assert in_tiles(reader) == expected

    assert post(client, "deliver")["buildings"] == len(HOUSES)
    assert reviews(json.loads((out / "buildings.geojson").read_bytes())["features"]) == expected
    assert in_tiles(client) == expected
    post(client, "undo", ids=[good, false, crooked], keys=[drawn["key"]])
    assert in_tiles(client) == before


def test_two_services_lose_nothing_and_each_undoes_only_its_own(client, town, out):
    names = queued(client)[:8]
    with running(service_for(out, model=town.model, review=True)) as other, ThreadPoolExecutor(4) as pool:
        mine, *_ = pool.map(lambda who, name: post(who, "accept", ids=[name]), [client, other] * 4, names)
        post(other, "reject", ids=names[:1])
        post(client, "undo", keys=[mine["decisions"][0]["key"]])
        assert in_tiles(other) == in_tiles(client)
    assert [in_tiles(client).get(name) for name in names] == [None] + ["accepted"] * 7
    assert names[0] not in in_tiles(client)


def test_a_bad_request_names_its_cause_and_stores_nothing(client, out):
    good = queued(client)[0]
    bow_tie = {"type": "Polygon", "coordinates": [[SHED["coordinates"][0][i] for i in (0, 2, 1, 3, 0)]]}
    for verb, body, status, cause in (
        ("accept", {"ids": [good, "x' OR 1"]}, 404, "no feature with the id `x' OR 1`"),
        ("accept", {"ids": [good, "x\0"]}, 404, "no feature with the id"),
        ("accept", {"id": good}, 422, "ids: Field required"),
        ("accept", {"ids": ["x" * 10**6]}, 413, "over 1 MB"),
        ("undo", {"ids": [good]}, 404, "no decision to undo"),
        ("undo", {"keys": ["none"]}, 404, "undone already"),
        ("draw", {"geometry": bow_tie}, 422, "Self-intersection"),
        ("draw", {"geometry": {"type": "Point", "coordinates": [0, 0]}}, 422, "Polygon"),
        ("draw", {"geometry": {"type": "LineString", "coordinates": [[0, 0], [0, 0.01]]}}, 422, "outside"),
    ):
        reply = client.post(f"/v1/review/{verb}", json=body)
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
        assert str(out.parent) not in reply.text
    assert client.post("/v1/review/accept", content=b"\xff{").status_code == 422
    assert read_decisions(out) == []


def test_no_other_site_may_write(client, out):
    body, own = {"ids": queued(client)[:1]}, str(client.base_url).rstrip("/")
    for headers in (
        {"Origin": "https://else.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "else.example", "Origin": "http://else.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.else.example"},
    ):
        for verb in ("reject", "deliver"):
            assert client.post(f"/v1/review/{verb}", json=body, headers=headers).status_code == 403
    assert read_decisions(out) == []
    for headers in ({"Origin": own}, {"Host": "localhost:8000"}, {"Host": "[::1]:8000"}):
        assert client.post("/v1/review/accept", json=body, headers=headers).status_code == 200
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


def test_writing_needs_the_flag_and_the_full_token(town, out, finished, live):
    body = {"ids": queued(finished)[:1]}
    assert "--review" in finished.post("/v1/review/accept", json=body).json()["detail"]
    assert live.get("/v1/review/queues/new").status_code == 404
    with pytest.raises(InputError, match="--review needs a finished map"):
        mapgen.serve(review=True, port=0)

    with running(service_for(out, model=town.model, review=True, token="full", tile_token="tile")) as client:
        for token, status in (("tile", 403), ("wrong", 401), ("full", 200)):
            assert read_decisions(out) == []
            headers = {"Authorization": f"Bearer {token}", "Host": "maps.example.org"}
            assert client.post("/v1/review/accept", json=body, headers=headers).status_code == status
