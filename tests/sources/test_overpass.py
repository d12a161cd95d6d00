from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import requests
import shapely

from mapgen.config.labels import LabelRules
from mapgen.config.sources import SourceSettings
from mapgen.errors import OutputError, SourceError
from mapgen.pipeline.osm import download_osm
from mapgen.sources import overpass
from tests.support.osm_files import GROUND, HAMLET_SIZES, hamlet, read, ring, sizes
from tests.support.osm_servers import OverpassServer

PASSING_FAULTS = ["timeout remark", "partial remark", "html", "half json", "cut", 429, 504]


@pytest.fixture
def osm(tmp_path):
    data = hamlet()
    data.way(ring(9000, 10, 9010, 20), {"building": "yes"})
    data.way(ring(200, 200, 205, 205), {"man_made": "storage_tank"})
    return data.save(tmp_path / "world.osm.pbf")


def test_downloads_the_area_once(osm, tmp_path):
    with OverpassServer(osm) as server:
        settings = server.settings(tmp_path / "cache")
        files = download_osm(GROUND, settings)
    assert sizes(read(tmp_path, *files, near=GROUND.buffer(1))) == HAMLET_SIZES
    assert download_osm(GROUND, settings) == files  # the server is gone by now


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_retried(osm, tmp_path, fault):
    with OverpassServer(osm, faults=[fault, fault]) as server:
        files = download_osm(GROUND, server.settings(tmp_path / "cache"))
    assert len(server.requests) == 3
    assert sizes(read(tmp_path, *files)) == HAMLET_SIZES


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_lasting_fault_never_becomes_labels(osm, tmp_path, fault):
    with OverpassServer(osm, faults=[fault] * 3) as server:
        settings = server.settings(tmp_path / "cache", retries=2)
        with pytest.raises(SourceError, match=r"Cannot get .*127\.0\.0\.1") as raised:
            download_osm(GROUND, settings)
        assert len(server.requests) == 3
        assert ("timed out" in str(raised.value)) == ("remark" in str(fault))
        assert [file.name for file in (tmp_path / "cache").rglob("*.*") if file.suffix != ".lock"] == []
        assert sizes(read(tmp_path, *download_osm(GROUND, settings))) == HAMLET_SIZES


def test_a_silent_server_times_out(osm, tmp_path):
    with OverpassServer(osm, faults=["silence"]) as server, pytest.raises(SourceError, match="in time"):
        download_osm(GROUND, server.settings(tmp_path, retries=0, timeout_s=0.1))


def test_a_refusal_is_not_repeated(osm, tmp_path):
    with OverpassServer(osm, faults=[406]) as server:
        with pytest.raises(SourceError, match="HTTP 406"):
            download_osm(GROUND, server.settings(tmp_path))
        assert len(server.requests) == 1
        assert requests.post(server.url, data={"data": server.requests[0]}, timeout=30).status_code == 406


def test_waits_half_a_minute_after_429(osm, tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=pauses.append))
    with OverpassServer(osm, faults=[429, 429]) as server:
        download_osm(GROUND, server.settings(tmp_path, overpass_wait_s=SourceSettings().overpass_wait_s))
    assert pauses == [30, 30]


def test_jobs_share_a_download_and_never_ask_in_parallel(osm, tmp_path):
    areas = [GROUND, GROUND, GROUND.buffer(0.01), GROUND.buffer(0.02)]
    with OverpassServer(osm) as server, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda area: download_osm(area, server.settings(tmp_path)), areas))
    assert len(server.requests) == 3
    assert not server.saw_parallel_requests


def test_an_entry_damaged_on_disk_is_downloaded_again(osm, tmp_path):
    with OverpassServer(osm) as server:
        (file,) = download_osm(GROUND, server.settings(tmp_path))
        file.write_bytes(file.read_bytes()[:-9])
        assert sizes(read(tmp_path, *download_osm(GROUND, server.settings(tmp_path)))) == HAMLET_SIZES


def test_a_recipes_keys_are_asked_for_as_text(osm, tmp_path):
    table = {"man_made=storage_tank": True, 'a"];out;way["b': True}
    with OverpassServer(osm) as server:
        files = download_osm(GROUND, server.settings(tmp_path), rules=LabelRules(buildings=table))
    assert sizes(read(tmp_path, *files, buildings=table))[0] == [25, 120, 1200]


def test_an_answer_beyond_the_limit_is_refused(osm, tmp_path, monkeypatch):
    monkeypatch.setattr(overpass, "MAX_ANSWER_BYTES", 100)
    with OverpassServer(osm) as server, pytest.raises(SourceError, match="limit"):
        download_osm(GROUND, server.settings(tmp_path))


def test_a_cache_that_cannot_be_made_is_named(osm):
    with OverpassServer(osm) as server, pytest.raises(OutputError, match=r"sources\.cache"):
        download_osm(GROUND, server.settings(osm))


def test_only_small_areas_go_to_overpass():
    settings, chip = SourceSettings(), shapely.box(-118, 34, -117.998, 34.002)
    far_apart = shapely.union(chip, shapely.box(-122, 40, -121.998, 40.002))
    many = shapely.union_all(
        [shapely.box(-118 + step / 10, 34, -117.998 + step / 10, 34.002) for step in range(40)]
    )
    assert overpass.query_boxes(chip, settings) == [(-118.001, 33.999, -117.997, 34.003)]
    assert len(overpass.query_boxes(far_apart, settings)) == 2
    assert overpass.query_boxes(many, settings) is None
    assert overpass.query_boxes(shapely.box(-118, 34, -117.8, 34.2), settings) is None
