"""GDAL is the judge of the GeoPackage that we write without it."""

import sqlite3
from contextlib import closing

import pyarrow as pa
import pyogrio
import pytest
import shapely

from mapgen.errors import OutputError
from mapgen.geo import Feature
from mapgen.geo.feature import rounded
from mapgen.writers.geopackage import add_table_to_geopackage, add_to_geopackage
from mapgen.writers.layers import OutputLayer

FIELDS = {"id": str, "confidence": float, "layer": int, "cut": bool}
HOUSES = [
    Feature(
        "building",
        rounded(shapely.box(-118 + n / 1000, 34, -117.9995 + n / 1000, 34.001)),
        {"id": f"é'{n}", "confidence": n / 200, "layer": -n, "cut": n % 2 == 0} if n else {},
    )
    for n in range(200)
]
LAYER = OutputLayer("buildings", "Polygon", FIELDS, lambda: iter(HOUSES), "© someone")


@pytest.fixture
def path(tmp_path):
    add_to_geopackage(tmp_path / "ours.gpkg", LAYER)
    return tmp_path / "ours.gpkg"


def test_gdal_reads_what_it_would_have_written_itself(path, tmp_path):
    theirs = tmp_path / "theirs.gpkg"
    rows = [house.properties | {"geometry": house.geometry.wkb} for house in HOUSES]
    types = [pa.string(), pa.float64(), pa.int32(), pa.bool_(), pa.binary()]
    pyogrio.write_arrow(
        pa.Table.from_pylist(rows, pa.schema(zip([*FIELDS, "geometry"], types, strict=True))),
        theirs,
        layer="buildings",
        geometry_name="geometry",
        geometry_type="Polygon",
        crs="EPSG:4326",
        layer_options={"DESCRIPTION": LAYER.attribution},
    )
    assert str(pyogrio.read_info(path)) == str(pyogrio.read_info(theirs))
    for bbox in (None, (-117.95, 33, -117.94, 35)):
        ours, expected = (pyogrio.read_arrow(file, bbox=bbox)[1].sort_by("id") for file in (path, theirs))
        assert ours.num_rows in (200, 11)
        assert ours.equals(expected)


def test_the_index_and_the_count_follow_an_edit_with_gdal(path):
    rows = pyogrio.read_dataframe(path, max_features=3)
    pyogrio.write_dataframe(rows.set_geometry(rows.translate(0, 1)), path, layer="buildings", append=True)
    assert pyogrio.read_info(path)["features"] == 203
    assert len(pyogrio.read_dataframe(path, bbox=(-119, 34.9, -117, 35.1))) == 3
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT rtreecheck('rtree_buildings_geom')").fetchone() == ("ok",)


def test_empty_layers_and_tables_without_geometry_are_listed(path):
    add_to_geopackage(path, OutputLayer("roads", "LineString", FIELDS, lambda: iter(())))
    add_table_to_geopackage(path, "notes", [{"text": "a", "done": True}])
    assert pyogrio.list_layers(path).tolist() == [
        ["buildings", "Polygon"],
        ["roads", "LineString"],
        ["notes", None],
    ]
    assert pyogrio.read_arrow(path, layer="notes")[1].to_pylist() == [{"text": "a", "done": True}]


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(OutputError, match=r"Cannot write map\.gpkg"):
        add_to_geopackage(tmp_path / "missing" / "map.gpkg", LAYER)
