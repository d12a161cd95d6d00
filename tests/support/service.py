"""The service on loopback, in this process or in its own, and a town for it to serve."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import shapely

from mapgen.config.recipe import Recipe
from mapgen.config.service import ServiceSettings
from mapgen.geo import Feature
from mapgen.pipeline.api import predict
from mapgen.service.http_server import HttpServer
from mapgen.service.state import open_service
from mapgen.service.xyz import Tile
from mapgen.writers.geojson import write_geojson
from tests.support import scenes

TOWN_PX = 640
HOUSES, ROADS = scenes.town(TOWN_PX * 0.6)
# The reference map lacks the houses east of here.
MAPPED_TO_M = 190
# It has this one, which the imagery does not show.
GONE_HOUSE = shapely.box(50, 335, 68, 348)
STREET_NAME = '<img src=x onerror="window.broken=1">'


@dataclass(frozen=True)
class Town:
    model: Path
    image: Path
    out: Path


def to_lonlat(shape):
    """From the scene's own metres."""
    return scenes.GRID.to_lonlat(
        shapely.transform(shape, lambda xy: xy * (1, -1) + (scenes.WEST, scenes.NORTH))
    )


def map_town(folder):
    """Draw a town, and map it as `mapgen predict --osm` does."""
    town = Town(scenes.small_model(folder / "model"), folder / "town_20200607.tif", folder / "out")
    scenes.write_scene(town.image, (TOWN_PX, TOWN_PX), HOUSES, ROADS)
    known = [
        Feature("building", to_lonlat(house), {"building": "house"})
        for house in (*HOUSES, GONE_HOUSE)
        if house.centroid.x < MAPPED_TO_M
    ]
    known += [
        Feature("road", to_lonlat(road), {"highway": "residential", "name": STREET_NAME}) for road in ROADS
    ]
    write_geojson(folder / "known.geojson", known)
    predict(town.image, model=town.model, osm=folder / "known.geojson", out=town.out)
    return town


def tiles_over(bounds, zoom):
    west, south, east, north = bounds
    first, last = Tile.at(west, north, zoom), Tile.at(east, south, zoom)
    return [Tile(zoom, x, y) for x in range(first.x, last.x + 1) for y in range(first.y, last.y + 1)]


def address(tile, suffix, route="tiles"):
    return f"/v1/{route}/{tile.z}/{tile.x}/{tile.y}.{suffix}"


def wait_until(condition, what, timeout_s=600):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(0.05)
    return result


def service_for(folder=None, *, model=None, imagery=(), review=False, **settings):
    recipe = Recipe(model=model, imagery=tuple(map(str, imagery)))
    return open_service(folder, recipe, ServiceSettings(**settings), review=review)


@contextmanager
def running(service):
    """A client of a real server, which runs on a thread."""
    server = HttpServer(service)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def client_of(url):
    limits = httpx.Limits(max_connections=None)
    return httpx.Client(base_url=url, timeout=600, limits=limits, trust_env=False, verify=False)


def url_of(client):
    return str(client.base_url).rstrip("/")


@contextmanager
def serve_command(log, *arguments, **variables):
    """`mapgen serve` as a user starts it. Yields the process and its address."""
    command = [sys.executable, "-m", "mapgen", "serve", "--port", "0", *map(str, arguments)]
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | variables)

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(r"Serving on (http://[\d.]+:\d+)", log.read_text())

    try:
        yield process, wait_until(announced, "the service starts")[1]
    finally:
        process.terminate()
        process.wait(60)
