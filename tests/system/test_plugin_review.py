"""The plugin's review panel in the real QGIS desktop, by keys and clicks."""

import shutil

import psutil
import pytest
import shapely
from shapely import affinity

import mapgen
from mapgen.reviewing.decisions import read_decisions
from tests.support.models import ROOF, colour_model
from tests.support.qgis_desktop import open_desktop
from tests.support.scenes import GRID
from tests.support.service import running, service_for, url_of
from tests.support.village import (
    HOUSES,
    MAIN_STREET,
    SIDE_STREET,
    in_metres,
    overlap,
    read_features,
    write_labels,
    write_village,
)

NEW = 4
VACANT_LOT = in_metres(shapely.box(44, 135, 60, 147))
TOKEN = "a-token-of-some-length"
HELPERS = """
def state():
    buildings = layer_named("Review: buildings")
    return dict(
        id=panel().session.reviewer.feature_id,
        left=panel().left.text(),
        subject=panel().subject.text(),
        message=panel().message.text(),
        shown={row["id"]: row["review"] or None for row in buildings.getFeatures()},
        editing=buildings.isEditable(),
    )

def choose(queue):
    panel().queue.setCurrentIndex(panel().queue.findData(queue))
    panel().queue.activated.emit(panel().queue.currentIndex())
    settle()

def show_all():
    canvas.setExtent(layer_named("village.tif").extent())
    settle()

def in_degrees(wkt):
    shape = QgsGeometry.fromWkt(wkt)
    shape.transform(QgsCoordinateTransform(project.crs(), layer_named("Review: buildings").crs(), project))
    return shape
"""


@pytest.fixture(scope="module")
def village(tmp_path_factory):
    folder = tmp_path_factory.mktemp("village")
    colour_model(folder / "model")
    known = write_labels(folder / "known.geojson", [*HOUSES[NEW:], MAIN_STREET, SIDE_STREET])
    mapgen.predict(
        write_village(folder / "village.tif"), model=folder / "model", osm=known, out=folder / "map"
    )
    return folder


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    with open_desktop(tmp_path_factory.mktemp("qgis")) as desktop:
        desktop.run(HELPERS)
        yield desktop


@pytest.fixture
def out(village, tmp_path):
    return shutil.copytree(village / "map", tmp_path / "map")


def open_service(desktop, address, *rasters):
    return desktop.run(
        """
        from mapgen_qgis import settings
        new_project(*rasters)
        settings.write("service", address)
        settings.keep_token(address, token)
        panel().show()
        panel().service_button.click()
        settle()
        result = panel().message.text()
        """,
        rasters=rasters,
        address=address,
        token=TOKEN,
    )


@pytest.fixture
def qgis(desktop, village, out):
    """With the map open on a running service."""
    with running(service_for(out, model=village / "model", review=True, token=TOKEN)) as client:
        assert open_service(desktop, url_of(client), village / "village.tif") == ""
        yield desktop
        desktop.run("new_project()")


def press(qgis, *keys):
    return qgis.run("press(*keys); result = state()", keys=keys)


def decisions(out):
    return [(decision.feature_id, decision.verdict) for decision in read_decisions(out)]


def shape_of(decision):
    return GRID.to_metres(decision.geometry)


def test_the_queue_is_worked_by_the_viewers_keys(qgis, out):
    first = press(qgis, "S")
    assert first["left"] == f"{NEW} left"
    assert "not in the reference map" in first["subject"]
    second = press(qgis, "A")
    assert second["shown"][first["id"]] == "accepted"
    third = press(qgis, "R")
    assert second["id"] not in third["shown"]
    assert decisions(out) == [(first["id"], "accepted"), (second["id"], "rejected")]
    again = press(qgis, "S", "S")
    assert (again["id"], again["left"]) == (third["id"], f"{NEW - 2} left")
    assert again["subject"].startswith("Back at the start.")
    undone = press(qgis, "U", "U", "U")
    assert (undone["id"], undone["shown"][second["id"]]) == (second["id"], None)
    qgis.run("choose('decided')")
    assert press(qgis, "T")["left"] == "0 left"
    assert decisions(out) == []
    assert not qgis.run("result = project.snappingConfig().enabled()"), "S is also QGIS's key for snapping"


def test_keys_that_are_typed_ahead_decide_nothing_unseen(qgis, out):
    first = press(qgis, "S")
    qgis.run(
        """
        for key in (Qt.Key.Key_R, Qt.Key.Key_A):
            QTimer.singleShot(0, lambda key=key: QTest.keyClick(canvas, key))
        settle()
        """
    )
    assert decisions(out) == [(first["id"], "rejected")]


def test_h_shows_the_imagery_alone_while_it_is_held(qgis):
    press(qgis, "S")
    before, held, after = qgis.run(
        """
        def colour_of_roof():
            pause(300)
            wait_until(lambda: not canvas.isDrawing())
            picture = canvas.viewport().grab().toImage()
            return picture.pixelColor(picture.rect().center()).getRgb()[:3]
        result = [colour_of_roof()]
        for send in (QTest.keyPress, QTest.keyRelease):
            send(canvas, Qt.Key.Key_H)
            result.append(colour_of_roof())
        """
    )
    assert list(ROOF) == held != before == after


def test_a_corner_that_is_moved_with_the_vertex_tool_reshapes(qgis, out):
    first = press(qgis, "S")
    assert press(qgis, "E")["editing"]
    outline = next(s for s, fields in read_features(out / "buildings.geojson") if fields["id"] == first["id"])
    x, y = outline.exterior.coords[0]
    qgis.run(
        """
        # The tool finds no corner until QGIS has indexed the layer, which it would do in the background.
        index = canvas.snappingUtils().locatorForLayer(layer_named("Review: buildings"))
        wait_until(lambda: not index.isIndexing())
        index.init()
        click(x, y)
        click(x + 3, y + 3)
        assert layer_named("Review: buildings").isModified()
        """,
        x=x,
        y=y,
    )
    after = press(qgis, "Return")
    (decision,) = read_decisions(out)
    assert (decision.feature_id, decision.verdict) == (first["id"], "reshaped")
    assert shape_of(decision).hausdorff_distance(outline) > 1
    assert shapely.MultiPoint(shape_of(decision).exterior.coords).distance(shapely.Point(x + 3, y + 3)) < 0.2
    assert after["id"] != first["id"]
    assert (after["shown"][first["id"]], after["editing"]) == ("edited", False)


def test_shapes_are_drawn_by_clicks_or_dropped(qgis, out):
    def draw(key, shape, *last_keys):
        script = "show_all(); press(key)\nfor corner in corners: click(*corner)"
        qgis.run(script, key=key, corners=shapely.get_coordinates(shape).tolist()[:4])
        return press(qgis, *last_keys)

    assert not draw("B", VACANT_LOT, "Escape")["editing"]
    assert decisions(out) == []
    assert list(draw("B", VACANT_LOT, "Return")["shown"].values()).count("edited") == 1
    lane = in_metres(shapely.LineString([(85, 90), (85, 145), (20, 150)]))
    assert not draw("L", lane, "Backspace", "Return")["editing"]
    building, road = read_decisions(out)
    assert overlap(shape_of(building), VACANT_LOT) > 0.9
    assert shape_of(road).hausdorff_distance(shapely.LineString(lane.coords[:2])) < 0.5


def test_a_saved_edit_session_is_one_step_of_many_decisions(qgis, out):
    outlines = {fields["id"]: shape for shape, fields in read_features(out / "buildings.geojson")}
    deleted, moved, marked, split = list(outlines)[:4]
    west, south, east, north = outlines[split].bounds
    blade = shapely.LineString([((west + east) / 2, south - 2), ((west + east) / 2, north + 2)])
    qgis.run(
        """
        buildings = layer_named("Review: buildings")
        fids = {row["id"]: row.id() for row in buildings.getFeatures()}
        buildings.startEditing()
        buildings.deleteFeature(fids[deleted])
        buildings.changeGeometry(fids[moved], in_degrees(shifted))
        buildings.changeAttributeValue(fids[marked], buildings.fields().indexOf("review"), "accepted")
        buildings.splitFeatures(in_degrees(blade).asPolyline())
        canvas.setExtent(canvas.extent().buffered(-70))  # the edits go out of view
        press("Escape")
        iface.actionSaveActiveLayerEdits().trigger()
        settle()
        buildings.rollBack()
        settle()
        """,
        deleted=deleted,
        moved=moved,
        marked=marked,
        blade=blade.wkt,
        shifted=affinity.translate(outlines[moved], 2).wkt,
    )
    stored = {decision.feature_id: decision for decision in read_decisions(out)}
    assert [stored[name].verdict for name in (deleted, moved, marked, split)] == [
        *("rejected", "reshaped", "accepted", "reshaped")
    ]
    assert shape_of(stored[moved]).hausdorff_distance(affinity.translate(outlines[moved], 2)) < 0.02
    (other_half,) = (decision for decision in stored.values() if decision.verdict == "drawn")
    assert overlap(shape_of(other_half) | shape_of(stored[split]), outlines[split]) > 0.99
    press(qgis, "U")
    assert decisions(out) == []


def test_a_refused_shape_stays_to_be_corrected(qgis, out):
    first = press(qgis, "S")
    corners = VACANT_LOT.exterior.coords
    reshape = """
        buildings = layer_named("Review: buildings")
        (row,) = buildings.getFeatures(f"id = '{name}'")
        result = row.geometry().isGeosValid()
        buildings.changeGeometry(row.id(), in_degrees(wkt))
    """
    press(qgis, "E")
    qgis.run(reshape, name=first["id"], wkt=shapely.Polygon([corners[i] for i in (0, 2, 1, 3)]).wkt)
    refused = press(qgis, "Return")
    assert refused["editing"]
    assert refused["message"].startswith("1 of 1 edits not stored.")
    assert decisions(out) == []
    assert qgis.run(reshape, wkt=VACANT_LOT.wkt) is False
    assert press(qgis, "Return")["message"] == ""
    assert decisions(out) == [(first["id"], "reshaped")]


def test_any_selected_feature_can_be_decided(qgis, out):
    name = qgis.run(
        """
        buildings = layer_named("Review: buildings")
        row = next(buildings.getFeatures("osm_status = 'mapped'"))
        buildings.selectByIds([row.id()])
        settle()
        result = row["id"]
        """
    )
    assert press(qgis, "R")["id"] is None
    assert decisions(out) == [(name, "rejected")]


def test_a_service_that_takes_no_decisions_says_so(desktop, village, out):
    with running(service_for(out, model=village / "model", token=TOKEN)) as client:
        assert "--review" in open_service(desktop, url_of(client))
    assert desktop.run("result = project.count()") == 0


def test_a_folder_is_reviewed_on_a_service_that_ends_with_the_project(desktop, out, tmp_path):
    open_folder = "panel().folder.setFilePath(folder); panel().open_button.click(); settle()\n"
    desktop.run("new_project(); panel().show()")
    assert "run.json" in desktop.run(open_folder + "result = panel().message.text()", folder=tmp_path)
    desktop.run("project.addMapLayer(QgsVectorLayer(f'{out}/map.gpkg|layername=buildings', 'Mine'))", out=out)
    desktop.run(open_folder, folder=out)
    shown = "result = [layer.name() for layer in project.layerTreeRoot().checkedLayers()]"
    assert desktop.run(shown) == ["Review: buildings", "Review: roads", "Review: imagery"]
    assert len(psutil.Process(desktop.process.pid).children()) == 1
    press(desktop, "S", "R")
    message, count, colours = desktop.run(
        """
        panel().deliver.click()
        wait_until(panel().deliver.isEnabled)
        canvas.waitWhileRendering()
        imagery = layer_named("Review: imagery")
        view = canvas.mapSettings().outputExtentToLayerExtent(imagery, canvas.extent())
        picture = imagery.dataProvider().block(1, view, 201, 201).image()
        colours = [picture.pixelColor(100, y).getRgb()[:3] for y in range(201)]
        result = panel().message.text(), layer_named("Mine").featureCount(), colours
        """
    )
    assert message.startswith(f"The files hold {len(HOUSES) - 1} buildings")
    assert count == len(HOUSES) - 1 == len(read_features(out / "buildings.geojson"))
    assert list(ROOF) in colours
    desktop.run("panel().close_button.click()")
    assert desktop.run(shown) == ["Mine"]
    assert psutil.Process(desktop.process.pid).children() == []


def test_the_plugin_can_be_unloaded_during_a_review(qgis):
    press(qgis, "S")
    assert qgis.run(
        """
        utils.reloadPlugin("mapgen_qgis")
        pause(300)
        providers = [provider.id() for provider in QgsApplication.processingRegistry().providers()]
        result = providers.count("mapgen") == 1 and panel().session is None and project.count() == 1
        """
    )
