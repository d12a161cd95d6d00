"""`mapgen serve` as a process, with real clients."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import shapely
from PIL import Image, ImageColor

from mapgen.geo import LONLAT, reproject
from mapgen.writers.palette import COLOURS
from tests.support.models import GRASS, ROOF
from tests.support.qgis_runner import run_in_qgis
from tests.support.service import HOUSES, client_of, map_town, serve_command, to_lonlat, wait_until

TOKENS = {"MAPGEN_TOKEN": "full-secret", "MAPGEN_TILE_TOKEN": "tile-secret"}
# The schema cannot say that bytes must be a GeoTIFF, a shape valid, or a place in a queue one that was given.
SCHEMATHESIS_SETTINGS = """
[[operations]]
include-path = "/v1/predict"
checks.positive_data_acceptance.expected-statuses = ["200", "422"]

[[operations]]
include-path = ["/v1/review/draw", "/v1/review/reshape", "/v1/review/queues/{name}"]
checks.positive_data_acceptance.expected-statuses = ["200", "404", "422"]
"""
DRAW_LAYERS = """
    def source(url, min_zoom):
        uri = QgsDataSourceUri()
        for name, value in {"type": "xyz", "url": url, "zmin": str(min_zoom), "zmax": "22"}.items():
            uri.setParam(name, value)
        return bytes(uri.encodedUri()).decode()

    more = about["mapgen"]
    layers = {
        "imagery": QgsRasterLayer(source(more["imagery"], more["imagery_minzoom"]), "imagery", "wms"),
        "overlay": QgsRasterLayer(source(more["overlay"], about["minzoom"]), "overlay", "wms"),
        "vector": QgsVectorTileLayer(source(about["tiles"][0], about["minzoom"]), "vector"),
    }
    result = {
        name: [layer.isValid(), render([layer], "EPSG:3857", extent, f"{folder}/{name}.png")]
        for name, layer in layers.items()
    }
"""


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return map_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def served(town, tmp_path_factory):
    log = tmp_path_factory.mktemp("service") / "log"
    with serve_command(log, "--imagery", town.image, "--model", town.model, **TOKENS) as (_, url):
        yield url, log


def test_the_service_keeps_to_its_openapi_document(town, tmp_path):
    log, out = tmp_path / "log", shutil.copytree(town.out, tmp_path / "out")
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS_SETTINGS)
    arguments = out, "--review", "--imagery", town.image, "--model", town.model
    with serve_command(log, *arguments, **TOKENS) as (_, url):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        command += ["--checks=all", "--max-examples=20", "--seed=7"]
        command += ["--header=Authorization: Bearer full-secret"]
        # The stateful phase would fetch the TileJSON's templates without filling them in.
        command += ["--phases=coverage,fuzzing"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "Tested: 17" in done.stdout
    assert "Traceback" not in log.read_text()


def test_qgis_shows_each_kind_of_tile_as_a_layer(served, tmp_path):
    url, log = served
    with client_of(url) as client:
        about = client.get("/v1/tilejson.json", params={"token": "tile-secret"}).json()
    view = reproject(to_lonlat(shapely.Point(150, 150)), LONLAT, "EPSG:3857").buffer(180).bounds
    drawn = run_in_qgis(DRAW_LAYERS, about=about, extent=view, folder=tmp_path)
    assert drawn == {name: [True, []] for name in ("imagery", "overlay", "vector")}
    pictures = {name: Image.open(tmp_path / f"{name}.png").convert("RGB") for name in drawn}

    def colour(name, scene_point):
        point = reproject(to_lonlat(scene_point), LONLAT, "EPSG:3857")
        return pictures[name].getpixel((int((point.x - view[0]) / 0.6), int((view[3] - point.y) / 0.6)))

    black = (0, 0, 0)
    for house in (house for house in HOUSES if shapely.box(10, 10, 290, 290).contains(house)):
        roof, garden = house.centroid, shapely.Point(house.bounds[0] - 4, house.centroid.y)
        assert colour("imagery", roof) == pytest.approx(ROOF, abs=10)
        assert colour("imagery", garden) == pytest.approx(GRASS, abs=20)
        for name in ("overlay", "vector"):
            assert colour(name, garden) == black != colour(name, roof)
    street = shapely.Point(100, 135)
    assert colour("overlay", street) == pytest.approx(ImageColor.getrgb(COLOURS["road"]), abs=40)
    assert ".mvt 200" in log.read_text()
    assert "secret" not in log.read_text()


def test_shutdown_finishes_what_is_in_flight(town, tmp_path):
    with (
        serve_command(tmp_path / "log", town.out, "--model", town.model) as (process, url),
        client_of(url) as client,
    ):
        assert url.startswith("http://127.0.0.1:")
        form = client.build_request("POST", "/v1/predict", files={"image": town.image.read_bytes()})

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", httpx.URL(url).port))

        def interrupted_body():
            yield form.read()[:1000]
            wait_until(lambda: 'queue="upload"} 1' in client.get("/metrics").text, "the upload has a place")
            process.terminate()
            wait_until(refuses_connections, "the shutdown begins")
            yield form.read()[1000:]

        reply = client.post("/v1/predict", content=interrupted_body(), headers=form.headers)
        assert len(json.loads(reply.content)["features"]) > len(HOUSES)
        assert process.wait(60) == 0
