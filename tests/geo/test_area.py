import contextlib
import json

import geopandas
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.config.bbox import parse_bbox
from mapgen.errors import InputError, LimitError
from mapgen.geo import area
from mapgen.geo.area import area_km2, read_area

BOX = (-117.73, 34.09, -117.7, 34.11)


@pytest.mark.parametrize(
    "text",
    [
        "-117.73,34.09,-117.70,34.11",
        " -117.73, 34.09, -117.7, +34.11 ",
        "-117.73 34.09\t-117.7 34.11\r\n",
        "'[-117.73, 34.09, -117.7, 34.11]'",
        "\N{MINUS SIGN}117.73°, 34.09°, \N{EN DASH}117.7°, 34.11°",
        "-117,73; 34,09; -117,7; 34,11",
    ],
)
def test_ways_to_type_a_box(text):
    assert parse_bbox(text) == BOX


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("34.09,-117.73,34.11,-117.7", "latitude first. Swap it to -117.73,34.09,-117.7,34.11"),
        ("-117.73,-117.7,34.09,34.11", "not in order"),
        ("400200,3750000,400800,3750600", "not in degrees"),
        ("-117.7,34.09,-117.73,34.11", "west must be less than east"),
        ("-117.7,34.09,-117.7,34.09", "empty"),
        ("-117.73,34.09,-117.7", "not four numbers"),
        ("nan,1,2,3", "not four numbers"),
        ("Claremont", "not four numbers"),
    ],
)
def test_a_wrong_box_gets_its_remedy(text, message):
    with pytest.raises(InputError, match=message):
        parse_bbox(text)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text(max_size=30) | st.lists(st.floats(-200, 200) | st.floats(), min_size=4, max_size=4).map(str))
def test_any_text_gives_a_box_on_earth_or_a_message(text):
    with contextlib.suppress(InputError):
        west, south, east, north = parse_bbox(text)
        assert -180 <= west < east <= 180
        assert -90 <= south < north <= 90


def test_a_box_from_a_recipe_is_checked_too():
    assert read_area(None, None) is None
    assert read_area(BOX, None).bounds == BOX
    with pytest.raises(InputError, match="latitude first"):
        read_area((34, -118, 35, -117), None)
    with pytest.raises(InputError, match="Both"):
        read_area(BOX, "area.geojson")


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", 2229), ("a.shp", 3857), ("a.GEOJSON", 26911)])
def test_an_area_in_any_crs(tmp_path, name, crs):
    geopandas.GeoSeries([shapely.box(*BOX)], crs=4326).to_crs(crs).to_file(tmp_path / name)
    assert read_area(None, tmp_path / name).bounds == pytest.approx(BOX, abs=3e-5)


def write_geojson(path, wkt, encoding="utf-8"):
    path.write_text(json.dumps(shapely.from_wkt(wkt).__geo_interface__, indent=1), encoding, newline="\r\n")
    return path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_bare_bow_tie_with_heights_and_a_stray_point(tmp_path, encoding):
    wkt = "GEOMETRYCOLLECTION Z (POLYGON Z ((0 0 9, 2 2 9, 2 0 9, 0 2 9, 0 0 9)), POINT Z (5 5 9))"
    found = read_area(None, write_geojson(tmp_path / "a.json", wkt, encoding))
    assert (found.is_valid, found.has_z, found.area, found.bounds) == (True, False, 2, (0, 0, 2, 2))


def test_an_area_needs_a_polygon_of_bounded_size(tmp_path, monkeypatch):
    path = write_geojson(tmp_path / "a.geojson", "LINESTRING (0 0, 1 1, 2 0)")
    with pytest.raises(InputError, match=r"a\.geojson holds no polygon"):
        read_area(None, path)
    monkeypatch.setattr(area, "MAX_AREA_VERTICES", 2)
    with pytest.raises(LimitError, match="Simplify"):
        read_area(None, path)


def test_the_area_of_wyoming():
    assert area_km2(shapely.box(-111.05, 41, -104.05, 45)) == pytest.approx(253_335, rel=0.002)
