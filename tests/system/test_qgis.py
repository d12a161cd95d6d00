"""The output folder in real QGIS, after it has been moved."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageColor

from mapgen.geo import transformer
from mapgen.pipeline.export import export_map
from mapgen.writers.palette import COLOURS
from tests.support.maps import GROUND, flat_image, house, road, village, way, write_map
from tests.support.qgis_runner import run_in_qgis
from tests.support.rasters import NORTH, WEST

TITLE = 'Tom\'s <b>"map"</b> & café'
FOUND = ["id", "class", "confidence", "image_id", "image_date", "review"]
FIELDS = {
    "buildings": [*FOUND, "area_m2", "squared", "cut", "osm_status", "osm_id"],
    "roads": [
        *FOUND,
        "length_m",
        "width_m",
        "from_node",
        "to_node",
        "osm_status",
        "osm_id",
        "name",
        "highway",
        "oneway",
        "layer",
    ],
    "coverage": ["status", "image_id", "image_date"],
}
STYLES = {
    "buildings": [COLOURS["new"], COLOURS["building"], COLOURS["building"]],
    "roads": [COLOURS["new"], COLOURS["road"], COLOURS["road"]],
    "coverage": [COLOURS["reference"], COLOURS["failed"], COLOURS["no_imagery"]],
}
SURVEY = """
    warnings = []
    QgsApplication.messageLog().messageReceived.connect(lambda text, tag, level: warnings.append(text))
    result = {}
    for name in ("full", "empty"):
        folder = f"{root}/{name}"
        sources = {stem: f"{stem}.geojson" for stem in ("buildings", "roads", "coverage")}
        sources |= {f"gpkg {stem}": f"map.gpkg|layername={stem}" for stem in sources}
        if name == "full":
            sources |= {k: f"unconfirmed.geojson|geometrytype={k}" for k in ("Polygon", "LineString")}
            sources |= {"fgb": "buildings.fgb"}
        layers = {key: QgsVectorLayer(f"{folder}/{source}", key) for key, source in sources.items()}
        extent = west, north - 300, west + 300, north
        if name == "full":
            both = [layers["Polygon"], layers["LineString"]]
            render(both, "EPSG:32611", extent, f"{folder}/unconfirmed.png")
        project, stack = open_project(f"{folder}/map.qgz")
        view = project.viewSettings().defaultViewExtent()
        result[name] = {
            "files": {key: describe(layer) for key, layer in layers.items()},
            "project": {layer.name(): describe(layer) for layer in stack},
            "title": project.title(),
            "crs": project.crs().authid(),
            "view": [view.xMinimum(), view.yMinimum(), view.xMaximum(), view.yMaximum()],
            "errors": render(stack, "EPSG:32611", extent, f"{folder}/project.png"),
        }
    result["warnings"] = warnings
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    base = tmp_path_factory.mktemp("qgis")
    imagery, (found, reference) = [flat_image(base / "<scène> & 'co'.tif")], village()
    write_map(base / "first/full", imagery, found, reference=reference, title=TITLE, formats=("flatgeobuf",))
    write_map(base / "first/empty", imagery, [])
    (base / "new é").mkdir()
    return shutil.move(base / "first", base / "new é" / "place")


@pytest.fixture(scope="module")
def survey(root):
    return run_in_qgis(SURVEY, root=root, west=WEST, north=NORTH)


def colours_near(picture, east, south):
    with Image.open(picture) as image:
        pixels = np.array(image.convert("RGB"))
    return {
        tuple(rgb)
        for rgb in pixels[2 * south - 8 : 2 * south + 9, 2 * east - 8 : 2 * east + 9].reshape(-1, 3)
    }


def shows(picture, east, south, name):
    near = np.array(list(colours_near(picture, east, south)), dtype=int)
    return np.abs(near - ImageColor.getrgb(COLOURS[name])).max(axis=1).min() < 50


@pytest.mark.parametrize("stem", FIELDS)
def test_every_layer_loads_with_its_crs_fields_and_style(survey, stem):
    full = survey["full"]
    for layer in (full["files"][stem], full["files"][f"gpkg {stem}"], full["project"][stem]):
        assert (layer["valid"], layer["crs"]) == (True, "EPSG:4326")
        assert layer["count"] == (1 if stem == "coverage" else 3)
        assert [field for field in layer["fields"] if field != "fid"] == FIELDS[stem]
        assert layer["colours"] == STYLES[stem]
    assert full["files"]["fgb"]["colours"] == STYLES["buildings"]


def test_the_project_opens_on_the_map_with_imagery_underneath(survey, root):
    full = survey["full"]
    stack = ["unconfirmed_buildings", "unconfirmed_roads", "buildings", "roads", "coverage", "<scène> & 'co'"]
    assert list(full["project"]) == stack
    assert all(layer["valid"] and layer["source"].startswith(str(root)) for layer in full["project"].values())
    assert (full["title"], full["crs"], full["errors"], survey["warnings"]) == (TITLE, "EPSG:26911", [], [])
    assert full["view"] == pytest.approx([WEST, NORTH - 300, WEST + 300, NORTH], abs=15)
    assert full["project"][stack[-1]]["crs"] == "EPSG:26911"
    picture = root / "full" / "project.png"
    assert colours_near(picture, 250, 40) == {GROUND}
    for east, south, name in [(30, 35, "building"), (90, 35, "new"), (60, 100, "road"), (150, 200, "new")]:
        assert shows(picture, east, south, name)
    assert not shows(picture, 30, 35, "new")


@pytest.mark.parametrize("picture", ["project.png", "unconfirmed.png"])
def test_both_classes_of_unconfirmed_features_show(survey, root, picture):
    assert [survey["full"]["files"][kind]["count"] for kind in ("Polygon", "LineString")] == [1, 1]
    assert shows(root / "full" / picture, 200, 205, "unconfirmed")
    assert shows(root / "full" / picture, 70, 280, "unconfirmed")


def test_imagery_in_feet_lies_under_the_map(tmp_path):
    east, north = transformer("EPSG:32611", "EPSG:2229").transform(WEST, NORTH)
    image = flat_image(tmp_path / "feet.tif", 200, crs="EPSG:2229", west=east, north=north, resolution=2)
    write_map(tmp_path / "out", [image], [])
    script = 'result = render(open_project(project)[1], "EPSG:32611", extent, picture)'
    extent, picture = (WEST, NORTH - 300, WEST + 300, NORTH), tmp_path / "map.png"
    assert run_in_qgis(script, project=tmp_path / "out" / "map.qgz", extent=extent, picture=picture) == []
    assert colours_near(picture, 110, 110) == {GROUND}
    assert colours_near(picture, 135, 110) == {(0, 0, 0)}


@pytest.mark.parametrize("crs", ["EPSG:2229", "EPSG:6340", "EPSG:26911", "EPSG:4269", "EPSG:3857"])
def test_the_project_has_the_imagerys_crs_and_no_datum_shift(tmp_path, crs):
    """The second image, on another datum, lies under the first."""
    east, north = transformer("EPSG:32611", crs).transform(WEST, NORTH)
    size = {"EPSG:2229": 2, "EPSG:4269": 6e-6}.get(crs, 0.6)
    images = [flat_image(tmp_path / "a_2022.tif", 200, crs=crs, west=east, north=north, resolution=size)]
    images += [flat_image(tmp_path / "b_2018.tif", 200, crs="EPSG:32611")]
    write_map(tmp_path / "out", images, [house(0, 0)])
    code, corners, ways = run_in_qgis(
        """
        project, stack = open_project(path)
        moves = [QgsCoordinateTransform(layer.crs(), project.crs(), project) for layer in stack]
        points = [point for point in next(stack[0].getFeatures()).geometry().asPolygon()[0]]
        corners = [(move, QgsPointXY(layer.extent().xMinimum(), layer.extent().yMaximum()))
                   for move, layer in zip(moves[-2:], stack[-2:])]
        corners += [(moves[0], max(points, key=lambda point: point.y() - point.x()))]
        ways = [project.transformContext().hasTransform(stack[n].crs(), project.crs()) for n in (0, -1)]
        result = project.crs().authid(), [list(move.transform(point)) for move, point in corners], ways
        """,
        path=tmp_path / "out" / "map.qgz",
    )
    assert code == crs
    assert np.abs(np.array(corners) - (east, north)).max() < size / 50
    assert ways == [crs != "EPSG:3857"] * 2


def test_exports_open(root, tmp_path):
    sources = {".gpkg": "|layername=roads", ".gdb": "|layername=roads", ".shp": "", ".fgb": ""}
    for ending, layer in sources.items():
        files = export_map(root / "full", to=tmp_path / f"town{ending}", crs="EPSG:2229").files
        sources[ending] = f"{files[-1]}{layer}"
    script = 'result = [describe(QgsVectorLayer(source, "roads")) for source in sources]'
    for layer in run_in_qgis(script, sources=list(sources.values())):
        assert (layer["valid"], layer["crs"], layer["count"]) == (True, "EPSG:2229", 3)
        assert {*FIELDS["roads"], "length_ft", "width_ft"} <= set(layer["fields"])


def test_empty_layers_load(survey, root):
    empty = survey["empty"]
    assert all(layer["valid"] for layer in (*empty["files"].values(), *empty["project"].values()))
    assert empty["files"]["buildings"]["count"] == empty["project"]["roads"]["count"] == 0
    for layer in (empty["files"]["gpkg buildings"], empty["project"]["buildings"]):
        assert (layer["fields"], layer["colours"]) == (
            ["fid", *FOUND, "area_m2", "squared", "cut"],
            [COLOURS["building"]],
        )
    assert colours_near(root / "empty" / "project.png", 150, 150) == {GROUND}


def test_the_shortest_path_crosses_a_change_of_status_and_does_not_turn_off_a_bridge(tmp_path):
    west, east, north, south = (20, 150), (280, 150), (150, 20), (150, 280)
    found = [road(end, (150, 150)) for end in (west, east, north, south)] + [road(east, (280, 280), south)]
    reference = [way("way/1", west, (220, 150)), way("way/2", north, south, bridge=True)]
    write_map(tmp_path / "out", [flat_image(tmp_path / "scene.tif")], found, reference=reference)
    start, end = road(west, north).geometry.coords
    length_m = run_in_qgis(
        """
        QgsProject.instance().setEllipsoid("EPSG:7030")
        point = "{},{} [EPSG:4326]".format
        ends = {"START_POINT": point(*start), "END_POINT": point(*end)}
        route = run_tool("native:shortestpathpointtopoint", ends | {"INPUT": roads, "OUTPUT": "memory:"})
        result = next(route["OUTPUT"].getFeatures())["cost"]
        """,
        roads=tmp_path / "out" / "roads.geojson",
        start=start,
        end=end,
    )
    assert length_m == pytest.approx(260 + 130 + 130 + 260, rel=0.005)  # turning at the bridge would be 260


def test_a_geopackage_that_qgis_is_editing_is_not_replaced(tmp_path):
    write_map(tmp_path / "out", [flat_image(tmp_path / "scene.tif")], [house(30, 30)])
    check = "import pathlib, sys, mapgen.pipeline.folder as w; w.check_outputs(pathlib.Path(sys.argv[1]))"
    command = [sys.executable, "-c", check, str(tmp_path / "out")]
    message = run_in_qgis(
        """
        import subprocess
        layer = QgsVectorLayer(f"{out}/map.gpkg|layername=buildings", "buildings")
        assert layer.startEditing() and layer.deleteFeature(1)
        result = subprocess.run(command, capture_output=True, text=True).stderr
        """,
        out=tmp_path / "out",
        command=command,
    )
    assert "map.gpkg: it is read-only, or a program such as QGIS holds it open" in message
    assert subprocess.run(command).returncode == 0
