import geopandas
import pytest
import shapely

import mapgen
from mapgen.errors import InputError
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.store.run import read_run
from tests.support.maps import house, lonlat, outline, village
from tests.support.reviews import delivered, vector_files

HOUSES = ["b30_30", "b60_30", "b90_30"]


def reviews(out):
    return {name: row["review"] for name, row in delivered(out).items()}


def test_every_format_leaves_out_rejects_and_carries_the_review(remap):
    out = remap(village()[0], formats=("geoparquet", "flatgeobuf"))
    assert reviews(out) == dict.fromkeys(HOUSES)
    result = mapgen.review(out, accept="b30_30", reject=["b90_30"])
    assert "Buildings: 2 in the map; 1 accepted, 0 edited, 1 rejected" in result.describe()
    assert reviews(out) == {"b30_30": "accepted", "b60_30": None}
    for table in (
        geopandas.read_file(out / "map.gpkg", layer="buildings"),
        geopandas.read_file(out / "buildings.fgb"),
        geopandas.read_parquet(out / "buildings.parquet"),
    ):
        assert dict(zip(table["id"], table["review"].fillna(""), strict=True)) == {
            "b30_30": "accepted",
            "b60_30": "",
        }
    assert not list(out.glob("edits-*"))


def test_undoing_every_decision_restores_the_files(out):
    before, reviewed = vector_files(out), ReviewedMap(out)
    reviewed.reshape("b30_30", lonlat(shapely.box(30, 30, 50, 40)))
    drawn = reviewed.draw(lonlat(shapely.box(30, 150, 40, 160)))
    mapgen.review(out, reject=["b30_30", "b60_30"])
    mapgen.review(out, undo="last")
    assert delivered(out)["b30_30"]["area_m2"] == pytest.approx(200, abs=0.5)
    mapgen.review(out, undo=["b30_30", drawn.feature_id])
    assert vector_files(out) == before
    assert geopandas.read_file(out / "review.gpkg", layer="buildings")["undone"].notna().sum() == 4


def test_the_latest_decision_holds_and_an_edit_stays_an_edit(out):
    ReviewedMap(out).reshape("b30_30", lonlat(shapely.Polygon([(30, 30), (45, 30), (42, 40), (30, 40)])))
    mapgen.review(out, reject=["b30_30", "b60_30"])
    mapgen.review(out, accept=["b30_30", "b60_30"])
    rows = delivered(out)
    assert reviews(out) == {"b30_30": "edited", "b60_30": "accepted", "b90_30": None}
    assert (rows["b30_30"]["squared"], rows["b30_30"]["osm_id"]) == (False, "way/1")
    assert rows["b30_30"]["area_m2"] == pytest.approx(135, abs=0.5)


def test_decisions_hold_for_their_ground_under_another_model(out, remap):
    mapgen.review(out, accept=["b30_30", "b60_30"], reject=["b90_30"])
    stored = (out / "review.gpkg").read_bytes()
    remap([house(32, 32), house(88, 28, 16, 14), house(104.5, 30)])
    assert reviews(out) == {"b30_30": "accepted", "b60_30": "accepted", "b104.5_30": None}
    assert (out / "review.gpkg").read_bytes() == stored


@pytest.mark.parametrize(("verdict", "areas"), [("accept", [120, 130]), ("reject", [130])])
def test_a_neighbour_that_another_model_joins_to_a_decided_roof_stays(out, remap, verdict, areas):
    mapgen.review(out, **{verdict: "b30_30"})
    remap([house(30.01, 30, width=25)])
    assert sorted(row["area_m2"] for row in delivered(out).values()) == pytest.approx(areas, abs=1)


def test_an_unconfirmed_building_joins_the_map_or_leaves_the_list(out, remap):
    [name] = [name for name, row in delivered(out, "unconfirmed").items() if row["class"] == "building"]
    mapgen.review(out, reject=name)
    assert name not in delivered(out, "unconfirmed") | delivered(out)
    mapgen.review(out, accept=name)
    assert (delivered(out)[name]["osm_status"], delivered(out)[name]["osm_id"]) == ("mapped", "way/3")
    assert name not in delivered(out, "unconfirmed")
    remap([])
    assert "OpenStreetMap" in (out / "buildings.geojson").read_text("utf-8")


def test_statuses_follow_the_present_reference(out, tmp_path):
    drawn = ReviewedMap(out).draw(lonlat(shapely.box(30, 150, 42, 160))).feature_id
    mapgen.review(out, accept="b90_30", reject="b30_30")
    assert [delivered(out)[name]["osm_status"] for name in (drawn, "b90_30")] == ["new", "new"]
    shapes = [outline("", 30, 150).geometry, outline("", 90, 30).geometry]
    geopandas.GeoDataFrame({"id": ["C0", "C1"]}, geometry=shapes, crs=4326).to_file(tmp_path / "county.gpkg")
    assert mapgen.compare(out, reference=tmp_path / "county.gpkg").describe() == (
        "Buildings: 2 mapped, 1 new, 0 unconfirmed"
    )
    assert {name: row["osm_id"] for name, row in delivered(out).items()} == {
        drawn: "C0",
        "b90_30": "C1",
        "b60_30": None,
    }
    mapgen.review(out, undo="b30_30")
    assert delivered(out)["b30_30"]["osm_status"] == "new"


def test_a_reviewed_map_is_a_reference_without_its_rejects(out, remap, tmp_path):
    mapgen.review(out, reject="b30_30")
    reviewed = out.rename(tmp_path / "reviewed")
    mapgen.compare(remap(village()[0]), reference=reviewed)
    assert [delivered(out)[name]["osm_status"] for name in HOUSES] == ["new", "mapped", "mapped"]


def test_decisions_on_an_older_flight_are_flagged_until_they_are_made_again(remap, caplog):
    found = village()[0]
    out = remap(found, image="town_2018.tif")
    mapgen.review(out, accept="b30_30", reject="b60_30")
    assert not (out / "outdated_decisions.geojson").exists()
    remap(found, image="m_3411759_nw_11_060_20220601.tif")
    assert {name: row["review_outdated"] for name, row in delivered(out).items()} == {
        "b30_30": True,
        "b90_30": False,
    }
    assert delivered(out, "outdated_decisions")["b60_30"]["reviewed_image_id"] == "town_2018"
    assert read_run(out).map.review["building"].outdated == 2
    assert "older imagery" in caplog.text
    mapgen.review(out, accept=["b30_30", "b60_30"])
    assert not (out / "outdated_decisions.geojson").exists()


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (shapely.Polygon([(0, 0), (9, 9), (9, 0), (0, 9)]), "Self-intersection"),
        (shapely.box(900, 900, 910, 910), "outside the mapped ground"),
        (shapely.Point(5, 5), "Draw a building as a Polygon"),
        (shapely.LineString([(5, 5), (50, 5)]), "must be a Polygon"),
    ],
)
def test_a_shape_that_cannot_be_delivered_is_refused(out, shape, cause):
    with pytest.raises(InputError, match=cause):
        ReviewedMap(out).reshape("b30_30", lonlat(shape))
    assert not (out / "review.gpkg").exists()
