"""`mapgen change` from end to end."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import shapely

import mapgen
from mapgen.config.loading import load_recipe
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.pipeline.flights import open_flights
from mapgen.service.changes import open_served_flights
from mapgen.service.content import ContentLoader
from mapgen.store.changes import read_change_run
from tests.support import flights, scenes
from tests.support.flights import read_changes, write_flight
from tests.support.imagery_services import ImageryServer, Raster
from tests.support.naip import serve_naip

ALL = {"new building", "gone building", "enlarged building", "new road"}


def test_each_change_is_found_once_and_the_offset_makes_none(flown):
    changes = read_changes(flown.out)
    assert changes.keys() == ALL
    assert scenes.iou(changes["new building"]["shape"], flights.NEW) > 0.85
    assert scenes.iou(changes["enlarged building"]["shape"], flights.WING) > 0.7
    # What is gone lies where the earlier flight shows it.
    gone = shapely.affinity.translate(flights.GONE, *flights.OFFSET_M)
    assert scenes.iou(changes["gone building"]["shape"], gone) > 0.85
    assert changes["new road"]["shape"].hausdorff_distance(flights.NEW_STREET) < 6
    for fields in changes.values():
        assert (fields["before_date"], fields["after_date"]) == ("2018-07-01", "2022-06-15")
        assert 0.5 <= fields["confidence"] <= 1
    assert read_change_run(flown.out).buildings == len(flights.STANDING) + 2


def test_the_report_and_the_project_show_both_flights(flown):
    report = (flown.out / "report.html").read_text("utf-8")
    assert "What changed between 2018 and 2022" in report
    assert report.count("data:image/jpeg") == 2 * len(ALL)
    project = zipfile.ZipFile(flown.out / "map.qgz").read("map.qgs").decode()
    assert project.index("After, 2022") < project.index("Before, 2018")
    assert "b.tif" in (flown.out / "basemap_1.xml").read_text()
    assert "a.tif" in (flown.out / "basemap_2.xml").read_text()


def test_a_rerun_reuses_cells_until_a_flight_changes(copy):
    first = (copy.out / "changes.geojson").read_bytes()
    copy.run()
    assert read_change_run(copy.out).map.reused_cells == 1
    assert (copy.out / "changes.geojson").read_bytes() == first
    result = copy.run(before=copy.after)
    assert read_change_run(copy.out).map.reused_cells == 0
    assert (result.new, result.gone, result.enlarged, result.roads) == (0, 0, 0, 0)
    assert "No change was found" in result.report.read_text("utf-8")


def test_two_years_of_a_catalogue_give_the_changes_of_their_files(flown, tmp_path):
    with serve_naip() as naip:
        naip.add(flown.before, date="2018-07-01")
        naip.add(flown.after, date="2022-06-15")
        recipe, box = Recipe(sources=naip.settings(tmp_path)), read_change_run(flown.out).map.bounds
        mapgen.change(recipe, years=(2018, 2022), bbox=box, model=flown.model, out=tmp_path / "out")
        served = open_served_flights(read_change_run(tmp_path / "out"), recipe)
    changes = read_changes(tmp_path / "out")
    assert changes.keys() == ALL
    assert {(c["before_date"], c["after_date"]) for c in changes.values()} == {("2018-07-01", "2022-06-15")}
    assert [image.id for image in (*served.before.images, *served.after.images)] == ["a", "b"]


@pytest.mark.parametrize("names_area", [False, True])
def test_the_viewer_shows_the_services_of_its_recipe_and_asks_no_catalogue(flown, tmp_path, names_area):
    box = read_change_run(flown.out).map.bounds if names_area else None
    with ImageryServer({1: Raster(flown.before, "2018-07-01")}, max_px=256) as server:
        both = {"before": [server.address("image")], "after": [str(flown.after)]}
        recipe = Recipe(**both, bbox=box, model=flown.model, sources=server.settings(tmp_path))
        loader = ContentLoader(flown.out, recipe, min_zoom=15, cache_bytes=0)
        loader.close()
    assert [image.id for image in loader.latest.before.images] == ["conus_2018-07-01"]
    assert [image.id for image in loader.latest.imagery.images] == ["b"]


def test_an_image_that_is_in_both_flights_is_warned_of(flown, tmp_path, caplog):
    def warns(before, after, **settings):
        caplog.clear()
        open_flights(Recipe(before=before, after=after, model=flown.model, **settings)).close()
        return "compared with itself" in caplog.text

    earlier, later = str(flown.before), str(flown.after)
    assert not warns([earlier], [later])
    assert warns([earlier, later], [later])
    with ImageryServer({1: Raster(flown.after)}, max_px=256, layers=["old", "new"]) as server:
        where = {"bbox": server.bounds, "sources": server.settings(tmp_path)}
        old, new = ([server.address("wms", f"layers={layer}")] for layer in server.layers)
        assert not warns(old, new, **where)
        assert warns(new, new, **where)


def test_only_ground_of_both_flights_counts(flown, tmp_path):
    mask = np.ones((flights.SIDE_PX,) * 2, bool)
    mask[:, 100:] = False  # through a standing house
    before = write_flight(tmp_path / "a.tif", flights.STANDING, [], day="2018-07-01", mask=mask)
    result = flown.run(before=before, out=tmp_path / "out")
    assert read_changes(result.folder).keys() == {"new road"}
    assert read_changes(result.folder)["new road"]["shape"].bounds[2] < 61
    coverage = json.loads((result.folder / "coverage.geojson").read_bytes())["features"]
    assert {polygon["properties"]["status"] for polygon in coverage} == {"mapped", "no_imagery"}


def test_a_building_larger_than_any_window_sees_is_one_change(flown, tmp_path):
    shed = shapely.box(20, 60, 210, 100)
    before = write_flight(tmp_path / "a.tif", flights.STANDING, [], day="2018-07-01")
    after = write_flight(tmp_path / "b.tif", [*flights.STANDING, shed], [], day="2022-07-01")
    changes = read_changes(flown.run(before=before, after=after, out=tmp_path / "out").folder)
    assert changes.keys() == {"new building"}
    assert scenes.iou(changes["new building"]["shape"], shed) > 0.9


def test_a_damaged_file_leaves_a_listed_gap(flown, tmp_path):
    options = {"day": "2018-07-01", "tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "deflate"}
    before = write_flight(tmp_path / "a.tif", flights.STANDING, [flights.STREET], **options)
    data = bytearray(before.read_bytes())
    data[len(data) // 8 : len(data) // 8 + 3000] = b"\xff" * 3000
    before.write_bytes(data)
    result = flown.run(before=before, out=tmp_path / "out")
    assert "a.tif" in result.failures[0]
    assert '"failed"' in (result.folder / "coverage.geojson").read_text()
    assert "Some ground was not compared" in result.report.read_text("utf-8")


@pytest.mark.parametrize("typed", ["2018,2022", "2022, 2018", "2018-2022", (2018, 2022), ["2018", "2022"]])
def test_years_as_people_type_them(typed):
    assert load_recipe(Recipe(before=("a",), after=("b",)), {"years": typed}) == Recipe(years=(2018, 2022))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": ()}, "Two flights are needed"),
        ({"years": "2018,2022"}, "Both --years and imagery"),
        ({"years": "2018,2022", "before": (), "after": ()}, "nothing says where"),
        ({"years": "2018"}, "two different years"),
    ],
)
def test_a_wrong_request_names_its_cause(flown, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        flown.run(out=tmp_path / "out", **options)


def test_flights_of_different_places_are_refused(flown, tmp_path):
    far = write_flight(tmp_path / "far.tif", [], [], day="2018-07-01", offset_m=(900, 0), side_px=64)
    with pytest.raises(InputError, match="share no ground"):
        flown.run(before=far, out=tmp_path / "out")


def test_maps_changes_and_other_files_never_replace_each_other(copy, tmp_path):
    with pytest.raises(InputError, match="holds a list of changes"):
        mapgen.predict(copy.after, model=copy.model, out=copy.out)
    with pytest.raises(InputError, match="holds changes, not a map"):
        mapgen.compare(copy.out, reference=str(copy.out / "changes.geojson"))
    for name, message in (("run.json", "holds a map"), ("changes.geojson", "would replace")):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text("mine")
        with pytest.raises(InputError, match=message):
            copy.run(out=tmp_path / name)


def test_dask_and_other_cells_give_the_same_changes(flown, tmp_path):
    recipe = tmp_path / "change.yaml"
    recipe.write_text(f"before: {flown.before}\nmapping:\n  windows_per_cell: 1\n")
    command = ["change", recipe, "--after", flown.after, "--model", flown.model, "--workers", "1"]
    subprocess.run([sys.executable, "-m", "mapgen", *command, "--out", tmp_path / "out"], check=True)
    assert read_change_run(tmp_path / "out").map.finished_cells == 9
    assert read_changes(tmp_path / "out") == read_changes(flown.out)
