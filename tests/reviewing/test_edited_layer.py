import shutil
from itertools import pairwise

import geopandas
import networkx
import pandas
import pytest
import shapely

import mapgen
from mapgen.errors import InputError
from mapgen.reviewing.reviewed_map import ReviewedMap
from tests.support.maps import house, lonlat, outline, road
from tests.support.reviews import delivered, road_graph, vector_files

STREET = [house(20 + 25 * number, 30) for number in range(8)]


@pytest.fixture
def out(remap):
    reference = [outline(f"way/{number}", 20 + 25 * number, 30) for number in range(3)]
    return remap([*STREET, road((10, 100), (290, 100))], reference=reference)


def layer(out, name="buildings"):
    return geopandas.read_file(out / "map.gpkg", layer=name).set_index("id", drop=False).rename_axis(None)


def with_drawn(table, shape):
    return pandas.concat([table, geopandas.GeoDataFrame(geometry=[lonlat(shape)], crs=4326)])


def edited(out):
    table = layer(out).drop("b120_30")
    table["review"] = table["id"].map({"b20_30": "Accepted ", "b45_30": "rejected"})
    table.loc["b70_30", "geometry"] = lonlat(shapely.box(70, 30, 82, 50))
    return with_drawn(table, shapely.box(100, 200, 110, 210))


def verdicts(out):
    return sorted((decision.verdict, decision.feature_id[:7]) for decision in ReviewedMap(out).standing())


def check_edits(out):
    found = verdicts(out)
    assert [verdict for verdict, _ in found] == ["accepted", "drawn", "rejected", "rejected", "reshaped"]
    assert {name for _, name in found} > {"b20_30", "b45_30", "b70_30", "b120_30"}
    assert sorted(row["area_m2"] for row in delivered(out).values()) == pytest.approx(
        [100, *[120] * 5, 240], abs=1
    )


@pytest.mark.parametrize(("name", "crs"), [("mine.shp", 2229), ("mine.geojson", 4326), ("mine.gpkg", 3857)])
def test_marks_edits_drawings_and_deletions_become_decisions_once(out, tmp_path, name, crs):
    edited(out)[["id", "review", "geometry"]].to_crs(crs).to_file(tmp_path / name, index=False)
    mapgen.review(out, source=tmp_path / name)
    check_edits(out)
    assert mapgen.review(out, source=tmp_path / name).recorded == 0


@pytest.mark.parametrize(
    ("name", "options"), [("map.gpkg", {"layer": "buildings"}), ("buildings.geojson", {})]
)
def test_the_maps_own_file_can_be_edited_in_place_and_the_edits_undone(out, name, options):
    before = vector_files(out)
    edited(out).to_file(out / name, index=False, **options)
    mapgen.review(out, source=out / name)
    check_edits(out)
    mapgen.review(out, undo="last")
    assert {key: delivered(out)[key]["area_m2"] for key in ("b70_30", "b120_30")} == {
        "b70_30": 120,
        "b120_30": 120,
    }
    assert vector_files(out)["roads.geojson"] == before["roads.geojson"]
    assert len(delivered(out)) == 8


@pytest.mark.parametrize(
    "select",
    [
        lambda table: table[table["osm_status"] == "new"],
        lambda table: table.iloc[[0, 3, 7]],
        lambda table: table.iloc[1:].assign(review="accepted"),
    ],
)
def test_a_selection_rejects_nothing(out, tmp_path, select):
    select(layer(out)).to_file(tmp_path / "some.gpkg", index=False)
    mapgen.review(out, source=tmp_path / "some.gpkg")
    assert len(delivered(out)) == 8


def test_a_copy_does_not_take_back_later_decisions(out, tmp_path):
    layer(out).to_file(tmp_path / "copy.gpkg", index=False)
    reviewed = ReviewedMap(out)
    reviewed.reshape("b70_30", lonlat(shapely.box(70, 30, 82, 50)))
    reviewed.draw(lonlat(shapely.box(33, 30, 43, 40)))
    mapgen.review(out, reject="b20_30")
    assert mapgen.review(out, source=tmp_path / "copy.gpkg").recorded == 0


def test_marks_on_an_earlier_map_hold_for_their_ground(out, tmp_path):
    table = (
        layer(out)
        .iloc[:3]
        .assign(id=[f"b{number:016x}" for number in range(3)], review=["rejected", "accepted", None])
    )
    table.to_file(tmp_path / "old.gpkg", index=False)
    assert mapgen.review(out, source=tmp_path / "old.gpkg").recorded == 2
    assert sorted(row["review"] or "" for row in delivered(out).values()) == [*[""] * 6, "accepted"]


def test_a_drawn_road_that_splits_another_is_taken_once(out, tmp_path):
    with_drawn(layer(out, "roads"), shapely.LineString([(99, 103), (99, 200)])).to_file(
        tmp_path / "r.gpkg", index=False
    )
    assert [mapgen.review(out, source=tmp_path / "r.gpkg").recorded for _ in range(2)] == [1, 0]
    assert sorted(degree for _, degree in road_graph(out).degree) == [1, 1, 1, 3]


def test_another_reviewers_decisions_are_merged(out, tmp_path):
    other = shutil.copytree(out, tmp_path / "other")
    mapgen.review(other, reject="b20_30")
    mapgen.review(out, accept="b45_30")
    assert [mapgen.review(out, source=other / "review.gpkg").recorded for _ in range(2)] == [1, 0]
    assert verdicts(out) == [("accepted", "b45_30"), ("rejected", "b20_30")]


def test_an_unknown_mark_is_named_and_nothing_is_recorded(out, tmp_path):
    layer(out).assign(review=["rejected"] * 7 + ["maybe"]).to_file(tmp_path / "mine.gpkg", index=False)
    with pytest.raises(InputError, match="`maybe` as its `review`"):
        mapgen.review(out, source=tmp_path / "mine.gpkg")
    assert not (out / "review.gpkg").exists()


def test_a_copy_that_is_saved_later_keeps_what_was_drawn_meanwhile(out, tmp_path, caplog):
    copy = layer(out).drop("b120_30")
    drawn = ReviewedMap(out).draw(lonlat(shapely.box(33, 30, 43, 40)))
    mapgen.review(out)
    copy.to_file(tmp_path / "copy.gpkg", index=False)
    assert mapgen.review(out, source=tmp_path / "copy.gpkg").recorded == 1
    assert drawn.feature_id in delivered(out)
    assert "set its `review` to rejected" in caplog.text

    layer(out).drop(drawn.feature_id).to_file(out / "map.gpkg", layer="buildings", index=False)
    mapgen.review(out, source=out / "map.gpkg")
    assert drawn.feature_id not in delivered(out)


def test_a_copy_does_not_bring_back_what_was_decided_twice(out, tmp_path, caplog):
    mapgen.review(out, accept="b20_30")
    copy = with_drawn(layer(out), shapely.box(100, 200, 110, 210))
    copy.to_file(tmp_path / "copy.gpkg", index=False)
    mapgen.review(out, source=tmp_path / "copy.gpkg")
    reviewed = ReviewedMap(out)
    reviewed.reject(["b20_30", reviewed.standing()[-1].feature_id])
    for south in (50, 60):
        reviewed.reshape("b70_30", lonlat(shapely.box(70, 30, 82, south)))
    mapgen.review(out)
    assert mapgen.review(out, source=tmp_path / "copy.gpkg").recorded == 0
    assert "overruled" in caplog.text


def test_a_reshaped_road_keeps_its_side_street_when_the_layer_is_given_again(remap, tmp_path):
    stops = [(10, 100), (100, 100), (200, 100), (290, 100)]
    roads = [road(*ends) for ends in pairwise(stops)] + [road((100, 100), (100, 200))]
    out = remap(roads)
    table = layer(out, "roads")
    table.loc[roads[0].properties["id"], "geometry"] = lonlat(shapely.LineString([(10, 85), (150, 85)]))
    table.to_file(tmp_path / "r.gpkg", index=False)
    assert [mapgen.review(out, source=tmp_path / "r.gpkg").recorded for _ in range(2)] == [1, 0]
    assert networkx.is_connected(road_graph(out))


def test_a_copy_of_an_earlier_map_rejects_nothing_that_was_found_since(out, tmp_path, caplog):
    table = layer(out).drop("b120_30")
    table.loc["b70_30", "id"] = f"b{1:016x}"
    table.to_file(tmp_path / "old.gpkg", index=False)
    assert mapgen.review(out, source=tmp_path / "old.gpkg").recorded == 0
    assert "earlier map" in caplog.text


def test_a_pasted_unconfirmed_feature_does_not_reject_the_others(remap, tmp_path):
    out = remap(STREET, reference=[outline(f"way/{number}", 20 + 25 * number, 200) for number in range(4)])
    pasted = layer(out, "unconfirmed_buildings").iloc[:1].assign(review="accepted")
    pandas.concat([layer(out), pasted]).to_file(tmp_path / "mine.gpkg", index=False)
    mapgen.review(out, source=tmp_path / "mine.gpkg")
    assert [verdict for verdict, _ in verdicts(out)] == ["accepted"]


def test_features_that_lost_their_ids_are_known_by_their_shapes(out, tmp_path):
    table = layer(out).drop("b120_30")
    table["review"] = table["id"].map({"b20_30": "accepted"})
    table[["review", "geometry"]].to_file(tmp_path / "mine.gpkg", index=False)
    mapgen.review(out, source=tmp_path / "mine.gpkg")
    assert verdicts(out) == [("accepted", "b20_30"), ("rejected", "b120_30")]


def test_a_row_that_lost_its_shape_is_named_and_not_rejected(out, tmp_path):
    table = layer(out)
    table.loc["b70_30", "geometry"] = None
    table.to_file(tmp_path / "mine.geojson", index=False)
    with pytest.raises(InputError, match=r"Feature \d of .* has no shape"):
        mapgen.review(out, source=tmp_path / "mine.geojson")


@pytest.mark.parametrize("move", [lambda xy: xy.round(5), lambda xy: xy + 1e-5], ids=["rounded", "datum"])
def test_a_layer_that_drifted_as_a_whole_is_refused_unless_it_is_marked(out, tmp_path, move):
    table, path = layer(out), tmp_path / "mine.gpkg"
    table["geometry"] = shapely.transform(table.geometry.values, move)
    table.to_file(path, index=False)
    with pytest.raises(InputError, match="another datum or with few decimals"):
        mapgen.review(out, source=path)
    assert not verdicts(out)
    table.assign(review="accepted").to_file(path, index=False)
    assert mapgen.review(out, source=path).recorded == len(STREET)
