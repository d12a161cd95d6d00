import json
import shutil
import struct

import geopandas
import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely

from mapgen.errors import InputError
from mapgen.geo import reproject
from tests.support.osm_files import HAMLET_SIZES, collection, hamlet, lonlat, read, ring, save_geojson, sizes
from tests.support.rasters import NORTH, WEST

HOUSE, STREET = shapely.box(10, 10, 22, 20), shapely.LineString([(0, 50), (110, 50)])
COURT = shapely.Polygon(ring(20, 70, 60, 110), [ring(30, 80, 50, 100)])
ALLEY = shapely.LineString([(60, 50), (60, 5)])


def frame(*geometries, crs="EPSG:4326", **columns):
    placed = reproject(lonlat(np.array(geometries)), "EPSG:4326", crs)
    return geopandas.GeoDataFrame(columns, geometry=placed, crs=crs)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:2229"])
@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "gdb", "fgb", "parquet"])
def test_every_format_and_crs_gives_the_same_labels(tmp_path, suffix, crs):
    far = shapely.box(9000, 0, 9010, 10)
    paths = [tmp_path / f"{name} é.{suffix}" for name in "ab"]
    for path, layer in zip(
        paths, [frame(HOUSE, COURT, far, crs=crs), frame(STREET, ALLEY, crs=crs)], strict=True
    ):
        if suffix == "parquet":
            layer.to_parquet(path)
        else:
            layer.to_file(path, layer="layer" if suffix == "gdb" else None)
    assert sizes(read(tmp_path, *paths)) == HAMLET_SIZES


@pytest.mark.parametrize(("suffix", "driver"), [("shp", "ESRI Shapefile"), ("gdb", "OpenFileGDB")])
def test_a_countys_zip_with_folders_and_other_layers(tmp_path, suffix, driver):
    folder = tmp_path / "county" / "GIS data"
    folder.mkdir(parents=True)
    layers = {
        "BLDG_2020": [HOUSE, COURT],
        "Centerlines": [STREET, ALLEY],
        "Parcels": [shapely.box(0, 0, 99, 99)],
    }
    for name, geometries in layers.items():
        path = folder / (f"{name}.shp" if suffix == "shp" else "county.gdb")
        pyogrio.write_dataframe(
            frame(*geometries, crs="EPSG:2229"), path, layer=name, driver=driver, append=path.exists()
        )
    (folder / "._BLDG_2020.shp").write_bytes(b"resource fork")
    (folder / "metadata.json").write_bytes(b'{"title": "County data"}')
    archive = shutil.make_archive(tmp_path / "county", "zip", tmp_path / "county")
    assert sizes(read(tmp_path, archive)) == HAMLET_SIZES
    assert sizes(read(tmp_path, f"{archive}:centerlines")) == ([], HAMLET_SIZES[1])


def test_layers_that_do_not_say_what_they_are_must_be_named(tmp_path):
    path = tmp_path / "a.gpkg"
    frame(HOUSE).to_file(path, layer="one")
    frame(COURT).to_file(path, layer="main:two")
    with pytest.raises(InputError, match="one, main:two"):
        read(tmp_path, path)
    with pytest.raises(InputError, match=r"no layer `three`.*one, main:two"):
        read(tmp_path, f"{path}:three")
    assert sizes(read(tmp_path, f"{path}:main:two")) == ([1200], [])


def test_osm_tags_in_columns_follow_the_rules(tmp_path):
    path = save_geojson(
        tmp_path / "export.geojson",
        (HOUSE, {"@id": "way/7", "Building": "YES"}),
        (COURT, {"landuse": "grass"}),
        (shapely.box(0, 0, 5, 5), {"Building": "no"}),
        (STREET, {"highway": "primary", "width": "24'", "bridge": "yes", "layer": 1}),
        (ALLEY, {"highway": "footway"}),
        (shapely.LineString([(0, 0), (9, 0)]), {"waterway": "stream"}),
        (shapely.Point(3, 3), {"Building": "yes"}),
    )
    labels = read(tmp_path, path)
    house, street = (feature.properties for feature in labels.features.read())
    assert house == {"osm_id": "way/7"}
    assert (street["width_m"], street["bridge"], street["layer"]) == (7.32, True, 1)
    assert labels.skipped == {"neither building nor road by their tags": 4, "points": 1}


def test_a_countys_columns_are_not_taken_for_tags(tmp_path):
    columns = {"OBJECTID": [41, 42], "HIGHWAY": ["US 101", None], "WIDTH": [40, 24], "TUNNEL": ["N", "N"]}
    frame(STREET, ALLEY, **columns).to_file(tmp_path / "lines.shp")
    frame(HOUSE, COURT, BUILDING=["Hall B", None], AREA=["yes", "yes"]).to_file(tmp_path / "outlines.shp")
    labels = read(tmp_path, tmp_path / "lines.shp", tmp_path / "outlines.shp")
    assert sizes(labels) == HAMLET_SIZES
    roads = [(road.properties["osm_id"], road.number("width_m")) for road in labels.features.read("road")]
    assert roads == [("41", 7), ("42", 7)]


def test_geofabriks_shapefiles(tmp_path):
    lines = [shapely.LineString([(0, y), (50, y)]) for y in range(4)]
    columns = {
        "fclass": ["primary", "track_grade2", "path", "primary"],
        "tunnel": list("FFFT"),
        "bridge": list("TFFF"),
    }
    frame(*lines, **columns).to_file(tmp_path / "roads.shp")
    roads = [road.properties for road in read(tmp_path, tmp_path / "roads.shp").features.read()]
    assert [(road["highway"], road["bridge"]) for road in roads] == [("primary", True), ("track", False)]


def test_osm_that_gdal_converted(tmp_path):
    osm, path = hamlet().save(tmp_path / "a.osm"), tmp_path / "a.gpkg"
    for layer in ("lines", "multipolygons"):
        geopandas.read_file(osm, layer=layer).to_file(path, layer=layer)
    labels = read(tmp_path, path)
    assert sizes(labels) == HAMLET_SIZES
    assert not any(road.properties["optional"] for road in labels.features.read("road"))


def test_our_own_labels_come_back_as_they_were(tmp_path):
    features = list(read(tmp_path, hamlet().save(tmp_path / "a.osm")).features.read("road"))
    document = collection(
        *((STREET if road.properties["name"] else ALLEY, road.properties) for road in features)
    )
    path = tmp_path / "roads.geojson"
    path.write_text(json.dumps(document), encoding="utf-8")
    assert [road.properties for road in read(tmp_path, path).features.read()] == [
        road.properties for road in features
    ]


def test_odd_geometries(tmp_path):
    document = collection(
        (shapely.GeometryCollection([shapely.MultiPolygon([HOUSE, COURT]), STREET]), {}),
        (shapely.Polygon([(100, 0), (110, 10), (110, 0), (100, 10)]), {}),
        (shapely.box(200, 0, 210, 3), {}),
        (shapely.LineString([(5, 5), (5, 5)]), {}),
        (HOUSE, {}),
    )
    unclosed = document["features"][2]["geometry"]
    unclosed["coordinates"] = [[(*point, 31.5) for point in unclosed["coordinates"][0][:-1]]]
    document["features"][4]["geometry"] = None
    path = tmp_path / "odd.geojson"
    path.write_text(json.dumps(document), encoding="utf-8")
    labels = read(tmp_path, path)
    assert sizes(labels) == ([25, 25, 30, 120, 1200], [110])
    assert not any(feature.geometry.has_z for feature in labels.features.read())
    assert labels.skipped["invalid outlines, repaired"] == labels.skipped["shapes without size"] == 1


def test_the_true_arcs_of_arcgis(tmp_path):
    x, y = WEST + 50, NORTH - 50
    circle = struct.pack("<BII BII 6d", 1, 10, 1, 1, 8, 3, x - 10, y, x + 10, y, x - 10, y)
    path = tmp_path / "tanks.gpkg"
    options = {"geometry_name": "shape", "geometry_type": "Unknown", "crs": "EPSG:32611"}
    pyogrio.write_arrow(pa.table({"shape": [circle]}), path, **options)
    assert sizes(read(tmp_path, path)) == ([314], [])


def test_a_shapefile_that_is_wrong_about_its_encoding(tmp_path):
    frame(STREET, name=["Cañada"]).to_file(tmp_path / "a.shp", encoding="cp1252")
    (tmp_path / "a.cpg").write_bytes(b"UTF-8")
    assert next(read(tmp_path, tmp_path / "a.shp").features.read()).properties["name"] == "Cañada"


def test_a_shapefile_without_its_prj(tmp_path):
    for name, crs in {"degrees": "EPSG:4326", "feet": "EPSG:2229"}.items():
        frame(HOUSE, crs=crs).to_file(tmp_path / f"{name}.shp")
        (tmp_path / f"{name}.prj").unlink()
    assert sizes(read(tmp_path, tmp_path / "degrees.shp")) == ([120], [])
    with pytest.raises(InputError, match=r"feet\.shp.*not in degrees"):
        read(tmp_path, tmp_path / "feet.shp")


@pytest.mark.parametrize("name", ["a.shp", "a.gpkg", "a.fgb", "a.parquet", "a.geojson"])
def test_a_file_cut_short_is_named(tmp_path, name):
    layer, path = frame(*(shapely.box(x, 0, x + 1, 5) for x in range(200))), tmp_path / name
    (layer.to_parquet if name.endswith("parquet") else layer.to_file)(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=name):
        read(tmp_path, path)


def test_a_shapefile_whose_table_is_cut_short(tmp_path):
    frame(HOUSE, COURT, name=["a", "b"]).to_file(tmp_path / "a.shp")
    (tmp_path / "a.dbf").write_bytes((tmp_path / "a.dbf").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"\.dbf file of .*a\.shp"):
        read(tmp_path, tmp_path / "a.shp")


def test_one_damaged_feature_among_good_ones_is_read_or_counted(tmp_path):
    document = collection((HOUSE, {}), (COURT, {}), (STREET, {}), (ALLEY, {}))
    house, _, street, alley = document["features"]
    house["type"] = " feature "
    street["geometry"]["coordinates"] = [["n/a", 34], [-118, 34]]
    alley["geometry"]["coordinates"] = [[float("nan"), 34], [-118, 34]]
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(document), encoding="utf-8")
    labels = read(tmp_path, path)
    assert sizes(labels) == ([120, 1200], [])
    assert labels.skipped == {"rows with a missing or unreadable geometry": 2}


def test_layer_names_count_as_whole_words_and_for_their_own_geometry(tmp_path):
    path, line, lot = tmp_path / "a.gpkg", shapely.LineString([(0, 0), (9, 0)]), shapely.box(0, 0, 99, 99)
    layers = {"BuildingFootprints": [HOUSE, COURT], "RoadCenterLines": [STREET, ALLEY]}
    layers |= {name: [line] for name in ("Railroads", "RailRoads2", "unconfirmed_roads", "roads_as_found")}
    layers |= {name: [lot] for name in ("Infrastructure", "Road_ROW", "unconfirmed_buildings")}
    for name, geometries in layers.items():
        frame(*geometries).to_file(path, layer=name)
    assert sizes(read(tmp_path, path)) == HAMLET_SIZES


def test_geofabriks_one_way_codes_become_osms(tmp_path):
    lines = [shapely.LineString([(0, y), (50, y)]) for y in range(3)]
    frame(*lines, fclass=["primary"] * 3, oneway=list("FTB")).to_file(tmp_path / "roads.shp")
    roads = read(tmp_path, tmp_path / "roads.shp").features.read()
    assert [road.properties["oneway"] for road in roads] == ["yes", "-1", "no"]
