from mapgen.geo import Grid, Window
from mapgen.store.cells import CellStore

CELL = Window(Grid(11, 0.6), 1024, -2048, 1024, 1024)


def store(root, method="model", imagery="tiles"):
    return CellStore(root, method, lambda _: imagery)


def test_a_cell_is_reused_only_with_the_same_model_imagery_and_predictor(tmp_path):
    assert not store(tmp_path).is_finished(CELL, {"float32"})
    store(tmp_path).save(CELL, b"two\nlines", predictor="float32")
    assert store(tmp_path).is_finished(CELL, {"float32"})
    assert store(tmp_path).load(CELL) == b"two\nlines"
    assert not store(tmp_path).is_finished(CELL, {"float16"})
    assert not store(tmp_path, method="other").is_finished(CELL, {"float32"})
    assert not store(tmp_path, imagery="other").is_finished(CELL, {"float32"})


def test_a_failed_cell_can_be_read_but_is_not_finished(tmp_path):
    store(tmp_path).save(CELL, b"part", predictor=None)
    assert store(tmp_path).load(CELL) == b"part"
    assert not store(tmp_path).is_finished(CELL, {"float32"})


def test_a_damaged_cell_is_not_finished(tmp_path):
    store(tmp_path).save(CELL, b"features", predictor="float32")
    (path,) = tmp_path.rglob("*.cell")
    path.write_bytes(path.read_bytes()[:-1])
    assert not store(tmp_path).is_finished(CELL, {"float32"})


def test_tidying_leaves_only_this_models_cells(tmp_path):
    store(tmp_path).save(CELL, b"new", predictor="float32")
    (kept,) = tmp_path.rglob("*.cell")
    kept.with_name(f".1234.{kept.name}").write_bytes(b"half")
    store(tmp_path, method="other").save(CELL, b"old", predictor="float32")
    store(tmp_path).tidy()
    assert list(tmp_path.rglob("*.cell")) == [kept]
