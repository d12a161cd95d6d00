"""A reference that covers only part of the map."""

import shutil

import pytest
import shapely

from mapgen.pipeline.compare import compare_map
from mapgen.store.run import read_run
from tests.support.maps import flat_image, house, lonlat, read_properties, road, write_map
from tests.support.osm_files import save_geojson
from tests.support.rasters import WEST

# The map is 600 m wide, and the reference covers its western half.
KNOWN = [house(30 + 40 * n, south) for n in range(6) for south in (30, 250)]
BUILT, ON_THE_EDGE = house(100, 150), house(297, 150)
EASTERN = [house(400 + 20 * n, 30) for n in range(8)]


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    west, east = flat_image(folder / "west.tif"), flat_image(folder / "east.tif", west=WEST + 300)
    write_map(folder / "earlier", [west], [*KNOWN, road((10, 100), (200, 100))], formats=("geoparquet",))
    write_map(
        folder / "out", [west, east], [*KNOWN, BUILT, ON_THE_EDGE, *EASTERN, road((10, 100), (590, 100))]
    )
    return folder


@pytest.fixture
def out(maps, tmp_path):
    return shutil.copytree(maps / "out", tmp_path / "out")


def ids_with(out, status):
    return {row["id"] for row in read_properties(out / "buildings.geojson") if row["osm_status"] == status}


def ids(*features):
    return {feature.properties["id"] for feature in features}


def footprints(path, houses):
    boxes = (tuple(map(int, found.properties["id"][1:].split("_"))) for found in houses)
    return save_geojson(path, *((shapely.box(x, y, x + 12, y + 10), {}) for x, y in boxes))


def osm_file(path, box):
    """Two streets across the western half, and a header that states the box."""
    west, south, east, north = lonlat(shapely.box(*box)).bounds
    ends = lonlat(shapely.LineString([(10, 10), (290, 10), (10, 290), (290, 290)])).coords
    text = f'<bounds minlon="{west}" minlat="{south}" maxlon="{east}" maxlat="{north}"/>'
    text += "".join(f'<node id="{n}" lon="{lon}" lat="{lat}"/>' for n, (lon, lat) in enumerate(ends, 1))
    for n in (1, 3):
        text += f'<way id="{n}"><nd ref="{n}"/><nd ref="{n + 1}"/><tag k="highway" v="primary"/></way>'
    path.write_text(f'<osm version="0.6">{text}</osm>', encoding="utf-8")
    return path


@pytest.mark.parametrize("part", ["", "map.gpkg:buildings", "buildings.geojson", "buildings.parquet"])
def test_only_ground_that_an_earlier_map_covers_has_new_buildings(maps, out, part, caplog):
    result = compare_map(out, reference=maps / "earlier" / part)
    assert ids_with(out, "new") == ids(BUILT)
    assert ids_with(out, None) == ids(ON_THE_EDGE, *EASTERN)
    assert "Buildings: 12 mapped, 1 new, 0 unconfirmed, 9 not compared" in result.describe()
    assert "9 of the buildings are not compared" in caplog.text
    assert "<th>Not compared</th>" in result.report.read_text(encoding="utf-8")


def test_a_road_is_split_where_the_earlier_map_ends(maps, out, tmp_path):
    compare_map(out, reference=shutil.copy(maps / "earlier" / "map.gpkg", tmp_path / "renamed.gpkg"))
    compare_map(out, reference=footprints(tmp_path / "all.geojson", KNOWN + EASTERN))
    stretches = read_properties(out / "roads.geojson")
    assert [row["osm_status"] for row in stretches] == ["mapped", "new", None]
    assert [row["length_m"] for row in stretches] == pytest.approx([198, 93, 289], abs=3)
    assert [row["to_node"] for row in stretches[:-1]] == [row["from_node"] for row in stretches[1:]]
    assert read_run(out).map.total("road", "not_compared").count == 1


def test_a_failed_cell_of_the_earlier_map_is_not_covered(maps, out, tmp_path):
    write_map(tmp_path / "earlier", [maps / "west.tif"], KNOWN, failing=range(9))
    compare_map(out, reference=tmp_path / "earlier")
    assert (ids_with(out, "mapped"), ids_with(out, "new")) == (ids(*KNOWN), set())


def test_the_bounds_of_an_osm_file_count_unless_its_features_contradict_them(out, tmp_path):
    compare_map(out, reference=osm_file(tmp_path / "west.osm", (0, 0, 295, 300)))
    assert ids_with(out, None) == ids(ON_THE_EDGE, *EASTERN)
    record = compare_map(out, reference=osm_file(tmp_path / "edited.osm", (0, 0, 100, 100))).record
    assert ids_with(out, None) == set()
    assert record.beyond_reference == {"building": 8}


def test_a_layer_of_half_the_ground_gets_a_warning_and_a_sparse_one_does_not(out, tmp_path, caplog):
    result = compare_map(out, reference=footprints(tmp_path / "west.geojson", KNOWN))
    assert ids_with(out, "new") == ids(BUILT, ON_THE_EDGE, *EASTERN)
    assert "west.geojson seems to cover only part of the map: 9 of the buildings" in caplog.text
    assert "seems to cover only part" in result.report.read_text(encoding="utf-8")

    caplog.clear()
    result = compare_map(out, reference=footprints(tmp_path / "sparse.geojson", [*KNOWN[:2], EASTERN[-1]]))
    assert "only part" not in caplog.text + result.report.read_text(encoding="utf-8")
