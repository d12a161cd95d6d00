"""The commands on an imagery service."""

import io
import json
import logging
import zipfile

import numpy as np
import pytest
import shapely
from PIL import Image

import mapgen
from mapgen.config.loading import load_recipe
from mapgen.config.network import redact
from mapgen.config.recipe import Recipe
from mapgen.config.service import ServiceSettings
from mapgen.pipeline.imagery import open_imagery
from mapgen.service.state import open_service
from mapgen.service.xyz import Tile
from mapgen.store.run import RunRecord
from mapgen.training.patches import choose_patches, read_pixels
from tests.support.imagery_services import ImageryServer, Raster, arcgis_error
from tests.support.scenes import small_model, window_of
from tests.support.service import address, running
from tests.support.village import (
    HOUSES,
    in_metres,
    overlap,
    read_features,
    write_labels,
    write_village,
)

SHAPE = (256, 512)
WINDOW = window_of(SHAPE)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def server(tmp_path):
    village = Raster(write_village(tmp_path / "village.tif", shape=SHAPE), "2024-06-18")
    with ImageryServer({1: village}, token="SECRET") as server:
        yield server


@pytest.fixture
def recipe(server, model, tmp_path):
    return Recipe(
        imagery=[server.address("image", "token=SECRET")],
        bbox=WINDOW.outline().bounds,
        model=model,
        out=tmp_path / "out",
        sources=server.settings(tmp_path / "cache", request_px=128),
    )


def assert_no_token(*folders):
    for file in (file for folder in folders for file in folder.rglob("*") if file.is_file()):
        assert b"SECRET" not in file.read_bytes(), file
        if file.suffix == ".qgz":
            with zipfile.ZipFile(file) as archive:
                assert not any(b"SECRET" in archive.read(name) for name in archive.namelist())


def test_a_map_has_the_houses_and_the_date_and_no_token(recipe, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    assert not mapgen.predict(recipe=recipe).failures
    found = read_features(recipe.out / "buildings.geojson")
    truth = shapely.union_all([in_metres(house) for house in HOUSES])
    assert overlap(shapely.union_all([shape for shape, _ in found]), truth) > 0.9
    assert {fields["image_date"] for _, fields in found} == {"2024-06-18"}
    assert_no_token(recipe.out, tmp_path / "cache")
    assert "SECRET" not in caplog.text
    assert "terms apply" in caplog.text


@pytest.mark.parametrize(
    "typed",
    [
        "https://example.org/wms?layers=Ortho 2018&token=SECRET",
        'https://example.org/wms?mosaicRule={"where": "Year = 2018"}&token=SECRET',
        "https://example.org/wms?token=SECRET&cql_filter=county='Butte'&key=SECRET",
        "https://me@county.gov:SECRET@example.org/wms",
    ],
)
def test_a_token_stays_out_of_the_record_however_its_address_is_typed(typed):
    record = RunRecord.of(Recipe(imagery=[typed])).public()
    assert record.settings["imagery"] == ["https://example.org/wms"]
    assert redact(f"{typed} failed, as did {typed}") == (
        "https://example.org/wms failed, as did https://example.org/wms"
    )


def test_ground_with_an_error_is_marked_failed_and_filled_by_the_same_command(server, recipe):
    west, _, _, north = WINDOW.bounds_m
    error = arcgis_error(500, "Error exporting image")
    server.spoil = lambda box: error if abs(box[0] - west) + abs(box[3] - north) < 1 else None
    first = mapgen.predict(recipe=recipe)
    assert "Error exporting image" in first.failures[0]
    coverage = read_features(recipe.out / "coverage.geojson")
    corner = shapely.Point(west + 10, north - 10)
    assert [fields["status"] for shape, fields in coverage if shape.contains(corner)] == ["failed"]
    server.spoil = lambda _: None
    second = mapgen.predict(recipe=recipe)
    assert (second.failures, second.buildings) == ([], len(HOUSES))


def test_plan_counts_requests_and_asks_for_no_pixel(server, recipe):
    sources = recipe.sources.model_copy(update={"max_requests": 3})
    plan = mapgen.plan(recipe.model_copy(update={"sources": sources}))
    assert not server.images
    assert f"{plan.requests}, over the limit of 3" in plan.describe()
    assert plan.download_hours > 0
    open_imagery(recipe).read(WINDOW)
    assert 4 <= len(server.images) <= plan.requests


def test_what_is_fetched_reads_the_same_without_the_service(server, recipe, tmp_path):
    labels = write_labels(tmp_path / "labels.geojson", HOUSES)
    recipe = recipe.model_copy(update={"osm": (str(labels),)})
    saved = mapgen.fetch(recipe)
    assert saved.downloaded_bytes
    assert not saved.failures
    expected = open_imagery(recipe).read(WINDOW)
    assert mapgen.fetch(recipe).downloaded_bytes == 0
    server.requests.clear()
    offline = open_imagery(load_recipe(saved.recipe, {}))
    assert np.array_equal(offline.read(WINDOW).rgb, expected.rgb)
    assert {str(image.date) for image in offline.images} == {"2024-06-18"}
    assert not server.requests
    assert_no_token(recipe.out)


def test_training_reads_its_patches(server, recipe):
    mosaic = open_imagery(recipe)
    (patch, *_) = choose_patches(mosaic, 0.6, max_patches=4)
    shared = patch.window.intersection(WINDOW)
    pixels = read_pixels(mosaic, patch)[shared.slices(patch.window)].transpose(2, 0, 1)
    assert np.array_equal(pixels[:3], server.rasters[1].pixels[:, *shared.slices(WINDOW)])


def test_serve_maps_live_and_shows_the_imagery(server, recipe):
    centre = WINDOW.outline().centroid
    with running(open_service(None, recipe, ServiceSettings())) as client:
        for zoom in (19, 15):
            tile = Tile.at(centre.x, centre.y, zoom)
            picture = Image.open(io.BytesIO(client.get(address(tile, "png", "imagery")).content))
            assert np.asarray(picture)[..., 3].any()
        mapped = client.get(address(tile, "geojson"))
    assert "building" in {feature["properties"]["class"] for feature in mapped.json()["features"]}
    assert "SECRET" not in mapped.text


def test_a_service_without_a_token_is_in_the_qgis_project(server, recipe):
    server.token = None
    mapgen.predict(server.address("xyz"), recipe=recipe)
    (layer,) = json.loads((recipe.out / "run.json").read_bytes())["map"]["basemap"]
    assert "/xyz/${z}/${x}/${y}.png" in (recipe.out / layer["file"]).read_text(encoding="utf-8")
