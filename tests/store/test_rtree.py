import sqlite3

import numpy as np
import pytest

from mapgen.store import rtree
from mapgen.store.rtree import PackedRTree, outer_boxes

QUERY = "SELECT id FROM boxes WHERE east >= ? AND north >= ? AND west <= ? AND south <= ? ORDER BY id"


@pytest.mark.parametrize(
    ("count", "packs"), [(0, True), (1, True), (51, True), (52, True), (6000, True), (300, False)]
)
def test_a_packed_tree_is_sound_and_finds_what_a_scan_finds(count, packs, monkeypatch):
    monkeypatch.setattr(rtree, "_PACKED_TOGETHER", 2000)
    monkeypatch.setattr(rtree, "_ROWS_AT_ONCE", 700)
    monkeypatch.setattr(rtree, "_can_write_nodes", lambda *_: packs)
    rng, database = np.random.default_rng(count), sqlite3.connect(":memory:")
    corners = rng.uniform(-1, 1, (count, 2))
    bounds = np.hstack([corners, corners + rng.uniform(0, 0.1, (count, 2))])
    database.execute("CREATE VIRTUAL TABLE boxes USING rtree (id, west, east, south, north)")
    tree = PackedRTree(database, "boxes", first_id=1)
    for batch in np.array_split(bounds, 7):
        tree.add(outer_boxes(batch))
    tree.finish()
    assert database.execute("SELECT rtreecheck('boxes')").fetchone() == ("ok",)
    for west, south, east, north in [(-2, -2, 2, 2), *bounds[:20].tolist()]:
        meets = ((bounds[:, 2:] >= (west, south)) & (bounds[:, :2] <= (east, north))).all(axis=1)
        found = [number - 1 for (number,) in database.execute(QUERY, (west, south, east, north))]
        assert found == np.flatnonzero(meets).tolist()

    database.execute("DELETE FROM boxes WHERE id % 3 OR id < 200")
    database.executemany("INSERT INTO boxes VALUES (NULL, ?, 1, 0, 1)", [(n / 200,) for n in range(200)])
    assert database.execute("SELECT rtreecheck('boxes'), count(*) FROM boxes").fetchone() == (
        "ok",
        len(range(201, count + 1, 3)) + 200,
    )
    database.close()


def test_single_precision_boxes_hold_their_bounds():
    bounds = np.random.default_rng(0).uniform(-180, 180, (1000, 4))
    boxes = outer_boxes(bounds)
    assert (boxes[:, :2] <= bounds[:, :2]).all()
    assert (boxes[:, 2:] >= bounds[:, 2:]).all()
    assert np.abs(boxes - bounds).max() < 2e-5
