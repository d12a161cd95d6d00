"""Queues and caches. A gate in front of the real network decides when inference goes on."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from mapgen.service.cache import EncodedTile, TileCache
from mapgen.service.xyz import Tile
from tests.support import scenes
from tests.support.service import HOUSES, address, running, service_for, wait_until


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

    service.mapper.predictor._network.register_forward_pre_hook(wait)
    with running(service) as client, ThreadPoolExecutor(200) as pool:
        try:
            yield client, gate, pool
        finally:
            gate.set()


def screen(service, across, down):
    middle = Tile.at(*service.map.info.centre, 22)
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
        client.get("/healthz")  # by its reply, the server has seen the connection close
        gate.set()
        assert kept.result().status_code == 200
        wait_for_queue(client, "inference", 0)
        assert metric(client, 'mapgen_requests_total{route="/v1/tiles/{z}/{x}/{y}.mvt",status="499"}') == 1


def test_ground_is_mapped_once_and_tiles_are_revalidated(town, house):
    service, calls = service_for(model=town.model, imagery=[house]), []
    service.mapper.predictor._network.register_forward_pre_hook(lambda *_: calls.append(1))
    tile = Tile.at(*service.map.info.centre, 15)
    with running(service) as client:
        first = client.get(address(tile, "geojson"))
        windows = len(calls)
        client.get(address(Tile.at(*service.map.info.centre, 19), "png"))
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
        assert client.get(address(Tile.at(*service.map.info.centre, 15), "geojson")).json()["features"]
