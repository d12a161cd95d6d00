"""Labels as the big publishers, labelling tools and CAD programs give them."""

import gzip
import json
import struct
import zipfile
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import pytest
import shapely

from mapgen.config.labels import LabelRules
from mapgen.errors import InputError
from tests.support.osm_files import collection, lonlat, read, save_geojson, sizes
from tests.support.rasters import NORTH, WEST

HOUSE, SHED, LOT = shapely.box(10, 10, 22, 20), shapely.box(40, 10, 45, 15), shapely.box(0, 0, 99, 99)


def line(length_m):
    return shapely.LineString([(0, length_m), (length_m, length_m)])


def json_lines(*geometries, prefix=""):
    features = collection(*((geometry, {"height": -1.0}) for geometry in geometries))["features"]
    return "".join(f"{prefix}{json.dumps(feature)}\n" for feature in features).encode()


def save_parquet(path, geometries, **columns):
    """Without GeoParquet's metadata."""
    pq.write_table(pa.table({"geometry": [lonlat(one).wkb for one in geometries], **columns}), path)
    return path


def test_microsofts_buildings_in_one_file_or_a_folder_of_parts(tmp_path):
    (tmp_path / "parts").mkdir()
    for number, buildings in enumerate([(HOUSE, SHED), (LOT,)]):
        path = tmp_path / "parts" / f"part-0000{number}.c000.csv.gz"
        path.write_bytes(gzip.compress(json_lines(*buildings)))
    assert sizes(read(tmp_path, path)) == ([9801], [])
    assert sizes(read(tmp_path, path.parent)) == ([25, 120, 9801], [])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("town.geojsonl", json_lines(HOUSE, SHED), ([25, 120], [])),
        ("roads.tsv", json_lines(line(30), line(50), prefix="USA\t"), ([], [30, 50])),
    ],
    ids=["buildings", "roads"],
)
def test_microsofts_lines_of_geojson_loose_or_zipped(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.writestr(name, content)
    assert (
        sizes(read(tmp_path, tmp_path / name)) == sizes(read(tmp_path, tmp_path / "download.zip")) == expected
    )


def test_overtures_segments(tmp_path):
    columns = {
        "subtype": ["road", "road", "rail", "road"],
        "class": ["primary", "footway", "unknown", "unknown"],
        "names": [{"primary": "Main Street"}, None, None, None],
    }
    labels = read(tmp_path, save_parquet(tmp_path / "a.parquet", map(line, (20, 30, 40, 50)), **columns))
    assert sizes(labels) == ([], [20, 50])
    roads = {(road.properties["highway"], road.properties["name"]) for road in labels.features.read()}
    assert roads == {("primary", "Main Street"), (None, None)}


def test_overtures_geojson_with_names_tunnels_and_underground_buildings(tmp_path):
    road = {"class": "primary", "names": {"primary": "Main Street", "common": None}}
    rows = [
        (line(20), road),
        (line(30), road | {"road_flags": [{"values": ["is_tunnel"], "between": None}]}),
        (line(40), road | {"road_flags": [{"values": ["is_tunnel"], "between": [0.1, 0.2]}]}),
        (HOUSE, {"is_underground": False}),
        (SHED, {"is_underground": True}),
    ]
    labels = read(tmp_path, save_geojson(tmp_path / "a.geojson", *rows))
    assert sizes(labels) == ([120], [20, 40])
    assert {road.properties["name"] for road in labels.features.read("road")} == {"Main Street"}


def test_googles_open_buildings(tmp_path):
    rows = "".join(f'34.1,-117.7,0.9,"{lonlat(one).wkt}"\n' for one in (HOUSE, SHED))
    path = tmp_path / "80d_buildings.csv.gz"
    path.write_bytes(gzip.compress(f"latitude,longitude,confidence,geometry\n{rows}".encode()))
    assert sizes(read(tmp_path, path)) == ([25, 120], [])


def test_a_folder_of_zipped_downloads(tmp_path, caplog):
    (tmp_path / "tiger").mkdir()
    for county in (30, 50):
        with zipfile.ZipFile(tmp_path / "tiger" / f"{county}.zip", "w") as archive:
            archive.writestr(f"tl_{county}_roads.geojsonl", json_lines(line(county)))
    assert sizes(read(tmp_path, tmp_path / "tiger")) == ([], [30, 50])
    save_geojson(tmp_path / "tiger" / "a.geojson", (HOUSE, {}))
    assert sizes(read(tmp_path, tmp_path / "tiger")) == ([120], [])
    assert "Skipping 30.zip" in caplog.text


@pytest.mark.parametrize("spelt", [list, str, ";".join])
def test_osmnx_lists_the_classes_of_merged_ways(tmp_path, spelt):
    rows = [(line(20), ["footway", "residential"]), (line(30), ["footway", "steps"])]
    path = save_geojson(tmp_path / "a.geojson", *((one, {"highway": spelt(names)}) for one, names in rows))
    assert sizes(read(tmp_path, path)) == ([], [20])


def test_overtures_buildings_are_all_buildings(tmp_path):
    path = save_parquet(
        tmp_path / "a.parquet", [HOUSE, SHED, LOT], **{"class": ["residential", None, "service"]}
    )
    assert sizes(read(tmp_path, path)) == ([25, 120, 9801], [])


def test_parquet_without_any_geometry_is_refused(tmp_path):
    pq.write_table(pa.table({"photo": [b"JFIF"]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="no geometry column"):
        read(tmp_path, tmp_path / "a.parquet")


def test_tigers_roads(tmp_path):
    codes = {20: "S1400", 30: "S1710", 40: "S1500", 50: "R1011"}
    rows = [(line(length_m), {"MTFCC": code, "FULLNAME": "Elm St"}) for length_m, code in codes.items()]
    labels = read(tmp_path, save_geojson(tmp_path / "edges.geojson", *rows))
    roads = {
        tuple(map(road.properties.get, ("highway", "optional", "name"))) for road in labels.features.read()
    }
    assert roads == {("residential", False, "Elm St"), ("track", True, "Elm St")}


@pytest.mark.parametrize("column", ["class_name", "Label"])
@pytest.mark.parametrize("spelt", [str, str.upper, lambda name: [name], lambda name: ["checked", name]])
def test_only_polygons_of_the_class_building_are_buildings(tmp_path, caplog, column, spelt):
    rows = [(HOUSE, "building"), (SHED, "road"), (LOT, "background")]
    path = save_geojson(tmp_path / "a.geojson", *((shape, {column: spelt(name)}) for shape, name in rows))
    labels = read(tmp_path, path)
    assert sizes(labels) == ([120], [])
    assert labels.skipped == {"neither building nor road by their class": 2}
    assert not caplog.text


def test_an_unused_class_column_is_warned_of_and_a_recipe_can_name_it(tmp_path, caplog):
    rows = [(HOUSE, 1), (LOT, 2), (line(30), 3), (line(40), 4)]
    path = save_geojson(tmp_path / "a.geojson", *((shape, {"CLASS_ID": number}) for shape, number in rows))
    labels = read(tmp_path, path, class_column="Class_ID", classes={1: "building", "3": "primary"})
    assert sizes(labels) == ([120], [30])
    assert not caplog.text
    assert sizes(read(tmp_path, path)) == ([120, 9801], [30, 40])
    assert "column `class_id` that are not used (1, 2, 3, 4)" in caplog.text
    with pytest.raises(ValueError, match="`biulding` must be building"):
        LabelRules(classes={"1": "biulding"})


@pytest.mark.parametrize(
    ("name", "columns"), [("buildings", {}), ("export", {"Layer": "BLDG"}), ("export", {})]
)
def test_closed_lines_from_cad_are_buildings(tmp_path, name, columns):
    rows = [(shapely.LineString(outline.exterior), columns) for outline in (HOUSE, SHED)]
    assert sizes(read(tmp_path, save_geojson(tmp_path / f"{name}.geojson", *rows))) == ([25, 120], [])


def test_a_drawing_with_several_layers(tmp_path):
    rows = [
        (shapely.LineString(HOUSE.exterior), {"Layer": "V-BLDG-OTLN"}),
        (shapely.LineString(LOT.exterior), {"Layer": "EX_PARCELS"}),
        (line(30), {"Layer": "C-ROAD-CNTR"}),
    ]
    assert sizes(read(tmp_path, save_geojson(tmp_path / "site.geojson", *rows))) == ([120], [30])


def test_walls_drawn_one_by_one_are_joined_and_never_roads(tmp_path):
    walls = [*map(shapely.LineString, pairwise(HOUSE.exterior.coords)), line(30)]
    labels = read(tmp_path, save_geojson(tmp_path / "buildings.geojson", *((wall, {}) for wall in walls)))
    assert (sizes(labels), labels.skipped) == (([120], []), {"outlines that are not closed": 1})


def test_a_loop_among_roads_stays_a_road(tmp_path):
    rows = [(one, {}) for one in (shapely.LineString(HOUSE.exterior), line(30))]
    assert sizes(read(tmp_path, save_geojson(tmp_path / "export.geojson", *rows))) == ([], [30, 44])


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.shp", {"layer_options": {"SHPT": "MULTIPATCH"}}), ("a.gpkg", {})],
    ids=["shp", "gpkg"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_a_3d_model_gives_one_footprint(tmp_path, name, options):
    a, b, c, d = [(WEST + x, NORTH - y) for x, y in HOUSE.exterior.coords[:4]]
    faces = [[(*point, z) for point in corners] for corners in ((a, b, c), (a, c, d)) for z in (0, 5)]
    faces += [[(*a, 0), (*b, 0), (*b, 5)]]
    tin = struct.pack("<BII", 1, 1016, len(faces)) + b"".join(
        struct.pack("<BIII12d", 1, 1017, 1, 4, *p, *q, *r, *p) for p, q, r in faces
    )
    layout = {"geometry_name": "shape", "geometry_type": "Unknown", "crs": "EPSG:32611"}
    pyogrio.write_arrow(pa.table({"shape": [tin]}), tmp_path / name, **layout, **options)
    labels = read(tmp_path, tmp_path / name)
    assert (sizes(labels), labels.skipped) == (([120], []), {})


@pytest.mark.parametrize("column", ["type", "SURFACE", "name", "tags"])
def test_a_class_column_of_any_name_is_known_by_its_values(tmp_path, column):
    rows = [(HOUSE, {column: "Building"}), (SHED, {column: "Driveway"}), (LOT, {column: "background"})]
    assert sizes(read(tmp_path, save_geojson(tmp_path / "a.geojson", *rows))) == ([120], [])


@pytest.mark.parametrize(
    ("column", "values", "lengths_m"),
    [
        ("type", ("residential", "footway"), [20]),
        ("RDCLASS", ("Local", "Trail"), [20]),
        ("mtfcc_code", ("S1400", "S1710"), [20]),
        ("waterway", (None, "stream"), [20]),
        ("type", ("Road", "Trail"), [20, 30]),
        ("carried_on", ("Ground", "Structure"), [20, 30]),
        ("zoning", ("Residential", "Forest"), [20, 30]),
    ],
)
def test_road_classes_count_but_not_street_suffixes_or_zones(tmp_path, column, values, lengths_m):
    rows = [(line(length_m), {column: value}) for length_m, value in zip((20, 30), values, strict=True)]
    assert sizes(read(tmp_path, save_geojson(tmp_path / "a.geojson", *rows))) == ([], lengths_m)


def test_an_impossible_date_in_a_column_that_is_not_used_does_no_harm(tmp_path):
    built = pa.array([-(10**7)], pa.date32())
    assert sizes(read(tmp_path, save_parquet(tmp_path / "a.parquet", [HOUSE], built=built))) == ([120], [])


def test_the_values_of_a_polygonized_mask_are_warned_of(tmp_path, caplog):
    read(tmp_path, save_geojson(tmp_path / "a.geojson", (HOUSE, {"DN": 255}), (LOT, {"DN": 0})))
    assert "`dn` that are not used (0, 255)" in caplog.text


def test_osms_tags_as_a_table_in_one_column(tmp_path):
    shapes = [HOUSE, LOT, line(20), line(30)]
    tags = [{"building": "yes"}, {"amenity": "parking"}, {"highway": "primary"}, {"highway": "footway"}]
    rows = [(shape, {"tags": table}) for shape, table in zip(shapes, tags, strict=True)]
    maps = pa.array([list(table.items()) for table in tags], pa.map_(pa.string(), pa.string()))
    for path in (
        save_geojson(tmp_path / "a.geojson", *rows),
        save_parquet(tmp_path / "a", shapes, tags=maps),
    ):
        assert sizes(read(tmp_path, path)) == ([120], [20])


def test_a_folder_of_files_named_for_their_quadkeys(tmp_path):
    (tmp_path / "tiles").mkdir()
    for quadkey, building in (("023010203", HOUSE), ("023010210", SHED)):
        (tmp_path / "tiles" / f"{quadkey}.csv.gz").write_bytes(gzip.compress(json_lines(building)))
    assert sizes(read(tmp_path, tmp_path / "tiles")) == ([25, 120], [])


@pytest.mark.parametrize(
    ("used", "skipped"),
    [("buildings.geojson", "east.geojson"), ("buildings.geojson", "east.json"), ("town.osm", "east.geojson")],
)
def test_no_file_of_a_folder_is_skipped_in_silence(tmp_path, caplog, used, skipped):
    (folder := tmp_path / "labels").mkdir()
    (folder / used).write_bytes(b'<osm version="0.6"></osm>' if used == "town.osm" else json_lines(HOUSE))
    (folder / skipped).write_bytes(json_lines(SHED))
    (folder / "metadata.json").write_text('{"licence": "ODbL"}', encoding="utf-8")
    read(tmp_path, folder)
    assert [message.split()[1][:4] for message in caplog.messages] == ["east"]


def test_one_page_of_an_arcgis_query_is_warned_of(tmp_path, caplog):
    page = collection((HOUSE, {})) | {"properties": {"exceededTransferLimit": True}}
    (tmp_path / "query.geojson").write_text(json.dumps(page), encoding="utf-8")
    assert sizes(read(tmp_path, tmp_path / "query.geojson")) == ([120], [])
    assert "only the first features" in caplog.text


def test_outlines_that_nearly_close_or_share_a_row(tmp_path):
    rings = [shapely.get_coordinates(outline) for outline in (HOUSE, SHED)]
    for ring in rings:
        ring[-1] += 0.05
    for rows in (map(shapely.LineString, rings), [shapely.MultiLineString(rings)]):
        path = save_geojson(tmp_path / "export.geojson", *((row, {}) for row in rows))
        assert sizes(read(tmp_path, path)) == ([25, 120], [])


def test_a_drawing_is_placed_by_its_prj_file(tmp_path):
    rings = [[(WEST + x, NORTH - y) for x, y in one.exterior.coords] for one in (HOUSE, SHED)]
    table = pa.table({"shape": [shapely.LineString(ring).wkb for ring in rings]})
    layout = {"geometry_name": "shape", "geometry_type": "LineString", "crs": "EPSG:32611"}
    pyogrio.write_arrow(table, tmp_path / "buildings.dxf", **layout)
    (tmp_path / "buildings.prj").write_text(pyproj.CRS(32611).to_wkt("WKT1_ESRI"), encoding="utf-8")
    assert sizes(read(tmp_path, tmp_path / "buildings.dxf")) == ([25, 120], [])


def test_the_faces_of_3d_models_in_rows_of_their_own(tmp_path):
    faces = []
    for building in (HOUSE, SHED):
        a, b, c, d, _ = corners = building.exterior.coords
        faces += [(a, b, c), (a, c, d), *((start, end, end, start) for start, end in pairwise(corners))]
    path = save_geojson(tmp_path / "a.geojson", *((shapely.Polygon(face), {}) for face in faces))
    assert sizes(read(tmp_path, path)) == ([25, 120], [])
