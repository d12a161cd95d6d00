import json
import socket
import tempfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import torch
from affine import Affine

from mapgen.config.recipe import Recipe
from mapgen.config.service import ServiceSettings
from mapgen.pipeline.api import predict
from mapgen.service.state import open_service
from mapgen.service.xyz import Tile
from tests.support import scenes
from tests.support.rasters import NORTH, WEST, scene, write_raster
from tests.support.service import HOUSES, address, running, service_for


def post(client, path, name=None):
    return client.post("/v1/predict", files={"image": (name or path.name, path.read_bytes())})


def assert_refused(reply, status, cause):
    assert (reply.status_code, reply.headers["Content-Type"]) == (status, "application/json")
    assert cause in reply.json()["detail"]
    assert tempfile.gettempdir() not in reply.text
    assert "mapgen-" not in reply.text


def sparse(path, width, height, transform, **options):
    """A header that promises pixels, and holds none."""
    layout = {"count": 3, "dtype": "uint8", "crs": "EPSG:26911", "tiled": True, "sparse_ok": True} | options
    rasterio.open(path, "w", "GTiff", width, height, transform=transform, **layout).close()
    return path


@pytest.fixture
def house(tmp_path):
    return scenes.write_scene(tmp_path / "house.tif", (128, 128), HOUSES[:1])


@pytest.mark.parametrize("stretch", [None, False])
def test_the_recipe_decides_whether_a_dark_upload_is_stretched(town, tmp_path, caplog, stretch):
    dark = write_raster(tmp_path / "dark.tif", scene(128, 128) // 5)
    recipe = Recipe(model=town.model, sources={"stretch": stretch})
    with running(open_service(None, recipe, ServiceSettings())) as client:
        assert post(client, dark).status_code == 200
    assert ("is stretched" in caplog.text) == (stretch is None)


def test_gives_what_predict_writes(live, town, tmp_path):
    predict(town.image, model=town.model, out=tmp_path)
    written = [
        feature
        for name in ("buildings", "roads")
        for feature in json.loads((tmp_path / f"{name}.geojson").read_bytes())["features"]
    ]
    reply = post(live, town.image)
    assert reply.headers["Content-Type"] == "application/geo+json"
    assert len(written) > len(HOUSES)
    assert sorted(reply.json()["features"], key=str) == sorted(written, key=str)


def test_uploads_and_tiles_run_the_network_on_one_thread_as_predict_does(town, house):
    # With more threads, sums are taken in another order, and a few outlines get other ids.
    service, threads = service_for(model=town.model, imagery=[house]), []
    content, before = service.content.latest, torch.get_num_threads()
    content.mapper.predictor._network.register_forward_pre_hook(
        lambda *_: threads.append(torch.get_num_threads())
    )
    torch.set_num_threads(2)
    try:
        with running(service) as client:
            assert post(client, house).json()["features"]
            assert client.get(address(Tile.at(*content.map.info.centre, 15), "geojson")).json()["features"]
    finally:
        torch.set_num_threads(before)
    assert set(threads) == {1}


def test_blank_ground_gives_an_empty_collection(live, tmp_path):
    blank = write_raster(tmp_path / "blank.tif", np.zeros((3, 100, 100), np.uint8), nodata=0)
    assert post(live, blank).json() == {"type": "FeatureCollection", "features": []}


@pytest.mark.parametrize(
    ("name", "image_id"),
    [
        ("Vue aérienne [1].TIF", "Vue aérienne [1]"),
        ("../../up.tif", "up"),
        ("no suffix", "no suffix"),
        ("a*b?.tif", "a_b_"),
        ("..", "upload"),
        ("nul.tif", "upload"),
        ("x" * 300 + ".tif", "upload"),
    ],
)
def test_the_name_only_names_the_image(live, house, name, image_id):
    (feature,) = post(live, house, name).json()["features"]
    assert feature["properties"]["image_id"] == image_id


def test_a_vrt_is_refused_whatever_its_name(live, house, tmp_path):
    rasterio.shutil.copy(house, tmp_path / "link.vrt", driver="VRT")
    assert_refused(post(live, tmp_path / "link.vrt", "link.tif"), 422, "link.tif is not a GeoTIFF")


def test_a_tiff_that_names_another_file_is_refused(live, house, town):
    with rasterio.open(house, "r+") as dataset:
        dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(town.image))
    assert_refused(post(live, house), 422, "refers to another file")


@pytest.mark.parametrize(
    ("kept_bytes", "cause"), [(0, "not a GeoTIFF"), (20, "cut short"), (9000, "Cannot read")]
)
def test_a_file_that_is_cut_short_is_named(live, house, kept_bytes, cause):
    house.write_bytes(house.read_bytes()[:kept_bytes])
    reply = post(live, house)
    assert_refused(reply, 422, cause)
    assert "house.tif" in reply.text


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_plain_tiff_is_refused(live, tmp_path):
    plain = write_raster(tmp_path / "plain.tif", scene(), crs=None, transform=None)
    assert_refused(post(live, plain), 422, "no georeference")


@pytest.mark.parametrize(
    ("side_px", "resolution_m", "cause"),
    [
        (40_000, 0.6, "at the model's 0.6 m"),
        (4000, 4, "at the model's 0.6 m"),
        (100_000, 0.01, "Resample it"),
    ],
)
def test_pixels_are_counted_before_decoding(town, tmp_path, side_px, resolution_m, cause):
    transform = Affine(resolution_m, 0, WEST, 0, -resolution_m, NORTH)
    large = sparse(tmp_path / "large.tif", side_px, side_px, transform, blockxsize=4096, blockysize=4096)
    with running(service_for(model=town.model, max_upload_mpx=20)) as client:
        assert_refused(post(client, large), 413, cause)


def test_bytes_are_limited_with_and_without_a_length(town, house):
    with running(service_for(model=town.model, max_upload_mb=0.01)) as client:
        assert_refused(post(client, house), 413, "over 0.01 MB")
        form = client.build_request("POST", "/v1/predict", files={"image": house.read_bytes()})
        headers = {"Content-Type": form.headers["Content-Type"]}
        assert_refused(
            client.post("/v1/predict", content=iter([form.read()]), headers=headers), 413, "0.01 MB"
        )


def test_a_stalled_upload_gives_up_its_place(town):
    with running(service_for(model=town.model, upload_idle_s=0.2, upload_queue=1)) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as stalled:
            stalled.sendall(
                b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
                b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
            )
            assert stalled.recv(100).startswith(b"HTTP/1.1 408")
        assert 'mapgen_queued{queue="upload"} 0.0' in client.get("/metrics").text


def test_the_field_must_hold_a_file(live, house):
    for arguments in (
        {},
        {"data": {"image": str(house)}},
        {"files": {"photo": house.read_bytes()}},
        {"content": house.read_bytes()},
    ):
        assert_refused(live.post("/v1/predict", **arguments), 422, "multipart field `image`")
    malformed = {"content": b"nonsense", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}
    assert live.post("/v1/predict", **malformed).status_code == 400
