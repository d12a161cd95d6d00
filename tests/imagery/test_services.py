"""Imagery services on loopback, with the faults that the real ones have."""

import datetime
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely

from mapgen.errors import InputError, LimitError, SourceError
from mapgen.imagery import services
from mapgen.imagery.mosaic import open_mosaic
from mapgen.sources.arcgis_catalogue import parse_day
from mapgen.sources.service_urls import service_kind
from mapgen.sources.services import describe_service
from tests.support.imagery_services import PATHS, ImageryServer, Raster, arcgis_error, encode, wms_error
from tests.support.loopback import SIGN_IN_PAGE
from tests.support.rasters import NORTH, WEST, scene, window_at, write_raster

RGB = scene(400, 400)
WHOLE = window_at(400, 400)
INNER = WHOLE.expand(-20)


@pytest.fixture(scope="module")
def ortho(tmp_path_factory):
    return Raster(write_raster(tmp_path_factory.mktemp("ortho") / "a.tif", RGB), "2024-06-18")


@pytest.fixture
def server(ortho):
    with ImageryServer({1: ortho}) as server:
        yield server


@pytest.fixture
def open_service(server, tmp_path):
    def opened(kind, query="", *, window=INNER, year=None, bands=None, cache="cache", **changes):
        settings = server.settings(tmp_path / cache, **{"request_px": 256} | changes)
        address = server.address(kind, query)
        return open_mosaic([address], area=window.outline(), settings=settings, year=year, bands=bands)

    return opened


def error_of(mosaic, expected=RGB):
    pixels = mosaic.read(INNER)
    assert pixels.valid.all()
    return np.abs(pixels.rgb.astype(int) - expected[:, *INNER.slices(WHOLE)]).mean()


@pytest.mark.parametrize("kind", PATHS)
def test_each_kind_gives_the_files_pixels_once_and_then_from_the_cache(server, open_service, kind):
    server.token = "SECRET+/="
    mosaic = open_service(kind, "token=SECRET%2B%2F%3D")
    # A shift of half a pixel would give 4.
    assert error_of(pickle.loads(pickle.dumps(mosaic))) < (0.01 if kind in ("image", "map", "wms") else 1.2)
    assert len(server.images) == len(set(server.images)) == mosaic.source.count_requests()
    assert "SECRET" not in repr(mosaic.images)
    server.images.clear()
    server.token = "renewed"
    again = open_service(kind, "token=renewed")
    assert np.array_equal(again.read(INNER).rgb, mosaic.read(INNER).rgb)
    assert again.fingerprint() == mosaic.fingerprint()
    assert not server.images


@pytest.mark.parametrize("version", ["1.1.1", "1.3.0"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "CRS:84", "EPSG:3857", "EPSG:2229"])
def test_a_wms_in_any_crs_and_axis_order(server, open_service, version, crs):
    server.wms_version, server.crs_names = version, ["EPSG:27700", crs]
    assert error_of(open_service("wms")) < 1.2


@pytest.mark.parametrize("kind", ["wms", "xyz"])
def test_a_pixel_depends_on_no_window_or_thread(server, open_service, kind):
    server.latency_s = 0.02
    whole = open_service(kind, cache="other").read(INNER)
    mosaic = open_service(kind, request_px=256, service_connections=2)
    server.most_active = 0
    with ThreadPoolExecutor(8) as pool:
        for part in pool.map(mosaic.read, [INNER.intersection(cell) for cell in INNER.cells(100)]):
            assert np.array_equal(part.rgb, whole.rgb[:, *part.window.slices(INNER)])
    assert server.most_active <= 2


@pytest.mark.parametrize("kind", ["image", "wms"])
def test_the_servers_largest_image_is_respected(server, open_service, kind):
    server.max_px = 200
    assert error_of(open_service(kind, request_px=1024)) < 0.01


def test_a_limit_that_the_server_does_not_state(server, open_service):
    server.max_px, server.about = 300, {"maxImageHeight": None}
    assert error_of(open_service("image", request_px=1024)) < 0.01
    server.max_px = 100
    with pytest.raises(SourceError, match=r"exceeds the size limit.*sources\.request_px"):
        open_service("image", cache="other")
    assert error_of(open_service("image", request_px=100)) < 0.01


FAULTS = {
    "ArcGIS's error": (arcgis_error(500, "Error exporting image"), "Error exporting image"),
    "OGC's error": (wms_error("The database is down"), "The database is down"),
    "a web page": (SIGN_IN_PAGE, "did not answer with an image"),
    "nothing": ((200, "image/png", b""), "did not answer with an image"),
    "half a PNG": ((200, "image/png", encode(RGB[:, :256, :256])[:50_000]), "damaged image"),
    "half a JPEG": ((200, "image/jpeg", encode(RGB[:, :256, :256], "JPEG")[:9000]), "damaged image"),
    "a bad gateway": ((502, "text/html", b"<html/>"), "HTTP 502"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_is_never_ground_and_never_cached(server, open_service, fault):
    answer, message = FAULTS[fault]
    mosaic = open_service("wms")
    server.spoil = lambda _: answer
    with pytest.raises(SourceError, match=message):
        mosaic.read(INNER)
    server.spoil, server.faults = lambda _: None, [None, answer, "cut"]
    assert error_of(open_service("wms", service_connections=1)) < 0.01


def test_an_image_of_another_size_is_refused(server, open_service):
    server.spoil = lambda _: (200, "image/png", encode(RGB[:, :100, :100]))
    with pytest.raises(SourceError, match="100 x 100 pixels for 256 x 256"):
        open_service("wms")


def test_a_service_that_is_down_gets_few_requests(server, open_service):
    mosaic = open_service("wms", request_px=128)
    server.requests.clear()
    server.faults = [503] * 1000
    for _ in range(30):
        with pytest.raises(SourceError, match="503"):
            mosaic.read(INNER)
    assert len(server.requests) < 3 * mosaic.source.count_requests()


@pytest.mark.parametrize(
    ("kind", "background"), [("image", 0), ("wms", None), ("wms", 255), ("xyz", 0), ("xyz", 255)]
)
def test_blank_ground_beside_the_imagery_is_not_valid(server, open_service, tmp_path, kind, background):
    far = Raster(write_raster(tmp_path / "far.tif", RGB[:, :9, :9], west=WEST + 900))
    server.rasters[2], server.background, server.about = far, background, {"capabilities": "Image"}
    wide = window_at(300, 900, north=NORTH - 30)
    valid = open_service(kind, window=wide).read(wide).valid
    assert valid[:, 20:380].all()
    assert not valid[:, 403:].any()


def test_a_black_reply_is_asked_for_again_by_the_next_job(server, open_service, caplog):
    server.spoil = lambda _: (200, "image/png", encode(np.zeros((3, 256, 256), np.uint8)))
    assert not open_service("image").read(INNER).valid.any()
    assert caplog.text.count("blank images") == 1
    server.spoil = lambda _: None
    assert error_of(open_service("image")) < 0.01


@pytest.fixture
def flights(server, tmp_path):
    """The server's own order puts the oldest on top."""
    west_half = write_raster(tmp_path / "new.tif", 255 - RGB[:, :, :200])
    old, grey = (write_raster(tmp_path / f"{n}.tif", RGB // n) for n in (2, 3))
    server.rasters = {
        7: Raster(west_half, "2025-05-01"),
        1: server.rasters[1],
        2: Raster(old, "2020-07-04"),
        9: Raster(grey, "2026-01-01", category=2),
    }
    server.page_size = 2


def test_flights_are_pinned_and_dated_and_the_newest_wins(flights, open_service):
    mosaic = open_service("image")
    assert [(image.id, str(image.date)) for image in mosaic.images] == [
        ("conus_2025-05-01", "2025-05-01"),
        ("conus_2024-06-18", "2024-06-18"),
    ]
    assert error_of(mosaic, np.concatenate([255 - RGB[:, :, :200], RGB[:, :, 200:]], axis=2)) < 0.01


def test_a_year_chooses_the_flight(flights, open_service):
    assert error_of(open_service("image", year=2020), RGB // 2) < 0.01
    with pytest.raises(InputError, match="from 2022, only 2020, 2024, 2025"):
        open_service("image", year=2022)


def test_more_rasters_than_the_server_mosaics_at_once(server, open_service, tmp_path):
    server.rasters = {
        n: Raster(
            write_raster(tmp_path / f"{n}.tif", RGB[:, :, n * 50 : n * 50 + 50], west=WEST + 30 * n),
            "2024-06-18",
        )
        for n in range(8)
    }
    server.about = {"maxMosaicImageCount": 2}
    assert error_of(open_service("image")) < 0.01


def test_a_catalogue_that_refuses_queries_leaves_the_flight_unpinned(server, open_service, caplog):
    server.faults = [None, arcgis_error(400, "Requested operation is not supported")]
    assert [image.date for image in open_service("image").images] == [None]
    assert "not pinned" in caplog.text


@pytest.mark.parametrize("value", [1718733600000, 20240618, "20240618", "2024-06-18T18:00:00Z", "6/18/2024"])
def test_dates_as_catalogues_store_them(value):
    assert parse_day(value) == datetime.date(2024, 6, 18)


def test_a_wms_is_pinned_to_its_default_time(server, open_service):
    server.about = {
        "dimension": '<Dimension name="time" default="2023-08-01">2021-06-01,2023-08-01</Dimension>'
    }
    assert str(open_service("wms").images[0].date) == server.requests[-1][1]["time"] == "2023-08-01"
    assert (
        str(open_service("wms", "TIME=2021-06-01").images[0].date)
        == server.requests[-1][1]["time"]
        == "2021-06-01"
    )


def test_new_imagery_under_the_same_address_is_noticed(server, open_service, tmp_path, monkeypatch):
    first = open_service("xyz")
    first.read(INNER)
    monkeypatch.setattr(services, "PROBE_AGE_S", -1)
    assert open_service("xyz").fingerprint() == first.fingerprint()
    server.rasters = {1: Raster(write_raster(tmp_path / "new.tif", 255 - RGB))}
    later = open_service("xyz")
    assert later.fingerprint() != first.fingerprint()
    assert error_of(later, 255 - RGB) < 1.2


def test_tiles_that_end_at_a_coarser_zoom_or_are_twice_as_large(server, open_service):
    server.max_zoom, server.tile_px = 17, 512
    mosaic = open_service("xyz")
    assert mosaic.images[0].resolution_m == pytest.approx(0.99, abs=0.01)
    assert error_of(mosaic) < 2.5


def test_bands_are_chosen_by_the_server(server, open_service):
    assert error_of(open_service("image", bands="3,2,1"), RGB[::-1]) < 0.01
    assert error_of(open_service("wms", bands="bgr"), RGB[::-1]) < 0.01
    server.about = {"bandCount": 1}
    with pytest.raises(InputError, match="one band"):
        open_service("image")


def test_too_many_requests_are_refused_before_any_is_made(server, open_service):
    with pytest.raises(LimitError, match=r"takes 9 requests.*limit is 8.*sources\.max_requests"):
        open_service("xyz", max_requests=8)
    with pytest.raises(LimitError, match=r"takes 1,0\d\d,\d{3},\d{3} requests"):
        open_mosaic([server.address("xyz")], area=shapely.box(-125, 24, -66, 50))
    assert not server.requests
    assert open_service("xyz", max_requests=9).images


@pytest.mark.parametrize("kind", ["image", "wms", "xyz"])
def test_a_wrong_token_is_named_but_not_shown(server, open_service, caplog, kind):
    caplog.set_level(logging.DEBUG)
    server.token = "right"
    with pytest.raises(SourceError, match="valid token") as caught:
        open_service(kind, "token=SECRET")
    assert "SECRET" not in "".join([str(caught.value), str(caught.value.__cause__), caplog.text])
    assert len(server.requests) <= 2


def test_a_token_is_not_sent_to_the_host_that_capabilities_name(server, open_service, ortho):
    with ImageryServer({1: ortho}) as other:
        server.about = {"tile_host": other.url}
        assert error_of(open_service("rest wmts", "token=SECRET")) < 1.2
    assert "SECRET" not in repr(other.requests)


def test_a_login_goes_with_the_tiles_that_capabilities_name_on_its_host(server, ortho, tmp_path):
    address = server.address("rest wmts").replace("://", "://me:SECRET@")
    area, settings = INNER.outline(), server.settings(tmp_path)
    assert "//me:SECRET@" in describe_service(address, area, settings).tiles[0].template
    with ImageryServer({1: ortho}) as other:
        server.about = {"tile_host": other.url}
        assert "SECRET" not in describe_service(address, area, settings).tiles[0].template


def test_a_layer_that_stored_tiles_cannot_show_alone_is_warned_of(open_service, caplog):
    open_service("cached map")
    assert "layer is ignored" not in caplog.text
    open_service("cached map", "layers=show:1")
    assert "layer is ignored" in caplog.text


def test_a_layer_must_be_chosen_among_several(server, open_service):
    server.layers = ["ortho 2024", "parcels"]
    with pytest.raises(InputError, match=r"several layers.*ortho 2024, parcels"):
        open_service("wms")
    with pytest.raises(InputError, match="no layer 'roads'"):
        open_service("wms", "layers=roads")
    pasted = "SERVICE=WMS&REQUEST=GetMap&LAYERS=Ortho+2024&BBOX=1,2,3,4&WIDTH=9&HEIGHT=9&SRS=EPSG:4326"
    assert error_of(open_service("wms", pasted)) < 0.01


def test_what_cannot_be_opened(server, open_service):
    with pytest.raises(InputError, match="--bbox, --area or --place"):
        open_mosaic([server.address("image")])
    with pytest.raises(InputError, match="misses"):
        open_service("image", window=window_at(west=WEST + 5000))
    with pytest.raises(InputError, match=r"\{z\}, \{x\} and \{y\}"):
        open_mosaic([f"{server.url}/{{z}}/{{x}}.png"], area=INNER.outline())
    server.about = {"maxImageHeight": "many"}
    with pytest.raises(SourceError, match="describes itself"):
        open_service("image")
    server.faults = [SIGN_IN_PAGE] * 3
    with pytest.raises(SourceError, match="capabilities of a WMS"):
        open_service("wms")


def test_files_and_services_make_one_mosaic(server, tmp_path):
    newer = write_raster(tmp_path / "2025.tif", 255 - RGB[:, :, :200])
    paths = [server.address("image"), newer, server.address("image", "bandIds=0,1,2")]
    mosaic = open_mosaic(paths, area=INNER.outline(), settings=server.settings(tmp_path, request_px=256))
    assert len({image.id for image in mosaic.images}) == 3
    assert len(mosaic.services) == 2
    assert error_of(mosaic, np.concatenate([255 - RGB[:, :, :200], RGB[:, :, 200:]], axis=2)) < 0.01


def test_an_area_in_two_zones(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", RGB, crs="EPSG:4326", west=-114.001, north=34.002, resolution=5e-6
    )
    area = shapely.box(-114.0008, 34.0002, -113.9992, 34.0018)
    local = open_mosaic([path], area=area)
    with ImageryServer({1: Raster(path)}) as server:
        served = open_mosaic(
            [server.address("image")], area=area, settings=server.settings(tmp_path, request_px=256)
        )
        cells = list(served.cells(0.6, 256))
        assert {cell.grid.zone for cell in cells} == {11, 12}
        for ours, theirs in ((served.read(cell), local.read(cell)) for cell in cells):
            assert np.array_equal(ours.valid, theirs.valid)
            assert np.abs(ours.rgb.astype(int) - theirs.rgb).mean() < 1.2


@pytest.mark.parametrize(
    ("address", "kind"),
    [
        ("/rest/services/a/ImageServer/", "arcgis"),
        ("/rest/services/a/MapServer/3?f=pjson", "arcgis"),
        ("/rest/services/a/MapServer/tile/{z}/{y}/{x}", "xyz"),
        ("/rest/services/a/MapServer/WMTS", "wmts"),
        ("/services/a/ImageServer/WMSServer", "wms"),
        ("/cgi-bin/mapserv?map=a.map", "wms"),
        ("/ortho?Service=wmts", "wmts"),
        ("/t/%7Bz%7D/%7Bx%7D/%7By%7D.jpg", "xyz"),
        ("/wms/ortho.tif?token=a", None),
        ("/download?id=7", None),
    ],
)
def test_the_address_tells_the_kind(address, kind):
    assert service_kind(f"https://wms.example.org{address}") == kind
