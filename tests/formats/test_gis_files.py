"""Each export is read back with GDAL, or with GeoPandas where pyogrio's GDAL lacks the format."""

import gzip
import logging
import sqlite3
import zipfile
from contextlib import closing

import geopandas
import pandas
import pyogrio
import pytest
import shapely
from pmtiles.reader import MmapSource, Reader, all_tiles
from pyproj import CRS, Transformer

import mapgen
from mapgen.errors import InputError, MapgenError, OutputError
from mapgen.pipeline.export import export_map
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.writers.geojson import OSM_CREDIT
from tests.support.maps import flat_image, house, lonlat, read_features, village, write_map
from tests.support.rasters import NORTH, WEST

ENDINGS = [".gpkg", ".shp", ".shp.zip", ".gdb", ".fgb", ".parquet"]
LAYERS = ("buildings", "roads")
STATE_PLANE_FEET, IMAGERY = "EPSG:2229", "EPSG:26911"
FOOT_M = 1200 / 3937


def read_back(result, name):
    path = result.files[LAYERS.index(name) % len(result.files)]
    if path.suffix == ".parquet":
        return geopandas.read_parquet(path).set_index("id")
    return geopandas.read_file(path, layer=name if len(result.files) == 1 else None).set_index("id")


def on_imagery(shape, crs):
    """In the imagery's own coordinates. Between two systems on NAD83, PROJ has no datum to bridge."""
    source = "EPSG:4269" if CRS(crs).is_geographic else crs
    return shapely.transform(
        shape, Transformer.from_crs(source, IMAGERY, always_xy=True).transform, interleaved=False
    )


def assert_same_features(result, folder, *, within_m=0.01):
    for name in LAYERS:
        frame, features = read_back(result, name), read_features(folder / f"{name}.geojson")
        assert len(frame) == len(features) == getattr(result, name) > 0
        for feature in features:
            fields = feature["properties"]
            row, shape = frame.loc[fields.pop("id")], shapely.geometry.shape(feature["geometry"])
            gap_m = on_imagery(row.geometry, frame.crs).hausdorff_distance(on_imagery(shape, "EPSG:4326"))
            assert gap_m < within_m
            assert {key: None if pandas.isna(row[key]) else row[key] for key in fields} == fields


@pytest.mark.parametrize("crs", [None, STATE_PLANE_FEET])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_format_has_the_features_and_fields_of_the_map(compared_map, tmp_path, ending, crs):
    result = export_map(compared_map, to=tmp_path / "new é" / f"St. Mary's{ending}", crs=crs)
    assert_same_features(result, compared_map)
    roads = read_back(result, "roads")
    assert f"EPSG:{roads.crs.to_epsg()}" == result.crs == (crs or "EPSG:4326")
    assert set(roads.name.dropna()) == {"=SUM(A1)", 'O\'Brien "Peñasco" <&> 路'}
    assert ("length_ft" in roads) == bool(crs)
    if len(result.files) == 1:
        assert sorted(name for name, _ in pyogrio.list_layers(result.files[0])) == list(LAYERS)
    assert not [path for path in (tmp_path / "new é").iterdir() if not path.name.startswith("St. Mary's")]


@pytest.mark.parametrize("crs", [IMAGERY, STATE_PLANE_FEET, "ESRI:102645", 4269])
def test_an_export_on_nad83_lands_on_the_imagery(compared_map, tmp_path, crs):
    frame = read_back(export_map(compared_map, to=tmp_path / "town.gpkg", crs=crs), "buildings")
    roof = shapely.box(WEST + 30, NORTH - 40, WEST + 42, NORTH - 30)
    assert on_imagery(frame.geometry["b30_30"], frame.crs).hausdorff_distance(roof) < 0.01


def test_sizes_come_in_feet_too(compared_map, tmp_path):
    prj = tmp_path / "parcels.prj"
    prj.write_text(CRS(STATE_PLANE_FEET).to_wkt("WKT1_ESRI"), encoding="utf-8-sig")
    result = export_map(compared_map, to=tmp_path / "town.shp", crs=prj)
    assert_same_features(result, compared_map)
    buildings, roads = (read_back(result, name) for name in LAYERS)
    assert list(buildings.area_ft2) == pytest.approx(list(buildings.area), abs=0.06)
    assert list(buildings.area_ft2 * FOOT_M**2) == pytest.approx(list(buildings.area_m2), rel=0.003)
    assert list(roads.length_ft * FOOT_M) == pytest.approx(list(roads.length_m), rel=0.003)
    assert (set(roads.width_ft.dropna()), roads.width_ft.isna().sum()) == ({21.7}, 1)


def test_pmtiles_hold_both_layers_to_a_tiles_precision(compared_map, tmp_path):
    (path,) = export_map(compared_map, to=tmp_path / "town.pmtiles").files
    for name in LAYERS:
        pieces = geopandas.read_file(path, layer=name)
        joined = pieces.dissolve("id").to_crs("EPSG:32611")
        expected = geopandas.read_file(compared_map / f"{name}.geojson").set_index("id").to_crs(joined.crs)
        assert sorted(joined.index) == sorted(expected.index)
        for key, shape in expected.geometry.items():
            assert shape.buffer(0.15).covers(joined.geometry[key])
            assert joined.geometry[key].buffer(0.15).covers(shape)
    assert set(pieces.name.dropna()) == set(expected.name.dropna())
    with path.open("rb") as file:
        reader = Reader(MmapSource(file))
        header, metadata = reader.header(), reader.metadata()
        zooms = {place[0] for place, data in all_tiles(reader.get_bytes) if b"roads" in gzip.decompress(data)}
    assert (zooms, header["clustered"], metadata["attribution"]) == (set(range(10, 17)), True, OSM_CREDIT)
    assert header["min_lon_e7"] / 1e7 == pytest.approx(expected.to_crs(4326).total_bounds[0], abs=1e-5)


def test_decisions_count_before_the_maps_files_show_them(own_map, tmp_path):
    reviewed = ReviewedMap(own_map)
    reviewed.accept(["b30_30", "b90_30"])
    reviewed.reject(["b60_30"])
    drawn = reviewed.draw(lonlat(shapely.box(20, 150, 35, 160))).feature_id

    def exported(**options):
        return read_back(export_map(own_map, to=tmp_path / "town.shp", **options), "buildings")

    everything = exported()
    assert set(everything.index) == {"b30_30", "b90_30", "b200_20", drawn}
    assert set(everything.outdated) == {False}
    assert set(exported(only="new").index) == {"b90_30", "b200_20", drawn}
    assert set(exported(only="Accepted").index) == {"b30_30", "b90_30", drawn}
    assert set(exported(only=["new", "accepted"]).index) == {"b90_30", drawn}

    mapgen.review(own_map)
    result = export_map(own_map, to=tmp_path / "town.gpkg")
    assert_same_features(result, own_map)
    assert [name for name, _ in pyogrio.list_layers(result.files[0])] == list(LAYERS)


def test_an_edited_export_goes_back_into_the_review(own_map, tmp_path):
    result = export_map(own_map, to=tmp_path / "town.shp", crs=STATE_PLANE_FEET)
    assert b"review\0\0\0\0\0C\0\0\0\0\x18" in result.files[0].with_suffix(".dbf").read_bytes()  # 24 wide
    frame = read_back(result, "buildings")
    frame.loc["b90_30", "review"] = "accepted"
    frame.to_file(result.files[0])
    assert mapgen.review(own_map, source=result.files[0]).recorded == 1


def test_edits_that_a_reviewed_map_does_not_count_are_named(own_map, tmp_path, caplog):
    mapgen.review(own_map, accept="b30_30")
    export_map(own_map, to=tmp_path / "town.gpkg")
    assert not caplog.messages
    with closing(sqlite3.connect(own_map / "map.gpkg")) as database, database:
        database.execute("DELETE FROM buildings WHERE id = 'b60_30'")
    export_map(own_map, to=tmp_path / "town.gpkg")
    assert "review --from" in caplog.text


def test_osm_is_credited(compared_map, tmp_path):
    for ending in (".gpkg", ".gdb", ".shp.zip", ".fgb", ".parquet", ".geojson"):
        path = export_map(compared_map, to=tmp_path / f"town{ending}").files[0]
        if ending == ".shp.zip":
            with zipfile.ZipFile(path) as archive:
                content = archive.read("roads.shp.xml")
        else:
            content = b"".join(file.read_bytes() for file in (path.iterdir() if path.is_dir() else [path]))
        assert b"OpenStreetMap contributors" in content, ending


@pytest.mark.parametrize("ending", [*ENDINGS, ".pmtiles", ".geojson"])
def test_an_export_replaces_an_earlier_one_even_an_empty_one(compared_map, tmp_path, ending, caplog):
    path = tmp_path / f"TOWN{ending.upper()}"
    export_map(compared_map, to=path)
    empty = export_map(compared_map, to=path, only="accepted")
    assert "the export is empty" in caplog.text
    if ending != ".geojson":
        assert len(read_back(empty, "roads")) == 0
    assert set(read_back(export_map(compared_map, to=path, only="new"), "buildings").index) == {
        "b90_30",
        "b200_20",
    }


def test_the_index_of_a_replaced_shapefile_goes(compared_map, tmp_path):
    export_map(compared_map, to=tmp_path / "town.shp")
    (tmp_path / "town_roads.qix").write_bytes(b"old")
    export_map(compared_map, to=tmp_path / "town.shp", only="new")
    assert not (tmp_path / "town_roads.qix").exists()


def test_no_other_file_is_replaced(own_map, tmp_path):
    theirs = geopandas.GeoDataFrame({"owner": ["Ann"]}, geometry=[house(0, 0).geometry], crs=4326)
    theirs.to_file(tmp_path / "county.gpkg", layer="buildings")
    theirs.to_file(tmp_path / "county.gdb", layer="parcels", driver="OpenFileGDB")
    theirs.to_file(tmp_path / "county_roads.shp")
    theirs.to_parquet(tmp_path / "county_buildings.parquet")
    export_map(own_map, to=tmp_path / "grown.gpkg")
    theirs.to_file(tmp_path / "grown.gpkg", layer="parcels")
    (tmp_path / "county.osm").write_text('<osm version="0.6" generator="JOSM"/>', encoding="utf-8")
    (tmp_path / "county.pmtiles").write_text("notes", encoding="utf-8")
    (tmp_path / "folder.gdb").mkdir()
    (tmp_path / "folder.gdb" / "notes.txt").touch()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    names = [f"county{ending}" for ending in (".gpkg", ".gdb", ".shp", ".parquet", ".osm", ".pmtiles")]
    for name in (*names, "grown.gpkg", "folder.gdb", "map/map.gpkg", "map/review.gpkg"):
        with pytest.raises(InputError, match="another name"):
            export_map(own_map, to=tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("ending", [".gdb", ".shp", ".pmtiles"])
def test_a_cancelled_export_leaves_the_earlier_one(compared_map, tmp_path, ending):
    export_map(compared_map, to=tmp_path / f"town{ending}")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    monitor = mapgen.Monitor(lambda _: monitor.cancel())
    with monitor.watching(), pytest.raises(mapgen.StoppedError):
        export_map(compared_map, to=tmp_path / f"town{ending}", only="new")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_map_that_is_replaced_meanwhile_gives_no_mixture(own_map, tmp_path):
    def review_once(progress):
        if not progress.done:
            mapgen.review(own_map, reject="b30_30")

    with mapgen.Monitor(review_once).watching(), pytest.raises(MapgenError, match="changed while"):
        export_map(own_map, to=tmp_path / "town.gpkg")
    assert not (tmp_path / "town.gpkg").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"to": "town.kml"}, "End it in .gpkg"),
        ({"crs": "EPSG:999999"}, "not a CRS"),
        ({"crs": "UTM"}, "not a CRS"),
        ({"crs": "state plane"}, "not a CRS"),
        ({"crs": ""}, "not a CRS"),
        ({"crs": "missing.prj"}, "Cannot read missing.prj"),
        ({"crs": "EPSG:5703"}, "Vertical CRS"),
        ({"crs": "EPSG:4978"}, "Geocentric"),
        ({"crs": "+proj=ortho +lon_0=60 +datum=WGS84"}, "does not reach"),
        ({"to": "town.pmtiles", "crs": "2229"}, "always in EPSG:3857"),
        ({"to": "town.geojson", "crs": "2229"}, "always in EPSG:4326"),
        ({"only": "rejected"}, "new or accepted"),
    ],
)
def test_bad_options_are_named_and_write_nothing(compared_map, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        export_map(compared_map, **{"to": "town.gpkg"} | options)
    assert not list(tmp_path.iterdir())


def test_a_name_under_a_file_is_refused(compared_map, tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(OutputError, match="Give another name"):
        export_map(compared_map, to=tmp_path / "notes" / "town.gpkg")


def test_the_datum_step_and_a_wrong_zone_are_told(compared_map, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for crs in ("WGS 84 / UTM zone 11N", "EPSG:3857", None):
        result = export_map(compared_map, to=tmp_path / "town.gpkg", crs=crs)
        assert pyogrio.read_info(result.files[0], layer="roads")["crs"] == result.crs
    assert not caplog.messages
    assert export_map(compared_map, to=tmp_path / "town.gpkg", crs="EPSG:2229+6360").crs == STATE_PLANE_FEET
    assert len(caplog.messages) == 1
    assert "no datum shift" in caplog.text
    export_map(compared_map, to=tmp_path / "town.gpkg", crs="EPSG:2249")
    assert "Check the zone" in caplog.text


def test_only_new_needs_a_comparison(tmp_path):
    write_map(tmp_path / "map", [flat_image(tmp_path / "scene.tif")], village()[0])
    assert_same_features(export_map(tmp_path / "map", to=tmp_path / "town.gdb"), tmp_path / "map")
    for options in ({"to": tmp_path / "town.gpkg", "only": "new"}, {"to": tmp_path / "town.osm"}):
        with pytest.raises(InputError, match="mapgen compare"):
            export_map(tmp_path / "map", **options)
