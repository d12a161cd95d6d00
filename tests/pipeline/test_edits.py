"""No run loses what the user made in a map's folder, and no kill leaves the folder half replaced."""

import datetime
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import pyogrio
import pytest
import shapely

from mapgen.pipeline.compare import compare_map
from mapgen.pipeline.folder import check_outputs
from mapgen.pipeline.outputs import write_labels
from mapgen.store.checksums import CHECKSUMS_FILE
from mapgen.store.features import FeatureFile
from mapgen.store.run import read_run
from tests.support.maps import flat_image, house, lonlat, outline, read_properties, village, write_map
from tests.support.osm_files import save_geojson


@pytest.fixture
def imagery(tmp_path):
    return [flat_image(tmp_path / "scene.tif")]


@pytest.fixture
def out(tmp_path, imagery):
    found, reference = village()
    write_map(tmp_path / "out", imagery, found, reference=reference)
    return tmp_path / "out"


@pytest.fixture
def reference(tmp_path):
    return save_geojson(tmp_path / "reference.geojson", (shapely.box(30, 30, 42, 40), {"id": "C1"}))


@pytest.fixture(params=["compare", "map again"])
def rewrite(request, out, imagery, reference):
    if request.param == "compare":
        return lambda: compare_map(out, reference=reference)
    return lambda: write_map(out, imagery, [house(200, 30)])


def results(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path.as_posix(): (folder / path).read_bytes() for path in files if path.parts[0] != "work"}


def execute(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return [database.execute(statement).fetchall() for statement in statements]


def add_layer(out, name):
    shapes = [lonlat(shapely.box(30, 30, 42, 40))]
    geopandas.GeoDataFrame(geometry=shapes, crs="EPSG:4326").to_file(out / "map.gpkg", layer=name)


def test_edited_and_own_files_are_kept_and_named(out, rewrite, caplog):
    add_layer(out, "pools")
    execute(out / "map.gpkg", "ALTER TABLE roads ADD COLUMN checked TEXT DEFAULT 'yes'")
    for name in ("map.qgz", "roads.qml", "unconfirmed.geojson", "roads.fgb"):
        (out / name).write_text("mine", encoding="utf-8")
    others = dict.fromkeys(("checked.gpkg", "basemap_mine.xml", "edits-1"), b"also mine")
    for name, content in others.items():
        (out / name).write_bytes(content)
    before = results(out)
    rewrite()
    moved = ("map.gpkg", "map.qgz", "roads.fgb", "roads.qml", "unconfirmed.geojson")
    assert results(out / "edits-2") == {name: before[name] for name in moved}
    assert str(out / "edits-2") in caplog.text
    assert ", ".join(moved) in caplog.text

    rewrite()
    assert results(out).items() >= others.items()
    assert sorted(path.name for path in out.glob("edits-*")) == ["edits-1", "edits-2"]
    assert results(out / "edits-2") == {name: before[name] for name in moved}


def test_a_geopackage_that_was_only_opened_is_not_kept(out, rewrite, caplog):
    before = (out / "map.gpkg").read_bytes()
    execute(
        out / "map.gpkg", "PRAGMA journal_mode = WAL", "SELECT * FROM roads", "PRAGMA journal_mode = DELETE"
    )
    assert (out / "map.gpkg").read_bytes() != before
    rewrite()
    assert not list(out.glob("edits*"))
    assert "moved" not in caplog.text


def test_edits_that_a_crashed_editor_left_in_its_log_are_kept(tmp_path, out, rewrite):
    with closing(sqlite3.connect(shutil.copy(out / "map.gpkg", tmp_path), isolation_level=None)) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes AS SELECT 'mine'")
        for name in ("map.gpkg", "map.gpkg-wal"):
            shutil.copy(tmp_path / name, out)
    rewrite()
    assert execute(out / "edits-1" / "map.gpkg", "SELECT * FROM notes") == [[("mine",)]]


def test_without_checksums_every_file_is_kept(out, imagery):
    (out / CHECKSUMS_FILE).unlink()
    before = results(out)
    write_map(out, imagery, [])
    assert results(out / "edits-1") == before


def test_a_layer_of_the_users_can_be_the_reference(out):
    add_layer(out, "surveyed")
    assert (
        compare_map(out, reference=f"{out / 'map.gpkg'}:surveyed").record.total("building", "new").count == 2
    )
    assert "surveyed" in pyogrio.list_layers(out / "edits-1" / "map.gpkg")[:, 0]


def test_compare_takes_the_buildings_as_the_user_left_them(out, reference):
    drawn = shapely.force_3d(shapely.MultiPolygon([lonlat(shapely.box(200, 30, 210, 40))]))
    rows = (
        geopandas.read_file(out / "map.gpkg", layer="buildings").set_index("id").drop("b60_30").reset_index()
    )
    rows = rows.reindex(range(4)).set_geometry([*rows.geometry, drawn, None], crs="EPSG:4326")
    rows.to_crs("EPSG:32611").to_file(out / "map.gpkg", layer="buildings", promote_to_multi=True)
    today = datetime.date(2020, 5, 1)
    execute(out / "map.gpkg", f"ALTER TABLE roads ADD COLUMN visited DATE DEFAULT '{today}'")
    compare_map(out, reference=reference)
    buildings = sorted(read_properties(out / "buildings.geojson"), key=lambda row: row["area_m2"])
    assert [(row["class"], row["area_m2"]) for row in buildings] == [
        ("building", pytest.approx(area, abs=0.5)) for area in (100, 120, 120)
    ]
    assert buildings[0]["id"]
    assert {row["id"]: row["osm_status"] for row in buildings[1:]} == {"b30_30": "mapped", "b90_30": "new"}


def test_edited_labels_are_kept_and_mapgens_own_need_no_record(tmp_path):
    out, labels = tmp_path / "out", FeatureFile.write(tmp_path / "labels.sqlite", [outline("way/1", 0, 0)])
    write_labels(out, labels)
    check_outputs(out)
    (out / "labels" / "roads.geojson").write_bytes(b"mine")
    write_labels(out, labels)
    assert results(out / "edits-1") == {"labels/roads.geojson": b"mine"}


def test_ctrl_c_at_the_last_rename_brings_the_earlier_labels_back(tmp_path, monkeypatch):
    out, replace, stops = tmp_path / "out", Path.replace, [KeyboardInterrupt]
    write_labels(out, FeatureFile.write(tmp_path / "first.sqlite", [outline("way/1", 0, 0)]))
    before = results(out)

    def interrupted(source, target):
        replace(source, target)
        if source != target == out / "labels" / "roads.geojson" and stops:
            raise stops.pop()

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_labels(out, FeatureFile.write(tmp_path / "second.sqlite", []))
    assert results(out) == before


def states_between_renames(out, action, monkeypatch):
    """Copies of the folder as a kill just before each rename in it would leave it."""
    copies, replace = [], Path.replace

    def copying(source, target):
        if source != target and (out / "work" / "staging" / "plan.json").exists():
            copies.append(shutil.copytree(out, out.with_name(f"killed-{len(copies)}")))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        action()
    return copies


def test_a_kill_at_any_rename_is_finished_at_the_next_start(out, imagery, monkeypatch, caplog):
    add_layer(out, "pools")
    before = results(out)
    killed = states_between_renames(out, lambda: write_map(out, imagery, [house(200, 30)]), monkeypatch)
    after = results(out)
    assert len(killed) > 20
    assert after["edits-1/map.gpkg"] == before["map.gpkg"]
    for number, folder in enumerate(killed):
        left = {name: content for name, content in results(folder).items() if "/" not in name}.items()
        assert left <= before.items() or left <= after.items()
        caplog.clear()
        (read_run if number % 2 else check_outputs)(folder)
        assert results(folder) == after
        assert str(folder / "edits-1") in caplog.text


def test_what_the_user_does_after_a_kill_is_kept_too(out, imagery, reference, monkeypatch):
    killed = states_between_renames(out, lambda: write_map(out, imagery, [house(30, 30)]), monkeypatch)
    for folder in (killed[0], killed[len(killed) // 2 + 2]):
        (folder / "map.qgz").write_bytes(b"mine")
        assert compare_map(folder, reference=reference).record.total("building").count == 1
        assert results(folder / "edits-1") == {"map.qgz": b"mine"}


def test_a_swap_that_release_0_1_left_half_done_is_finished(out):
    (out / CHECKSUMS_FILE).unlink()
    expected, staging = results(out), out / "work" / "staging"
    for name in ("new", "old"):
        (staging / name).mkdir(parents=True)
    for name in ("map.gpkg", "report.html", "run.json"):
        (out / name).replace(staging / "new" / name)
    for path in (staging / "old" / "map.gpkg", out / "report.html", out / "run.json"):
        path.write_bytes(b"earlier")
    assert read_run(out).map.total("building").count == 3
    assert results(out).items() >= expected.items()
    assert (out / "edits-1" / "map.gpkg").read_bytes() == b"earlier"
