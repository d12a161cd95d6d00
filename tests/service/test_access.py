import logging
import re
import socket

import pytest

from mapgen.config.recipe import Recipe
from mapgen.config.service import read_service_settings
from mapgen.errors import InputError
from mapgen.service.server import serve_map
from tests.support.service import running, service_for

TOKEN, TILE_TOKEN = "full-secret", "tile+secret"
ORIGIN = "https://maps.example.org"
READING = [
    "tilejson.json",
    "model",
    "review/queues/new",
    "coverage.geojson",
    "imagery/15/0/0.png",
    *(f"tiles/0/0/0.{s}" for s in ("geojson", "mvt", "png")),
]
WRITING = [f"review/{verb}" for verb in ("accept", "reject", "reshape", "draw", "undo", "deliver")]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def guarded(town):
    settings = {"cors_origins": [ORIGIN], "public_url": "https://example.org/maps/"}
    with running(
        service_for(town.out, model=town.model, token=TOKEN, tile_token=TILE_TOKEN, **settings)
    ) as client:
        yield client


def test_every_v1_route_needs_a_token(guarded):
    routes = {
        path: item for path, item in guarded.get("/openapi.json").json()["paths"].items() if "/v1/" in path
    }
    assert len(routes) == len(READING) + len(WRITING) + 1
    for path, (method,) in routes.items():
        for headers in ({}, bearer("wrong"), {"Authorization": "Bearer é".encode()}):
            reply = guarded.request(method, path.format(name="new", z=15, x=0, y=0), headers=headers)
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert [guarded.get(path).status_code for path in ("/", "/docs", "/healthz", "/metrics")] == [200] * 4


@pytest.mark.parametrize("route", READING)
def test_either_token_reads_but_only_the_tile_token_goes_in_a_url(guarded, route):
    assert guarded.get(f"/v1/{route}", headers=bearer(TOKEN)).status_code == 200
    assert guarded.get(f"/v1/{route}", params={"token": TILE_TOKEN}).status_code == 200
    assert guarded.get(f"/v1/{route}", params={"token": TOKEN}).status_code == 401


def test_the_tile_token_cannot_upload(guarded):
    assert guarded.post("/v1/predict", headers=bearer(TILE_TOKEN)).status_code == 403
    assert guarded.post("/v1/predict", params={"token": TILE_TOKEN}).status_code == 401
    assert guarded.post("/v1/predict", headers=bearer(TOKEN)).status_code == 422


def test_tokens_stay_out_of_the_log_and_the_metrics(guarded, caplog):
    with caplog.at_level(logging.DEBUG, "mapgen"):
        for route in ("tiles/0/0/0.mvt", "nothing"):
            guarded.get(f"/v1/{route}", params={"token": TILE_TOKEN}, headers=bearer(TOKEN))
        metrics = guarded.get("/metrics").text
    assert "GET /v1/tiles/0/0/0.mvt 200" in caplog.text
    assert 'route="/v1/tiles/{z}/{x}/{y}.mvt"' in metrics
    assert "secret" not in caplog.text + metrics


def test_tilejson_gives_public_addresses_with_the_tile_token(guarded):
    reply = guarded.get("/v1/tilejson.json", headers=bearer(TOKEN))
    assert reply.json()["tiles"] == ["https://example.org/maps/v1/tiles/{z}/{x}/{y}.mvt?token=tile%2Bsecret"]
    assert TOKEN not in reply.text


def test_only_named_origins_may_read_replies(guarded, live):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert guarded.options("/v1/predict", headers=asking | {"Origin": ORIGIN}).status_code == 200
    for client, origin, allowed in (
        (guarded, ORIGIN, ORIGIN),
        (guarded, "https://else.example", None),
        (live, ORIGIN, None),
    ):
        assert (
            client.get("/v1/model", headers={"Origin": origin}).headers.get("Access-Control-Allow-Origin")
            == allowed
        )


@pytest.mark.parametrize("page", ["/", "/docs"])
def test_pages_load_only_what_the_service_has(live, page):
    links = re.findall(r'(?:src|href)="([^"]+)"', live.get(page).text)
    assert len(links) >= 3
    for link in links:
        assert not re.match(r"\w+:|/", link)
        assert live.get(link).status_code == 200
    assert live.get("/static/..%2Fapp.py").status_code == 404


def test_an_unexpected_failure_shows_no_traceback(town):
    service = service_for(model=town.model)
    service.content.latest.mapper.predictor._network.register_forward_pre_hook(lambda *_: 1 / 0)
    with running(service) as client:
        reply = client.post("/v1/predict", files={"image": town.image.read_bytes()})
    assert (reply.status_code, reply.json()) == (
        500,
        {"detail": "The server failed. Its log gives the cause."},
    )


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_binding_beyond_loopback_is_refused_without_a_token(monkeypatch, host):
    monkeypatch.setenv("MAPGEN_TOKEN", "")
    with pytest.raises(InputError, match="Set MAPGEN_TOKEN, or give --allow-unauthenticated"):
        serve_map(None, Recipe(), host=host, port=-1)  # were the guard to fail, this port could not be bound


def test_a_port_in_use_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="another program has it"),
    ):
        serve_map(None, Recipe(), host="localhost", port=taken.getsockname()[1])


def test_a_folder_without_a_map_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no run\.json"):
        serve_map(tmp_path, Recipe(), port=0)


def test_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("MAPGEN_CORS_ORIGINS", "https://A.example/, http://localhost:3000")
    monkeypatch.setenv("MAPGEN_MIN_ZOOM", "")
    settings = read_service_settings()
    assert (settings.cors_origins, settings.min_zoom) == (("https://a.example", "http://localhost:3000"), 15)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAPGEN_TOKEN", "two secrets"),
        ("MAPGEN_TILE_TOKEN", "secret"),
        ("MAPGEN_CORS_ORIGINS", "example.org"),
        ("MAPGEN_PUBLIC_URL", "/maps"),
        ("MAPGEN_CACHE_MB", "many"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as refusal:
        read_service_settings()
    assert "secret" not in str(refusal.value)
