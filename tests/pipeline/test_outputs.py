import errno
import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, OutputError
from mapgen.geo import Feature
from mapgen.imagery.gdal_source import gdal_path
from mapgen.pipeline.folder import check_outputs
from mapgen.pipeline.outputs import write_labels
from mapgen.qgis.basemap import _link
from mapgen.store.features import FeatureFile
from mapgen.store.run import read_run
from mapgen.writers import tables
from mapgen.writers.geojson import write_geojson
from mapgen.writers.layers import OutputLayer
from tests.support.maps import (
    GROUND,
    flat_image,
    house,
    metres,
    outline,
    read_features,
    read_properties,
    village,
    write_map,
)
from tests.support.naip import serve_naip
from tests.support.rasters import NORTH, WEST, write_raster

STANDARD = {
    f"{stem}.{suffix}" for stem in ("buildings", "roads", "coverage") for suffix in ("geojson", "qml")
}
STANDARD |= {"map.gpkg", "map.qgz", "basemap_1.xml", "report.html", "run.json", ".mapgen-checksums.json"}


@pytest.fixture
def imagery(tmp_path):
    return [flat_image(tmp_path / "scene.tif")]


@pytest.fixture
def out(tmp_path, imagery):
    found, reference = village()
    write_map(tmp_path / "out", imagery, found, reference=reference, formats=("geoparquet", "flatgeobuf"))
    return tmp_path / "out"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def areas_by_status(out):
    areas = {}
    for polygon in read_features(out / "coverage.geojson"):
        key = polygon["properties"]["status"], polygon["properties"]["image_id"]
        areas.setdefault(key, []).append(metres(shapely.geometry.shape(polygon["geometry"])).area)
    return areas


@pytest.mark.parametrize("stem", ["buildings", "roads"])
def test_every_format_holds_the_same_features(out, stem):
    expected = geopandas.read_file(out / f"{stem}.geojson").set_index("id").sort_index()
    assert sorted(expected.osm_status) == ["mapped", "mapped", "new"]
    for table in (
        geopandas.read_file(out / "map.gpkg", layer=stem),
        geopandas.read_file(out / f"{stem}.fgb"),
        geopandas.read_parquet(out / f"{stem}.parquet"),
    ):
        table = table.set_index("id").sort_index()
        assert table.crs.equals("EPSG:4326", ignore_axis_order=True)
        assert list(table.columns) == list(expected.columns)
        assert list(table.geometry) == list(expected.geometry)
        assert list(table.osm_status) == list(expected.osm_status)
        measures = {"squared": True, "cut": False} if stem == "buildings" else {"width_m": 6.6}
        assert table[list(measures)].to_dict("records") == [measures] * 3


def test_geoparquet_can_be_filtered_by_place(out):
    assert list(geopandas.read_parquet(out / "buildings.parquet", bbox=house(60, 30).geometry.bounds).id) == [
        "b60_30"
    ]


def test_the_record_counts_the_map(out):
    record = read_run(out).map
    assert [record.total("building", status).count for status in ("all", "new", "unconfirmed")] == [3, 1, 1]
    assert [record.total("road", status).length_m for status in ("all", "new", "unconfirmed")] == [
        430,
        150,
        100,
    ]
    assert record.area_km2 == pytest.approx(0.09, rel=1e-3)
    assert [image.id for image in record.images] == ["scene"]
    assert "ODbL" in json.loads((out / "unconfirmed.geojson").read_bytes())["attribution"]


def test_a_later_run_leaves_no_stale_file_and_keeps_the_users(out, imagery):
    turned = flat_image(
        out.parent / "turned.tif", 50, transform=Affine(0.6, 0.1, WEST, 0.1, -0.6, NORTH + 900)
    )
    write_map(out, [*imagery, turned], village()[0], reference=village()[1], formats=("geoparquet",))
    assert (out / "basemap_2.xml").exists()
    (out / "notes.txt").write_text("mine", encoding="utf-8")
    write_map(out, imagery, [])
    assert {path.name for path in out.iterdir()} == STANDARD | {"notes.txt", "work"}
    assert read_features(out / "buildings.geojson") == []
    assert set(pyogrio.list_layers(out / "map.gpkg")[:, 0]) == {
        "buildings",
        "roads",
        "coverage",
        "layer_styles",
    }


@pytest.mark.parametrize(
    ("moves", "fault", "error"),
    [
        (0, OSError(errno.ENOSPC, "full"), OutputError),
        (3, PermissionError(errno.EACCES, "in use"), OutputError),
        (8, KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failure_in_the_swap_leaves_the_earlier_result(out, imagery, monkeypatch, moves, fault, error):
    (out / "roads.qml").write_text("edited", encoding="utf-8")
    before, replace, countdown = contents(out), Path.replace, iter(range(moves, -100, -1))

    def failing(source, target):
        if target.parent == out and source != target and next(countdown) == 0:
            raise fault
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(error):
        write_map(out, imagery, [house(200, 30)])
    assert contents(out) == before
    assert not (out / "edits-1").exists()


def test_ctrl_c_gets_through_gdal(out, monkeypatch):
    batches = tables._batches

    def interrupted(*source):
        yield from batches(*source)
        raise KeyboardInterrupt

    monkeypatch.setattr(tables, "_batches", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tables.write_flatgeobuf(
            out / "a.fgb", OutputLayer("buildings", "Polygon", {}, list), out / "map.gpkg"
        )


def test_a_geopackage_that_is_open_is_named(out, imagery):
    with closing(sqlite3.connect(out / "map.gpkg")) as viewer:
        viewer.execute("PRAGMA journal_mode = WAL")
        viewer.execute("SELECT * FROM buildings").fetchall()
        for attempt in (lambda: check_outputs(out), lambda: write_map(out, imagery, [])):
            with pytest.raises(OutputError, match=r"map\.gpkg.*QGIS holds it open"):
                attempt()
    assert len(read_features(out / "buildings.geojson")) == 3
    write_map(out, imagery, [])
    assert read_features(out / "buildings.geojson") == []


def test_coverage_has_one_outline_for_each_image_and_the_gaps(tmp_path):
    mask = np.full((500, 500), 255, np.uint8)
    mask[200:300, 200:300] = 0
    images = [flat_image(tmp_path / "a.tif", mask=mask), flat_image(tmp_path / "b.tif", west=WEST + 300)]
    write_map(tmp_path / "out", images, [])
    assert areas_by_status(tmp_path / "out") == {
        ("mapped", "a"): [pytest.approx(90_000 - 3600, rel=1e-3)],
        ("mapped", "b"): [pytest.approx(90_000, rel=1e-3)],
        ("no_imagery", None): [pytest.approx(3600, rel=1e-2)],
    }


def test_a_failed_cell_is_a_gap(tmp_path, imagery):
    write_map(tmp_path / "out", imagery, [], failing=[4])
    assert areas_by_status(tmp_path / "out") == {
        ("mapped", "scene"): [pytest.approx(90_000 - 153.6**2, rel=1e-3)],
        ("failed", None): [pytest.approx(153.6**2, rel=1e-3)],
    }


def test_the_basemap_shows_files_of_any_depth_and_leaves_gaps_clear(tmp_path, imagery):
    deep = np.broadcast_to(np.uint16([3000, 2000, 1000])[:, None, None], (3, 50, 50))
    turned = Affine(0.6, 0.1, WEST, 0.1, -0.6, NORTH + 900)
    imagery += [write_raster(tmp_path / "deep.tif", deep, west=WEST + 360, resolution=1.2)]
    imagery += [flat_image(tmp_path / "turned.tif", 50, transform=turned)]
    write_map(tmp_path / "out", imagery, [])

    def colour(east, north):
        for path in (tmp_path / "out").glob("basemap_*.xml"):
            with rasterio.open(path) as basemap:
                (rgba,) = basemap.sample([(WEST + east, NORTH + north)])
            if rgba[3]:
                return tuple(rgba)
        return None

    assert colour(10, -10) == colour(15, 890) == (*GROUND, 255)
    assert colour(370, -10) == (187, 125, 62, 255)
    assert colour(330, -10) is None


@pytest.mark.parametrize(("paths", "expected"), [("relative", "../scene.tif"), ("absolute", "{}/scene.tif")])
def test_the_basemap_names_imagery_as_the_recipe_asks(tmp_path, imagery, paths, expected):
    write_map(tmp_path / "out", imagery, [], imagery_paths=paths)
    source = ElementTree.parse(tmp_path / "out" / "basemap_1.xml").find(".//SourceFilename")
    assert source.text == expected.format(tmp_path.resolve().as_posix())


def test_streamed_imagery_is_named_without_its_token(tmp_path, imagery):
    with serve_naip() as naip:
        url, bbox = naip.add(imagery[0]), house(20, 20, 200, 200).geometry.bounds
        write_map(
            tmp_path / "out", None, [house(30, 30)], recipe=Recipe(bbox=bbox, sources=naip.settings(tmp_path))
        )
    source = ElementTree.parse(tmp_path / "out" / "basemap_1.xml").find(".//SourceFilename")
    assert source.text == f"/vsicurl/{url}"
    assert not any(b"sig=" in content for content in contents(tmp_path / "out").values())


def test_names_stay_text_in_the_project(tmp_path):
    name = "é <b>&'\"x"
    write_map(tmp_path / "out", [flat_image(tmp_path / f"{name}.tif", 64)], [], title="</title>\x01")
    with zipfile.ZipFile(tmp_path / "out" / "map.qgz") as archive:
        project = ElementTree.fromstring(archive.read("map.qgs"))
    assert project.findtext("title") == "</title>\ufffd"
    assert project.findtext(".//maplayer[@type='raster']/layername") == name
    with rasterio.open(tmp_path / "out" / "basemap_1.xml") as basemap:
        assert tuple(basemap.read()[:3, 0, 0]) == GROUND


def test_geojson_is_valid_and_wound_by_the_rfc_after_rounding(tmp_path):
    clockwise = shapely.box(-118, 34, -117.9990000001, 34.001, ccw=False)
    pinched = shapely.Polygon([(0, 0), (1e-4, 1e-4), (2e-4, 0), (2e-4, 2e-4), (1e-4, 1.0001e-4), (0, 2e-4)])
    speck = shapely.box(0, 0, 1e-9, 1e-9)
    count = write_geojson(
        tmp_path / "a.geojson", (Feature("building", s) for s in (clockwise, pinched, speck))
    )
    shapes = [shapely.geometry.shape(f["geometry"]) for f in read_features(tmp_path / "a.geojson")]
    assert count == len(shapes) == 3  # the pinched one falls in two, and the speck is gone
    assert all(shape.is_valid and shape.exterior.is_ccw for shape in shapes)
    assert shapes[0].bounds == (-118, 34, -117.999, 34.001)


def test_labels_keep_their_provenance_and_licence(tmp_path):
    labels = [outline(f"way/{n}", 20 * n, 0) for n in range(3)]
    labels[1].properties.update(source="aligned", shift_east_m=1.2)
    labels[2].properties.update(source="set_aside")
    write_labels(tmp_path, FeatureFile.write(tmp_path / "labels.sqlite", labels))
    assert read_properties(tmp_path / "labels" / "buildings.geojson") == [
        {"class": "building", "source": "osm", "osm_id": "way/0"},
        {"class": "building", "source": "aligned", "osm_id": "way/1", "shift_east_m": 1.2},
    ]
    assert "ODbL" in json.loads((tmp_path / "labels" / "roads.geojson").read_bytes())["attribution"]


@pytest.mark.parametrize("name", ["buildings.parquet", "labels/roads.geojson", "basemap_1.xml"])
def test_a_users_file_of_one_of_our_names_is_refused(tmp_path, name):
    (tmp_path / "labels").mkdir()
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"replace or delete .*{Path(name).name}"):
        check_outputs(tmp_path)


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        *((f"{scheme}://bucket/a.tif", f"/vsi{scheme}/bucket/a.tif") for scheme in ("s3", "gs", "az")),
        ("/vsicurl/https://example.org/a.tif", "/vsicurl/https://example.org/a.tif"),
    ],
)
def test_the_basemap_names_cloud_storage_as_gdal_does(tmp_path, uri, expected):
    assert _link(gdal_path(uri), tmp_path, relative=False) == (expected, False)
