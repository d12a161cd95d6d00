import shutil

import geopandas
import pytest
import shapely

from mapgen.errors import InputError
from mapgen.pipeline.compare import compare_map
from mapgen.store.run import read_run
from tests.support.maps import flat_image, lonlat, read_properties, village, write_map
from tests.support.osm_files import save_geojson


@pytest.fixture
def out(tmp_path):
    write_map(tmp_path / "out", [flat_image(tmp_path / "scene.tif")], village()[0], formats=("flatgeobuf",))
    return tmp_path / "out"


def county(path, shapes, *, layer=None):
    """A layer in state plane feet, with ids of its own."""
    ids = [f"C{number}" for number in range(len(shapes))]
    table = geopandas.GeoDataFrame({"id": ids}, geometry=[lonlat(shape) for shape in shapes], crs="EPSG:4326")
    table.to_crs("EPSG:2229").to_file(path, layer=layer)
    return f"{path}:{layer}" if layer else path


def footprints(folder):
    return county(
        folder / "county.gpkg", [shapely.box(33, 27, 45, 37), shapely.box(200, 200, 210, 210)], layer="a"
    )


def centrelines(path, east):
    return county(path, [shapely.LineString([(10, 103), (east, 103)])])


def layers_of(out):
    return {path.name: path.read_bytes() for path in out.glob("*.geojson")}


def test_footprints_keep_their_ids_and_leave_the_roads_alone(tmp_path, out):
    before = layers_of(out)
    result = compare_map(out, reference=footprints(tmp_path))
    assert result.describe() == "Buildings: 1 mapped, 2 new, 1 unconfirmed"
    assert [row["osm_id"] for row in read_properties(out / "buildings.geojson")] == ["C0", None, None]
    assert [row["osm_id"] for row in read_properties(out / "unconfirmed.geojson")] == ["C1"]
    assert all(layers_of(out)[name] == before[name] for name in ("roads.geojson", "coverage.geojson"))
    assert b"OpenStreetMap" not in layers_of(out)["unconfirmed.geojson"]
    assert "osm_status" in geopandas.read_file(out / "buildings.fgb")


def test_a_comparison_does_not_depend_on_the_one_before(tmp_path, out):
    whole = centrelines(tmp_path / "whole.shp", 290)
    compare_map(out, reference=whole)
    first = layers_of(out)
    compare_map(out, reference=centrelines(tmp_path / "part.shp", 220))
    assert len(read_properties(out / "roads.geojson")) == 4
    compare_map(out, reference=whole)
    assert layers_of(out) == first


def test_footprints_and_centrelines_can_come_from_two_files(tmp_path, out):
    compare_map(out, reference=footprints(tmp_path))
    first = layers_of(out)
    compare_map(out, reference=centrelines(tmp_path / "streets.shp", 290))
    assert all(layers_of(out)[name] == first[name] for name in ("buildings.geojson", "unconfirmed.geojson"))
    assert [row["osm_id"] for row in read_properties(out / "roads.geojson")] == ["C0", "C0", None]
    assert read_run(out).map.references == {"building": "county.gpkg:a", "road": "streets.shp"}


def test_a_folder_that_moved_away_from_its_imagery_can_be_compared(tmp_path, out):
    moved = shutil.move(out, tmp_path / "moved")
    (tmp_path / "scene.tif").unlink()
    result = compare_map(moved, reference=footprints(tmp_path))
    assert result.record.total("building", "new").count == 2
    assert (moved / result.record.basemap[0].file).is_file()


def test_a_reference_of_another_place_changes_nothing(tmp_path, out):
    before = layers_of(out)
    with pytest.raises(InputError, match="no buildings or roads on the imagery"):
        compare_map(out, reference=county(tmp_path / "far.shp", [shapely.box(9000, 0, 9010, 10)]))
    assert layers_of(out) == before


def test_a_folder_without_a_map_is_refused(tmp_path, out):
    with pytest.raises(InputError, match=r"has no run\.json"):
        compare_map(tmp_path / "nowhere", reference=footprints(tmp_path))
    assert not (tmp_path / "nowhere").exists()
    (out / "map.gpkg").unlink()
    with pytest.raises(InputError, match=r"map\.gpkg.*missing or damaged"):
        compare_map(out, reference=footprints(tmp_path))


def test_an_export_of_osms_buildings_says_nothing_about_roads(tmp_path, out):
    export = save_geojson(tmp_path / "export.geojson", (shapely.box(30, 30, 42, 40), {"@id": "way/7"}))
    assert compare_map(out, reference=export).kinds == ("building",)


def test_an_osm_file_speaks_for_both_classes(tmp_path, out):
    ends = lonlat(shapely.LineString([(10, 100), (290, 100)])).coords
    nodes = "".join(f'<node id="{n}" lon="{lon}" lat="{lat}"/>' for n, (lon, lat) in enumerate(ends, 1))
    way = '<way id="1"><nd ref="1"/><nd ref="2"/><tag k="highway" v="primary"/></way>'
    (tmp_path / "a.osm").write_text(f'<osm version="0.6">{nodes}{way}</osm>', encoding="utf-8")
    assert compare_map(out, reference=tmp_path / "a.osm").record.total("building", "new").count == 3
