"""The real STAC client and GDAL against a server on loopback."""

import datetime
import json
import logging
import pickle
import socket
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from mapgen.config.recipe import Recipe
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, SourceError
from mapgen.imagery import breaker
from mapgen.imagery.mosaic import open_mosaic
from mapgen.pipeline.imagery import open_imagery
from mapgen.sources.naip import find_scenes
from mapgen.sources.tokens import signer_for
from tests.support.naip import serve_naip
from tests.support.rasters import WEST, scene, window_at, write_raster

RGB = scene(512, 512)
NEAR = window_at(600, 3000).outline()
COG = {"driver": "COG", "blocksize": 128, "compress": "deflate"}


@pytest.fixture
def naip():
    with serve_naip() as server:
        yield server


@pytest.fixture(scope="module")
def tile(tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("naip") / "m_1_.6.tif", RGB, **COG)


def stream(naip, tmp_path, **settings):
    return open_imagery(Recipe(bbox=NEAR.bounds, sources=naip.settings(tmp_path, **settings)))


def ids(naip, tmp_path, *, year=None, area=NEAR):
    return sorted(scene.id for scene in find_scenes(area, naip.settings(tmp_path), year=year))


def block(row, col):
    return window_at(128, 128, west=WEST + col * 76.8, north=3_750_000 - row * 76.8)


def test_a_scene_is_read_by_ranges_as_the_local_file_is(naip, tile, tmp_path):
    url = naip.add(tile, date="2020-05-17", item_id="ca_m_1_.6_20200517")
    mosaic = pickle.loads(pickle.dumps(stream(naip, tmp_path)))
    (image,) = mosaic.images
    assert (image.id, image.uri, image.date) == ("ca_m_1_.6_20200517", url, datetime.date(2020, 5, 17))
    assert not naip.requests("blob")
    assert mosaic.extent(window_at(512, 512).expand(9)) == window_at(512, 512)
    assert np.array_equal(mosaic.read(block(2, 1)).rgb, RGB[:, 256:384, 128:256])
    assert sum(entry["bytes"] for entry in naip.requests("blob")) < tile.stat().st_size / 4
    assert {entry["agent"].split("/")[0] for entry in naip.requests()} == {"mapgen"}


def test_every_page_is_followed(naip, tile, tmp_path):
    naip.set(page_size=2)
    for number in range(5):
        naip.add(tile, item_id=str(number))
    assert ids(naip, tmp_path) == list("01234")
    assert len(naip.requests("search")) == 3


@pytest.fixture
def two_states(naip, tile, tmp_path):
    east = write_raster(tmp_path / "east.tif", RGB[:, :100, :100], west=WEST + 300)
    for year in (2018, 2022, 2020):
        naip.add(tile, date=f"{year}-06-01", item_id=f"ca{year}")
    naip.add(east, date="2019-06-01", state="nv", item_id="nv2019")
    naip.add(east, date="2021-01-09", state="nv", item_id="nv2020", properties={"naip:year": "2020"})
    return naip


def test_each_state_gives_its_newest_year_or_the_one_asked_for(two_states, tmp_path):
    assert ids(two_states, tmp_path) == ["ca2022", "nv2020"]
    assert ids(two_states, tmp_path, year=2020) == ["ca2020", "nv2020"]


@pytest.mark.parametrize(("year", "lacking"), [(2018, "NV"), (2021, "CA and NV")])
def test_a_year_that_was_not_flown_lists_those_that_were(two_states, tmp_path, year, lacking):
    message = f"of {lacking} from {year}: CA has 2018, 2020, 2022; NV has 2019, 2020"
    with pytest.raises(InputError, match=message):
        ids(two_states, tmp_path, year=year)


def test_a_neighbours_overlap_does_not_block_a_year(two_states, tmp_path):
    assert ids(two_states, tmp_path, year=2018, area=window_at(500, 510).outline()) == ["ca2018"]


def test_ground_without_naip(naip, tmp_path):
    with pytest.raises(InputError, match="contiguous US"):
        ids(naip, tmp_path, area=shapely.box(2, 48, 3, 49))
    with pytest.raises(InputError, match="latitude first: swap it to -72,42,-71,43"):
        ids(naip, tmp_path, area=shapely.box(42, -72, 43, -71))


def test_scenes_in_two_zones(naip, tmp_path):
    for zone, west in ((17, 768_269), (18, 231_431)):
        layout = {"crs": f"EPSG:269{zone}", "west": west, "north": 4_057_292, "resolution": 1}
        naip.add(write_raster(tmp_path / f"{zone}.tif", RGB[:, :300, :300], **layout, **COG))
    box = (-78.001, 36.6212, -77.999, 36.6222)
    mosaic = open_imagery(Recipe(bbox=box, sources=naip.settings(tmp_path)))
    local = open_mosaic([tmp_path], area=shapely.box(*box))
    cells = list(mosaic.cells(0.6, 256))
    assert cells == list(local.cells(0.6, 256))
    assert {cell.grid.zone for cell in cells} == {17, 18}
    assert all(np.array_equal(mosaic.read(cell).rgb, local.read(cell).rgb) for cell in cells)


@pytest.mark.parametrize(
    "wrong", [{"proj:epsg": 26910}, {"proj:epsg": 1}, {"proj:transform": None, "gsd": None}]
)
def test_the_file_is_believed_over_its_item(naip, tile, tmp_path, wrong):
    naip.add(tile, properties=wrong)
    assert np.array_equal(stream(naip, tmp_path).read(window_at(512, 512)).rgb, RGB)


def test_another_catalogue_needs_only_settings(naip, tile, tmp_path):
    for year in (2015, 2023):
        naip.add(
            tile, date=f"{year}-03-01", item_id=f"y{year}", properties={"naip:state": None, "naip:year": None}
        )
    items = [
        item | {"collection": "ortho", "assets": {"visual": item["assets"]["image"]}} for item in naip.items
    ]
    naip.set(items=items, signed=False)
    with pytest.raises(InputError, match=r"sources\.asset: visual"):
        stream(naip, tmp_path, collection="ortho", token_url=None)
    mosaic = stream(naip, tmp_path, collection="ortho", asset="visual", token_url=None)
    assert [image.id for image in mosaic.images] == ["y2023", "y2015"]
    assert mosaic.read(block(0, 0)).valid.all()
    assert not naip.requests("token")


@pytest.mark.parametrize(
    "change", [{"geometry": None}, {"properties": []}, {"assets": {"image": {"href": "file:///a.tif"}}}]
)
def test_an_item_that_is_not_valid(naip, tile, tmp_path, change):
    naip.add(tile)
    naip.set(items=[naip.items[0] | change])
    with pytest.raises(SourceError, match="not valid STAC"):
        ids(naip, tmp_path)


def test_a_busy_catalogue_is_asked_again_after_the_pause_that_it_wants(naip, tile, tmp_path):
    naip.add(tile, item_id="a")
    naip.fail("search", 429, 504, "drop")
    assert ids(naip, tmp_path) == ["a"]
    first, second, *_ = naip.requests("search")
    assert second["time"] - first["time"] >= 1


@pytest.mark.parametrize(
    ("faults", "asked", "message"),
    [
        ([None] + [504] * 9, 5, "HTTP 504"),
        ([None, "html"], 2, "not answer as a STAC API"),
        (["repeat"] * 9, 2, "same page"),
        (["drop"] * 9, 4, "connection failed"),
        ([404], 1, "HTTP 404"),
    ],
)
def test_a_search_that_fails_halfway_gives_no_partial_list(naip, tile, tmp_path, faults, asked, message):
    naip.set(page_size=1)
    for name in "ab":
        naip.add(tile, item_id=name)
    naip.fail("search", *faults)
    with pytest.raises(SourceError, match=message):
        ids(naip, tmp_path)
    assert len(naip.requests("search")) == asked


def test_a_silent_or_absent_server_does_not_hang_the_job(naip, tmp_path):
    naip.fail("search", "hang")
    with pytest.raises(SourceError, match="did not answer in time"):
        stream(naip, tmp_path, timeout_s=0.2, retries=0)
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(SourceError, match="Check the address"):
            stream(naip, tmp_path, stac_url=f"http://127.0.0.1:{bound.getsockname()[1]}")


def test_tokens_that_expire_in_mid_run_are_renewed_and_never_logged(naip, tile, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "rasterio")
    naip.add(tile)
    mosaic = stream(naip, tmp_path)
    for row in range(4):
        assert np.array_equal(mosaic.read(block(row, 0)).rgb, RGB[:, row * 128 : row * 128 + 128, :128])
        naip.expire_tokens()
    assert 403 in {entry["status"] for entry in naip.requests("blob")}
    assert len(naip.requests("token")) == 4
    assert "SECRET" not in caplog.text
    assert b"SECRET" not in pickle.dumps(mosaic)


def test_a_token_is_shared_until_it_is_nearly_over(naip, tile, tmp_path):
    url, sign = naip.add(tile), signer_for(naip.settings(tmp_path))
    naip.set(token_life_s=30)
    first = sign(url)
    naip.set(token_life_s=2700)
    assert first != sign(url) == sign(url)


def test_planetary_computer_is_the_only_catalogue_that_is_signed_by_default():
    asked = signer_for(SourceSettings()).token_url("https://naipeuwest.blob.core.windows.net/naip/v002/a.tif")
    assert asked == "https://planetarycomputer.microsoft.com/api/sas/v1/token/naipeuwest/naip"
    assert signer_for(SourceSettings(stac_url="http://127.0.0.1/stac")) is None


@pytest.mark.parametrize("fault", [503, 429, "drop", "cut", "html"])
@pytest.mark.parametrize("good", range(3))
def test_a_read_survives_a_passing_fault(naip, tile, tmp_path, fault, good):
    naip.add(tile)
    naip.fail("token", 503)
    naip.fail("blob", *[None] * good, fault)
    assert np.array_equal(stream(naip, tmp_path).read(window_at(512, 512)).rgb, RGB)


@pytest.mark.parametrize(("status", "most"), [(403, 12), (503, 12), (404, 2)])
def test_a_lasting_fault_names_the_scene_without_its_token(naip, tile, tmp_path, caplog, status, most):
    caplog.set_level(logging.INFO)
    url = naip.add(tile)
    mosaic = stream(naip, tmp_path)
    naip.fail("blob", *[status] * 50)
    with pytest.raises(SourceError, match=f"{url}.*{status}") as caught:
        mosaic.read(block(0, 0))
    assert "SECRET" not in str(caught.getrepr(style="native")) + caplog.text
    assert len(naip.requests("blob")) <= most
    naip.fail("blob")
    assert mosaic.read(block(0, 0)).valid.all()


def test_a_token_service_that_answers_with_a_page(naip, tile, tmp_path):
    naip.add(tile)
    naip.fail("token", "html")
    with pytest.raises(SourceError, match="did not answer with a token"):
        stream(naip, tmp_path).read(block(0, 0))


def test_a_url_is_imagery_and_its_query_stays_private(naip, tile, tmp_path):
    url, settings = naip.add(tile), naip.settings(tmp_path)
    signed = signer_for(settings)(url)
    mosaic = open_mosaic([signed, signed.replace("m_1", "gone")], settings=settings)
    assert np.array_equal(mosaic.read(window_at(512, 512)).rgb, RGB)
    assert [image.uri for image in mosaic.images] == [url]
    assert "404" in mosaic.unreadable[0][1]
    assert "SECRET" not in repr(mosaic.images) + json.dumps(mosaic.unreadable)


def test_older_years_fill_what_the_newest_leaves_out(naip, tile, tmp_path, caplog):
    half = write_raster(tmp_path / "half.tif", 255 - RGB[:, :, :256], **COG)
    naip.add(half, date="2022-06-01", item_id="ca2022")
    for year in (2018, 2020):
        naip.add(tile, date=f"{year}-06-01", item_id=f"ca{year}")
    assert ids(naip, tmp_path, area=window_at(200, 200).outline()) == ["ca2022"]
    assert not caplog.text
    assert ids(naip, tmp_path, area=window_at(512, 512).outline()) == ["ca2020", "ca2022"]
    assert "50.0% of the area comes from 2020" in caplog.text
    rgb = stream(naip, tmp_path).read(window_at(512, 512)).rgb
    assert np.array_equal(rgb, np.concatenate([255 - RGB[:, :, :256], RGB[:, :, 256:]], axis=2))
    assert ids(naip, tmp_path, year=2022) == ["ca2022"]
    assert "2022 covers only part" in caplog.text


@pytest.mark.parametrize(
    ("route", "status", "message"),
    [("blob", 403, "403.*refuses access"), ("blob", 503, "503"), ("token", 403, "HTTP 403")],
)
def test_a_service_that_refuses_us_is_left_alone_for_a_while(
    naip, tile, tmp_path, monkeypatch, route, status, message
):
    for name in "abcdefgh":
        naip.add(tile, item_id=name)
    mosaic = stream(naip, tmp_path)
    naip.fail(route, *[status] * 200)
    mosaic.fingerprint()
    for image in mosaic.images * 20:
        with pytest.raises(SourceError, match=message):
            mosaic.read(block(0, 0), image=image)
    assert len(naip.requests("token")) <= 12
    assert len(naip.requests("blob")) <= 40
    naip.fail(route)
    later = time.monotonic() + breaker.PAUSE_S
    monkeypatch.setattr(breaker, "time", SimpleNamespace(monotonic=lambda: later))
    assert mosaic.read(block(0, 0)).valid.all()


def test_forbidden_scenes_do_not_keep_the_next_from_being_read(naip, tile, tmp_path):
    for name in "abcde":
        naip.add(tile, item_id=name)
    mosaic = stream(naip, tmp_path)
    naip.fail("blob", *[403] * 200)
    for image in mosaic.images[:-1]:
        with pytest.raises(SourceError, match="403"):
            mosaic.read(block(0, 0), image=image)
    naip.fail("blob")
    assert mosaic.read(block(0, 0), image=mosaic.images[-1]).valid.all()


def test_one_missing_scene_does_not_pause_the_others(naip, tile, tmp_path):
    gone = naip.add(tile, item_id="a")
    naip.add(tile, item_id="b")
    naip.set(files={path: file for path, file in naip.files.items() if not gone.endswith(path)})
    mosaic = stream(naip, tmp_path)
    for _ in range(20):
        with pytest.raises(SourceError, match="404"):
            mosaic.read(block(0, 0))
    assert len(naip.requests("blob")) <= 4
    assert mosaic.read(block(0, 0), image=mosaic.images[1]).valid.all()


def test_one_setting_makes_both_clients_trust_a_certificate(tile, tmp_path, monkeypatch):
    certificate, key = tmp_path / "proxy.pem", tmp_path / "proxy.key"
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    names += ["-keyout", key, "-out", certificate]
    subprocess.run([*command, *names], check=True, capture_output=True)
    for name in ("CURL_CA_BUNDLE", "GDAL_CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with serve_naip(certificate, key) as naip:
        url = naip.add(tile)
        assert stream(naip, tmp_path).read(block(0, 0)).valid.all()
        monkeypatch.delenv("REQUESTS_CA_BUNDLE")
        with pytest.raises(InputError, match=r"certificate.*REQUESTS_CA_BUNDLE"):
            open_mosaic([url], settings=naip.settings(tmp_path))
