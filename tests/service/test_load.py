"""Queues and caches. A gate in front of the real network decides when inference goes on."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from mapgen.service import receiving
from mapgen.service.cache import EncodedTile, TileCache
from mapgen.service.xyz import Tile
from tests.support import scenes
from tests.support.service import HOUSES, address, running, service_for, wait_until

FORM_START = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.tif"\r\n\r\n'


def metric(client, name):
    found = re.search(rf"^{re.escape(name)} (\S+)$", client.get("/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def wait_for_queue(client, queue, count):
    wait_until(lambda: metric(client, f'mapgen_queued{{queue="{queue}"}}') == count, f"{count} are queued")


@contextmanager
def gated(service):
    gate = threading.Event()

    def wait(*_):
        gate.wait()

    service.content.latest.mapper.predictor._network.register_forward_pre_hook(wait)
    with running(service) as client, ThreadPoolExecutor(200) as pool:
        try:
            yield client, gate, pool
        finally:
            gate.set()


def screen(service, across, down):
    middle = Tile.at(*service.content.latest.map.info.centre, 22)
    return [Tile(22, middle.x + x - 8, middle.y + y - 5) for x in range(across) for y in range(down)]


@pytest.fixture
def house(tmp_path):
    return scenes.write_scene(tmp_path / "house.tif", (256, 256), HOUSES[:1])


def test_a_full_queue_answers_503_and_the_rest_still_works(town, house):
    service = service_for(model=town.model, imagery=[house], upload_queue=2, tile_queue=2)
    tiles = [address(tile, "mvt") for tile in screen(service, 3, 1)]
    with gated(service) as (client, gate, pool):

        def upload():
            return client.post("/v1/predict", files={"image": house.read_bytes()})

        waiting = [pool.submit(upload), pool.submit(upload), *(pool.submit(client.get, t) for t in tiles[:2])]
        wait_for_queue(client, "upload", 2)
        wait_for_queue(client, "inference", 2)
        for refused in (upload(), client.get(tiles[2])):
            assert refused.status_code == 503
            assert int(refused.headers["Retry-After"]) >= 1
            assert "queue is full" in refused.json()["detail"]
        assert client.get("/healthz").json() == {"status": "ok"}
        assert client.get(address(screen(service, 1, 1)[0], "png", "imagery")).status_code == 200
        gate.set()
        assert [reply.result().status_code for reply in waiting] == [200] * 4
        assert client.get(tiles[2]).status_code == 200


def test_the_queue_holds_a_cold_4k_screen(town, house):
    service = service_for(model=town.model, imagery=[house])
    with gated(service) as (client, gate, pool):
        replies = [pool.submit(client.get, address(tile, "mvt")) for tile in screen(service, 16, 10)]
        wait_for_queue(client, "inference", 160)
        gate.set()
        assert {reply.result().status_code for reply in replies} == {200}


def test_a_tile_that_nobody_waits_for_is_not_made(town, house):
    service = service_for(model=town.model, imagery=[house])
    first, second = (address(tile, "mvt") for tile in screen(service, 2, 1))
    with gated(service) as (client, gate, pool):
        kept = pool.submit(client.get, first)
        wait_for_queue(client, "inference", 1)
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as impatient:
            impatient.sendall(f"GET {second} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            wait_for_queue(client, "inference", 2)
        wait_for_queue(client, "inference", 1)
        gate.set()
        assert kept.result().status_code == 200
        wait_for_queue(client, "inference", 0)
        assert metric(client, 'mapgen_requests_total{route="/v1/tiles/{z}/{x}/{y}.mvt",status="499"}') == 1


def start_upload(client, length, body=b""):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=600)
    head = f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode() + body)
    return connection


@contextmanager
def trickling(client):
    """An upload that never pauses for long, and never ends."""
    stop = threading.Event()

    def trickle():
        with suppress(OSError):
            while not stop.wait(0.02):
                connection.sendall(b"x")

    with start_upload(client, 10**6, FORM_START) as connection, ThreadPoolExecutor() as pool:
        pool.submit(trickle)
        try:
            yield connection
        finally:
            stop.set()


def test_an_upload_whose_client_has_gone_is_not_mapped_further(town, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    service, windows = service_for(model=town.model), []
    service.content.latest.mapper.predictor._network.register_forward_pre_hook(lambda *_: windows.append(1))
    body = FORM_START + town.image.read_bytes() + b"\r\n--b--\r\n"
    with gated(service) as (client, gate, _):
        with start_upload(client, len(body), body):
            wait_until(lambda: windows, "mapping starts")
            with start_upload(client, len(body), body):
                wait_for_queue(client, "upload", 2)
            wait_for_queue(client, "upload", 1)
        for _ in range(3):  # by these replies, the server has seen the connection close
            client.get("/healthz")
        gate.set()
        wait_for_queue(client, "upload", 0)
        assert metric(client, 'mapgen_requests_total{route="/v1/predict",status="499"}') == 2
        abandoned = len(windows)
        assert client.post("/v1/predict", files={"image": town.image.read_bytes()}).status_code == 200
    assert abandoned < (len(windows) - abandoned) / 2


def test_slow_uploads_give_their_places_to_a_new_one(town, house, monkeypatch):
    monkeypatch.setattr(receiving, "YIELD_LAG_S", 0)
    service = service_for(model=town.model, upload_queue=2, upload_idle_s=600)
    with running(service) as client, trickling(client) as slowest:
        wait_for_queue(client, "upload", 1)
        with trickling(client):
            wait_for_queue(client, "upload", 2)
            assert client.post("/v1/predict", files={"image": house.read_bytes()}).status_code == 200
            assert slowest.recv(100).startswith(b"HTTP/1.1 408")
            wait_for_queue(client, "upload", 1)


def test_a_trickle_counts_as_a_stall(town):
    with running(service_for(model=town.model, upload_idle_s=0.5)) as client, trickling(client) as slow:
        assert slow.recv(100).startswith(b"HTTP/1.1 408")


def test_a_slow_upload_does_not_hold_up_the_shutdown(town, monkeypatch):
    monkeypatch.setattr(receiving, "SHUTDOWN_GRACE_S", 0.1)
    with ExitStack() as connections:
        with running(service_for(model=town.model, upload_idle_s=3600)) as client:
            slow = connections.enter_context(trickling(client))
            wait_for_queue(client, "upload", 1)
        assert slow.recv(100).startswith(b"HTTP/1.1 503")


def test_ground_is_mapped_once_and_tiles_are_revalidated(town, house):
    service, calls = service_for(model=town.model, imagery=[house]), []
    service.content.latest.mapper.predictor._network.register_forward_pre_hook(lambda *_: calls.append(1))
    tile = Tile.at(*service.content.latest.map.info.centre, 15)
    with running(service) as client:
        first = client.get(address(tile, "geojson"))
        windows = len(calls)
        client.get(address(Tile.at(*service.content.latest.map.info.centre, 19), "png"))
        assert len(calls) == windows > 0

        etag = first.headers["ETag"]
        for known, status in ((etag, 304), (f'"other", W/{etag}', 304), ('"other"', 200)):
            again = client.get(address(tile, "geojson"), headers={"If-None-Match": known})
            assert (again.status_code, again.headers["ETag"]) == (status, etag)
            assert again.content == (first.content if status == 200 else b"")
        assert metric(client, 'mapgen_tile_cache_total{result="hit"}') == 3


def test_the_cache_keeps_the_latest_within_its_bound():
    cache = TileCache(10_000)
    for number in range(20):
        cache.put(number, EncodedTile.of(bytes(2000), "image/png"))
    cache.put("too large", EncodedTile.of(bytes(20_000), "image/png"))
    assert cache.size_bytes() <= 10_000
    assert [key for key in (*range(20), "too large") if cache.get(key)] == [17, 18, 19]


def test_tiles_work_without_a_cache(town, house):
    service = service_for(model=town.model, imagery=[house], cache_mb=0)
    with running(service) as client:
        assert client.get(address(Tile.at(*service.content.latest.map.info.centre, 15), "geojson")).json()[
            "features"
        ]
