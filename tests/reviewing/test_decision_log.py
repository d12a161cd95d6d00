import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from subprocess import PIPE

import geopandas
import pytest
import shapely

import mapgen
from mapgen.cli import main
from mapgen.errors import InputError, OutputError
from mapgen.pipeline.folder import claim_folder
from mapgen.reviewing.decisions import read_decisions
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.store.lock import lock_folder
from tests.support.maps import house, lonlat
from tests.support.reviews import delivered

EDITOR = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.executescript("PRAGMA journal_mode = WAL; SELECT * FROM buildings")
print(flush=True)
sys.stdin.read()
"""
REVIEWER = """
import sys, mapgen
for name in sys.argv[3:]:
    mapgen.review(sys.argv[1], **{sys.argv[2]: name})
"""


def test_two_reviewers_and_a_rerun_at_once_lose_nothing(remap):
    houses = [house(20 + 25 * number, 30) for number in range(8)]
    out, ids = remap(houses), [found.properties["id"] for found in houses]
    reviewers = [
        subprocess.Popen([sys.executable, "-c", REVIEWER, out, verdict, *own])
        for verdict, own in (("accept", ids[:4]), ("reject", ids[4:]))
    ]
    while any(reviewer.poll() is None for reviewer in reviewers):
        with claim_folder(out):
            remap(houses)
    assert [reviewer.returncode for reviewer in reviewers] == [0, 0]
    assert {name: row["review"] for name, row in delivered(out).items()} == dict.fromkeys(ids[:4], "accepted")
    assert not list(out.glob("edits-*"))


def test_a_reviewer_need_not_wait_for_a_run_that_is_mapping(out):
    with lock_folder(out):
        mapgen.review(out, reject="b30_30")
    assert "b30_30" not in delivered(out)


def test_an_open_map_follows_other_writers(out, remap):
    reviewed = ReviewedMap(out)
    reviewed.accept(["b60_30"])
    first = reviewed.changes()
    mapgen.review(out, reject="b30_30")
    assert reviewed.changes().removed == {"b30_30", "b60_30"}
    assert reviewed.changes().version != first.version
    remap([house(31, 31)])
    assert "b31_31" in reviewed.changes().removed
    reviewed.undo(["b30_30"])
    assert reviewed.changes().removed == first.removed


def test_decisions_are_kept_when_the_files_cannot_be_written(out):
    with subprocess.Popen([sys.executable, "-c", EDITOR, out / "map.gpkg"], stdin=PIPE, stdout=PIPE) as qgis:
        qgis.stdout.readline()
        with pytest.raises(OutputError, match=r"decisions are saved.*QGIS"):
            mapgen.review(out, reject="b30_30")
    mapgen.review(out)
    assert "b30_30" not in delivered(out)


def test_a_write_that_was_killed_is_rolled_back(out, tmp_path):
    ReviewedMap(out).reject(["b30_30"])
    with closing(sqlite3.connect(out / "review.gpkg")) as writer:
        writer.execute("PRAGMA cache_size = 1")  # so that the unfinished change reaches the file
        writer.execute("UPDATE buildings SET undone = hex(randomblob(500000))")
        killed = shutil.copytree(out, tmp_path / "killed")
    assert [decision.feature_id for decision in read_decisions(killed)] == ["b30_30"]


def test_a_shape_that_the_user_adds_to_the_file_counts_as_drawn(out):
    ReviewedMap(out).reject(["b30_30"])
    shape = geopandas.GeoDataFrame(geometry=[lonlat(shapely.box(30, 150, 40, 160))], crs=4326)
    shape.to_file(out / "review.gpkg", layer="buildings", mode="a")
    mapgen.review(out)
    [name] = [name for name, row in delivered(out).items() if row["review"] == "edited"]
    mapgen.review(out, undo=name)
    assert name not in delivered(out)


def test_a_damaged_file_stops_a_run_before_its_work_and_is_left_alone(out):
    (out / "review.gpkg").write_bytes(b"not a database")
    with pytest.raises(InputError, match="Cannot read the decisions"), claim_folder(out):
        pass
    with pytest.raises(InputError, match="Cannot read the decisions"):
        mapgen.review(out, reject="b30_30")
    assert (out / "review.gpkg").read_bytes() == b"not a database"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--accept", "b30_30", "x' OR '1'='1"], "no feature with the id"),
        (["--accept", "b30_30", "--reject", "b30_30"], "both accepted and rejected"),
        (["--reject", "b30_30", "--undo", "b60_30"], "no decision to undo"),
        (["--undo", "last"], "no decision to undo"),
        (["--from", "absent.gpkg"], "There is no file"),
    ],
)
def test_a_command_with_a_mistake_records_nothing(out, capsys, words, cause):
    with pytest.raises(SystemExit, match="2"):
        main(["review", str(out), *words])
    assert cause in " ".join(capsys.readouterr().err.split())
    assert not read_decisions(out)


def test_the_command_takes_several_ids_after_a_flag(out):
    with pytest.raises(SystemExit, match="0"):
        main(["review", str(out), "--reject", "b30_30", "b60_30", "--accept", "b90_30"])
    assert list(delivered(out)) == ["b90_30"]


def test_another_geopackage_of_that_name_is_neither_read_nor_changed(out, remap, caplog):
    shutil.copy(out / "map.gpkg", out / "review.gpkg")
    before = (out / "review.gpkg").read_bytes()
    remap([house(30, 30)])
    assert "left alone" in caplog.text
    with pytest.raises(InputError, match="Rename it"):
        mapgen.review(out, reject="b30_30")
    assert (out / "review.gpkg").read_bytes() == before
