import random
import shutil

import pytest
import shapely

from mapgen.errors import InputError, OutputError, SourceError
from mapgen.pipeline.osm import download_osm
from mapgen.sources.geofabrik import Region, choose_regions
from tests.support.osm_files import GROUND, HAMLET_SIZES, hamlet, read, ring, sizes
from tests.support.osm_servers import GeofabrikServer, OverpassServer

STATE = GROUND.buffer(1)


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    """Large enough that half of it has reached the disk when a transfer breaks."""
    data, noise = hamlet(), random.Random(0)
    for _ in range(1500):
        data.way([(0, 0), (1, 1)], {"note": noise.randbytes(120).hex()})
    return data.save(tmp_path_factory.mktemp("state") / "state.osm.pbf")


def entries(cache):
    return sorted(cache.rglob("*.osm.pbf"))


def test_downloads_an_extract_once(extract, tmp_path):
    with GeofabrikServer({"us/california": (STATE, extract)}) as server:
        files = download_osm(GROUND, server.settings(tmp_path))
    assert [file.read_bytes() for file in files] == [extract.read_bytes()]
    assert download_osm(GROUND.buffer(0.1), server.settings(tmp_path)) == files  # the server is gone by now


def test_objects_that_neighbouring_extracts_share_come_once(tmp_path):
    west, south, east, north = GROUND.bounds
    middle, more = (west + east) / 2, hamlet()
    more.way(ring(280, 10, 290, 15), {"building": "yes"})
    regions = {
        "us/west": (
            shapely.box(west - 1, south - 1, middle, north + 1),
            hamlet().save(tmp_path / "west.osm.pbf"),
        ),
        "us/east": (
            shapely.box(middle, south - 1, east + 1, north + 1),
            more.save(tmp_path / "east.osm.pbf"),
        ),
    }
    with GeofabrikServer(regions) as server:
        files = download_osm(GROUND, server.settings(tmp_path / "cache"))
    assert sizes(read(tmp_path, *files)) == ([50, *HAMLET_SIZES[0]], HAMLET_SIZES[1])


@pytest.mark.parametrize("checksums", [True, False, "stale"])
@pytest.mark.parametrize("fault", ["cut", "html", "flipped byte", 503])
def test_a_broken_download_does_not_poison_the_cache(extract, tmp_path, fault, checksums):
    with GeofabrikServer({"us/a": (STATE, extract)}, faults=[fault] * 3, checksums=checksums) as server:
        settings = server.settings(tmp_path, retries=1)
        with pytest.raises(SourceError, match="a-latest"):
            download_osm(GROUND, settings)
        assert len(server.downloads) == 2
        assert entries(tmp_path) == []
        (file,) = download_osm(GROUND, settings)
    assert file.read_bytes() == extract.read_bytes()
    assert not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_run_goes_on_from_half_a_file(extract, tmp_path, ranges):
    with GeofabrikServer({"us/a": (STATE, extract)}, faults=["cut"], ranges=ranges) as server:
        with pytest.raises(SourceError):
            download_osm(GROUND, server.settings(tmp_path, retries=0))
        (file,) = download_osm(GROUND, server.settings(tmp_path, retries=0))
    assert server.downloads[1][1] not in (None, "bytes=0-")
    assert file.read_bytes() == extract.read_bytes()


def test_half_of_an_older_extract_is_not_finished_with_a_newer(extract, tmp_path):
    with GeofabrikServer({"us/a": (STATE, extract)}, faults=["cut"]) as server:
        with pytest.raises(SourceError):
            download_osm(GROUND, server.settings(tmp_path / "cache", retries=0))
        newer = hamlet().save(tmp_path / "newer.osm.pbf")
        server.regions["us/a"] = (STATE, newer)
        (file,) = download_osm(GROUND, server.settings(tmp_path / "cache", retries=0))
    assert file.read_bytes() == newer.read_bytes()
    assert not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize("fault", ["html", "cut", 404])
def test_a_broken_index_is_not_kept(extract, tmp_path, fault):
    with GeofabrikServer({"us/a": (STATE, extract)}, index_faults=[fault]) as server:
        with pytest.raises(SourceError, match="index-v1"):
            download_osm(GROUND, server.settings(tmp_path, retries=0))
        assert len(download_osm(GROUND, server.settings(tmp_path, retries=0))) == 1


def test_an_extract_that_moved_renews_the_index(extract, tmp_path):
    with GeofabrikServer({"us/old": (STATE, extract)}, faults=[404]) as server:
        with pytest.raises(SourceError, match="HTTP 404"):
            download_osm(GROUND, server.settings(tmp_path))
        server.regions = {"us/new": (STATE, extract)}
        assert download_osm(GROUND, server.settings(tmp_path))[0].name.startswith("us-new")


def test_the_index_cannot_name_a_file_outside_the_cache(extract, tmp_path):
    with GeofabrikServer({"us/..x/a": (STATE, extract)}) as server:
        (file,) = download_osm(GROUND, server.settings(tmp_path))
    assert file.parent == tmp_path / "geofabrik"


def test_checks_the_disk_first(extract, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=50_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with (
        GeofabrikServer({"us/a": (STATE, extract)}) as server,
        pytest.raises(OutputError, match="Free space"),
    ):
        download_osm(GROUND, server.settings(tmp_path))


REGIONS = [
    Region(name, "", shapely.box(*bounds))
    for name, bounds in {
        "country": (-5, -5, 40, 20),
        "west": (-1, -1, 21, 11),
        "coast": (0, 0, 10.1, 10),
        "coast-north": (0, 4.9, 10.1, 10),
        "coast-south": (0, 0, 10.1, 5.1),
        "desert": (9.9, 0, 20, 10),
        "district": (14, 4, 16, 6),
    }.items()
]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((1, 1, 2, 2), {"coast-south"}),
        ((9, 1, 11, 2), {"coast-south", "desert"}),
        ((9.95, 1, 11, 2), {"desert"}),
        ((-3, 1, 2, 2), {"coast-south"}),
        ((14.5, 4.5, 15, 5), {"district"}),
        ((13, 3, 15, 5), {"desert"}),
        ((0, 0, 9, 10), {"coast-north", "coast-south"}),
    ],
)
def test_chooses_the_smallest_extracts(bounds, expected):
    assert {region.id for region in choose_regions(REGIONS, shapely.box(*bounds))} == expected


def test_an_area_in_no_extract_is_bad_input():
    with pytest.raises(InputError, match="--osm"):
        choose_regions(REGIONS, shapely.box(50, 50, 51, 51))


def test_a_stale_checksum_costs_one_download(extract, tmp_path, caplog):
    with GeofabrikServer({"us/a": (STATE, extract)}, checksums="stale") as server:
        (file,) = download_osm(GROUND, server.settings(tmp_path))
    assert (file.read_bytes(), len(server.downloads)) == (extract.read_bytes(), 1)
    assert "does not match its .md5" in caplog.text


def test_it_stands_in_for_a_busy_overpass_also_when_the_job_resumes(extract, tmp_path, caplog):
    with (
        OverpassServer(extract, faults=[429, 504]) as overpass,
        GeofabrikServer({"us/a": (STATE, extract)}) as server,
    ):
        settings = overpass.settings(
            tmp_path, retries=1, geofabrik_url=server.settings(tmp_path).geofabrik_url
        )
        files = download_osm(GROUND, settings)
        assert download_osm(GROUND, settings) == files
    assert [file.read_bytes() for file in files] == [extract.read_bytes()]
    assert len(overpass.requests) == 2
    assert "Taking a Geofabrik extract" in caplog.text
