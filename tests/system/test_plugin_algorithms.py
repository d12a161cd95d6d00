"""The plugin's Processing algorithms, in real QGIS and with the real program."""

import ast
import json
import shutil
import zipfile

import pytest
import shapely
import yaml

import mapgen
from mapgen.installation import version
from mapgen.model.folder import load_model
from mapgen.reviewing.decisions import read_decisions
from mapgen.store.run import read_run
from tests.support import scenes
from tests.support.exports import exported_model
from tests.support.imagery_services import ImageryServer, Raster
from tests.support.naip import serve_naip
from tests.support.qgis_desktop import open_desktop
from tests.support.scenes import NORTH, WEST
from tests.support.service import running, service_for, url_of
from tests.support.village import HOUSES, in_metres, overlap, read_features, write_labels, write_village

CYAN, YELLOW, PINK, ORANGE = "#2fd0f0", "#ffe14d", "#ff3da0", "#ff7a1a"
# West of the side street and north of the main one.
CORNER = f"{WEST},{WEST + 75},{NORTH - 80},{NORTH} [EPSG:26911]"
IN_CORNER = [house for house in HOUSES if house.within(shapely.box(0, 0, 75, 80))]
EVERYWHERE = f"{WEST},{WEST + 150},{NORTH - 150},{NORTH} [EPSG:26911]"
VACANT_LOT = shapely.box(44, 135, 60, 147)


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    with open_desktop(tmp_path_factory.mktemp("qgis")) as desktop:
        yield desktop


@pytest.fixture
def qgis(desktop):
    desktop.run("new_project(); QgsSettings().remove('mapgen')")
    return desktop


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    exported_model(folder).save(folder / "exported")
    return folder / "exported"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return write_village(tmp_path_factory.mktemp("image") / 'Peña\'s "village" & $co [2020].tif')


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my map é"


@pytest.fixture
def finished(image, model, out):
    return mapgen.predict(image, model=model, out=out).folder


@pytest.fixture
def naip(tmp_path):
    """NAIP on loopback, and the recipe that leads there."""
    with serve_naip() as server:
        recipe = {"sources": server.settings(tmp_path).model_dump(mode="json", exclude_unset=True)}
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe), encoding="utf-8")
        yield server, tmp_path / "recipe.yaml"


def run(qgis, name, **parameters):
    return qgis.run("result = run_algorithm(name, parameters)", name=name, parameters=parameters)


def assert_found(path, houses):
    found = [shape for shape, _ in read_features(path)]
    assert len(found) == len(houses)
    assert all(any(overlap(shape, in_metres(house)) > 0.7 for shape in found) for house in houses)


def test_the_zip_is_for_python_3_9_and_imports_only_what_qgis_has(qgis):
    with zipfile.ZipFile(qgis.folder / "mapgen_qgis.zip") as archive:
        sources = [archive.read(name) for name in archive.namelist() if name.endswith(".py")]
        assert f"version={version()}\n" in archive.read("mapgen_qgis/metadata.txt").decode()
    nodes = [node for source in sources for node in ast.walk(ast.parse(source, feature_version=(3, 9)))]
    imported = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    standard = qgis.run("result = sorted(sys.stdlib_module_names)")
    assert {name.partition(".")[0] for name in imported} - set(standard) == {"qgis", "osgeo"}


def test_qgis_process_maps_an_extent(qgis, image, model, out):
    done = qgis.qgis_process("mapraster", INPUT=image, EXTENT=CORNER, MODEL=model, OUTPUT=out)
    assert done.returncode == 0, done.stderr
    assert "Mapping cells" in done.stdout
    assert f"{out}/map.gpkg|layername=buildings" in done.stdout
    assert_found(out / "buildings.geojson", IN_CORNER)


def test_qgis_process_fails_with_mapgens_message(qgis, tmp_path):
    reference = write_labels(tmp_path / "known.geojson", HOUSES)
    done = qgis.qgis_process("compare", MAP=tmp_path, REFERENCE=reference)
    assert done.returncode != 0
    assert "run.json" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_dialog_maps_selected_polygons_whatever_python_qgis_has(qgis, image, model, out):
    lots = [in_metres(house.buffer(8, join_style="mitre")).wkt for house in HOUSES[:2]]
    layers = qgis.run(
        """
        import processing
        new_project(image)
        area = project.addMapLayer(QgsVectorLayer("Polygon?crs=EPSG:26911", "lots", "memory"))
        for wkt in lots:
            row = QgsFeature()
            row.setGeometry(QgsGeometry.fromWkt(wkt))
            area.dataProvider().addFeature(row)
        area.selectByIds([1])
        selected = QgsProcessingFeatureSourceDefinition(area.id(), True)
        given = dict(INPUT=image, AREA=selected, MODEL=model, OUTPUT=out)
        dialog = processing.createAlgorithmDialog("mapgen:mapraster", given)
        before = dict(os.environ)
        os.environ["PYTHONHOME"] = "/nowhere"
        dialog.show()
        dialog.runButton().click()
        wait_until(dialog.runButton().isEnabled)
        dialog.close()
        os.environ.clear()
        os.environ.update(before)
        result = describe_layers()
        """,
        image=image,
        lots=lots,
        model=model,
        out=out,
    )
    assert_found(out / "buildings.geojson", HOUSES[:1])
    # On NAD83 imagery, QGIS must not shift the map's coordinates.
    assert layers["Buildings"] == {"count": 1, "crs": "EPSG:4269", "colours": [CYAN]}
    assert layers["Roads"]["colours"] == [YELLOW]


def test_a_cancelled_map_resumes(qgis, model, tmp_path, out):
    houses, roads = scenes.town(1024 * 0.6)
    town = scenes.write_scene(tmp_path / "town.tif", (1024, 1024), houses, roads)
    small = shutil.copytree(model, tmp_path / "model")
    card = json.loads((small / "model.json").read_text(encoding="utf-8"))
    (small / "model.json").write_text(json.dumps(card | {"window_px": 128, "halo_px": 32}), encoding="utf-8")
    (tmp_path / "recipe.yaml").write_text("mapping: {windows_per_cell: 1}", encoding="utf-8")
    parameters = {"INPUT": town, "MODEL": small, "RECIPE": tmp_path / "recipe.yaml", "OUTPUT": out}
    parameters["QUALITY"] = 1  # slow enough to be caught at it
    stopped = qgis.run(
        """
        def has_begun(feedback):
            return any(stage == "Mapping cells" and share > 0 for stage, share in feedback.percentages)
        result = run_algorithm("mapraster", parameters, cancel_when=has_begun)
        """,
        parameters=parameters,
    )
    assert not stopped["succeeded"]
    assert stopped["errors"] == [f"Stopped. To go on from here, run it again with the folder {out}"]
    assert not (out / "buildings.geojson").exists()
    resumed = run(qgis, "mapraster", **parameters)
    assert any(line.startswith("Reused ") for line in resumed["said"])
    assert resumed["layers"]["Buildings"]["count"] == len(houses)


def test_naip_is_mapped_and_its_changes_are_found(qgis, naip, model, tmp_path, out):
    server, recipe = naip
    server.add(write_village(tmp_path / "old.tif", houses=HOUSES[1:]), date="2018-06-01")
    server.add(write_village(tmp_path / "new.tif"), date="2022-06-01")
    usual = {"EXTENT": EVERYWHERE, "MODEL": model, "RECIPE": recipe}
    mapped = run(qgis, "mapnaip", YEAR=2018, OUTPUT=out, **usual)
    assert mapped["layers"]["Buildings"] == {"count": len(HOUSES) - 1, "crs": "EPSG:4269", "colours": [CYAN]}
    changed = run(qgis, "findnaipchanges", BEFORE=2018, AFTER=2022, OUTPUT=tmp_path / "changes", **usual)
    assert changed["layers"]["Changed buildings"]["count"] == 1, changed["errors"]
    assert_found(tmp_path / "changes" / "changes.geojson", HOUSES[:1])


def test_changes_between_two_layers_are_styled_by_their_kind(qgis, image, model, tmp_path, out):
    later = write_village(tmp_path / "later_2023.tif", houses=[*HOUSES[1:], VACANT_LOT])
    changed = run(qgis, "findchanges", BEFORE=image, AFTER=later, MODEL=model, OUTPUT=out)
    assert changed["succeeded"], changed["errors"]
    assert changed["layers"]["Changed buildings"]["count"] == 2
    assert len(set(changed["layers"]["Changed buildings"]["colours"])) == 3
    assert sorted(fields["change"] for _, fields in read_features(out / "changes.geojson")) == ["gone", "new"]


def test_layers_in_the_project_follow_a_comparison_and_their_edits_become_decisions(qgis, finished, tmp_path):
    reference = write_labels(tmp_path / "known.geojson", [*HOUSES[2:], VACANT_LOT])
    qgis.run(
        """
        mine = project.addMapLayer(QgsVectorLayer(f"{out}/map.gpkg|layername=buildings", "Mine"))
        mine.startEditing()
        """,
        out=finished,
    )
    refused = run(qgis, "compare", MAP=finished, REFERENCE=reference)
    assert refused["errors"] == ["The layer 'Mine' is being edited. Save it, and end its editing."]
    qgis.run("mine.rollBack()")
    layers = run(qgis, "compare", MAP=finished, REFERENCE=reference)["layers"]
    assert set(layers) == {"Mine", "Roads", "Unconfirmed buildings"}
    assert layers["Mine"]["colours"][0] == PINK
    assert layers["Unconfirmed buildings"]["colours"] == [ORANGE]

    deleted = qgis.run(
        """
        (row, _) = mine.getFeatures("osm_status = 'new'")
        with edit(mine):
            mine.deleteFeature(row.id())
        result = row["id"]
        """
    )
    recorded = run(qgis, "recordedits", MAP=finished, INPUT=qgis.run("result = mine.id()"))
    assert [(d.feature_id, d.verdict) for d in read_decisions(finished)] == [(deleted, "rejected")]
    assert recorded["layers"]["Mine"]["count"] == len(HOUSES) - 1


def test_layers_come_back_after_a_failure_and_in_a_project_that_was_saved_during_a_job(
    qgis, finished, tmp_path
):
    counts = qgis.run(
        """
        from mapgen_qgis.open_files import detach
        from pathlib import Path
        project.addMapLayer(QgsVectorLayer(f"{out}/buildings.geojson", "Mine"))
        failed = run_algorithm("compare", dict(MAP=out, REFERENCE=nothing))
        assert not failed["succeeded"]
        result = [layer_named("Mine").featureCount()]
        detach(Path(out), project)
        result.append(layer_named("Mine").featureCount())
        assert project.write(saved) and project.read(saved)
        result.append(layer_named("Mine").featureCount())
        """,
        out=finished,
        nothing=write_labels(tmp_path / "nothing.geojson", []),
        saved=tmp_path / "saved.qgs",
    )
    assert counts == [len(HOUSES), 0, len(HOUSES)]


def test_a_review_is_learned(qgis, finished, model, tmp_path):
    mapgen.review(finished, reject=[read_features(finished / "buildings.geojson")[0][1]["id"]])
    (tmp_path / "quick.yaml").write_text("training: {batch_size: 2, crop_px: 64}", encoding="utf-8")
    trained = run(
        qgis, "train", MAP=finished, STEPS=4, RECIPE=tmp_path / "quick.yaml", OUTPUT=tmp_path / "new"
    )
    assert trained["succeeded"], trained["errors"]
    assert load_model(tmp_path / "new").fingerprint() != load_model(model).fingerprint()
    assert trained["outputs"]["MODEL"] == str(tmp_path / "new" / "model")
    assert read_run(tmp_path / "new").settings["training"]["steps"] == 4


def test_a_service_maps_without_the_program(qgis, image, model, finished, tmp_path):
    out, usual = tmp_path / "served", {"INPUT": image, "EXTENT": CORNER}
    with running(service_for(model=model, token="a-token-of-some-length")) as client:
        address = url_of(client)
        assert (
            "needs its token" in run(qgis, "maponservice", ADDRESS=address, OUTPUT=out, **usual)["errors"][0]
        )
        state = qgis.run(
            """
            from mapgen_qgis.setup_dialog import SetupDialog
            dialog = SetupDialog()
            dialog.program.setFilePath("/nowhere")
            dialog.address.setText(f"{address}/#17/39.7/-121.8")
            dialog.token.setText("a-token-of-some-length")
            dialog.check()
            dialog.accept()
            result = dialog.service_state.text()
            """,
            address=address,
        )
        assert state == "It maps uploads."
        for _ in range(2):
            mapped = run(qgis, "maponservice", OUTPUT=out, **usual)
            assert mapped["layers"]["Buildings"] == {"count": 4, "crs": "EPSG:4269", "colours": [CYAN]}
        assert "would be replaced" in run(qgis, "maponservice", OUTPUT=finished, **usual)["errors"][0]
    assert_found(out / "buildings.geojson", IN_CORNER)
    assert run(qgis, "maponservice", OUTPUT=out, **usual)["errors"][0].startswith(f"No answer from {address}")


def test_the_program_is_found_or_its_installation_explained(qgis, image, out):
    missing, checked, other = qgis.run(
        """
        from mapgen_qgis.setup_dialog import SetupDialog
        program = os.environ.pop("MAPGEN_PROGRAM")
        result = run_algorithm("mapraster", dict(INPUT=image, OUTPUT=out))["errors"]
        os.environ["MAPGEN_PROGRAM"] = program
        for chosen in (environment, "/bin/true"):
            dialog = SetupDialog()
            dialog.program.setFilePath(chosen)
            dialog.check()
            result.append(dialog.program_state.text())
        """,
        image=image,
        out=out,
        environment=qgis.program.parents[1],
    )
    assert "pip install ./lite" in missing
    assert checked == f"{qgis.program} works."
    assert other == "/bin/true does not answer as mapgen does."


@pytest.mark.parametrize(
    ("name", "mistake", "message"),
    [
        ("mapnaip", "", "Say where"),
        ("mapraster", "given = dict(EXTENT=corner, AREA=lots.id())", "more than one way"),
        (
            "mapraster",
            "raster.setCrs(QgsCoordinateReferenceSystem('EPSG:26910'))",
            "its file says EPSG:26911",
        ),
        (
            "mapraster",
            "lots.startEditing(); lots.deleteFeature(0); given = dict(AREA=lots.id())",
            "not saved",
        ),
    ],
)
def test_what_would_give_a_wrong_map_is_refused(qgis, image, tmp_path, out, name, mistake, message):
    qgis.run(
        """
        new_project(image)
        (raster,), given = project.mapLayers().values(), {}
        lots = project.addMapLayer(QgsVectorLayer(path, "lots"))
        exec(mistake)
        """,
        image=image,
        path=write_labels(tmp_path / "lots.geojson", HOUSES),
        corner=CORNER,
        mistake=mistake,
    )
    ran = qgis.run(
        "result = run_algorithm(name, dict(given, INPUT=raster.id(), OUTPUT=out))", name=name, out=out
    )
    qgis.run("lots.rollBack()")
    assert message in ran["errors"][0]
    assert not (out / "run.json").exists()


def test_a_layer_of_an_imagery_service_is_mapped_from_its_address(qgis, model, tmp_path, out):
    with ImageryServer({1: Raster(write_village(tmp_path / "village.tif"))}) as server:
        server.layers = ["other", "ortho"]
        addresses = qgis.run(
            """
            from mapgen_qgis.algorithms.imagery import imagery_of
            def web_layer(**fields):
                source = QgsDataSourceUri()
                for key, value in fields.items():
                    source.setParam(key, value)
                return QgsRasterLayer(bytes(source.encodedUri()).decode(), "web", "wms")
            tiles = project.addMapLayer(web_layer(type="xyz", url=xyz))
            result = [
                imagery_of(tiles),
                imagery_of(web_layer(url=wms, layers="ortho", styles="", format="image/png")),
                imagery_of(web_layer(url=wmts, layers="ortho", styles="", tileMatrixSet="web")),
                imagery_of(QgsRasterLayer(f"url='{arcgis}'", "web", "arcgismapserver")),
            ]
            """,
            xyz=server.address("xyz", "key=se+cret&v=2"),
            wms=server.address("wms", "map=a"),
            wmts=server.address("wmts"),
            arcgis=server.address("map"),
        )
        assert addresses == [
            server.address("xyz", "key=se+cret&v=2"),
            server.address("wms", "map=a&service=WMS&layers=ortho"),
            server.address("wmts", "service=WMTS&layer=ortho&tilematrixset=web"),
            server.address("map"),
        ]
        mapped = run(
            qgis, "mapraster", INPUT=qgis.run("result = tiles.id()"), EXTENT=CORNER, MODEL=model, OUTPUT=out
        )
        qgis.run("new_project()")
    assert "cret" not in str(mapped)
    assert_found(out / "buildings.geojson", IN_CORNER)
