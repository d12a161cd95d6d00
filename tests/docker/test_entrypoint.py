import runpy

import pytest

from tests.support.containers import ROOT

command = runpy.run_path(str(ROOT / "docker" / "entrypoint.py"))["command"]


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MAPGEN_RECIPE", raising=False)

    def add_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return add_files


@pytest.mark.parametrize(
    ("files", "arguments", "expected"),
    [
        ([], "batch", "mapgen demo --out out"),
        (["data/.DS_Store"], "batch", "mapgen demo --out out"),
        (["data/2020/a.tif"], "batch", "mapgen predict data --out out"),
        (["data/a.tif"], "--quality best", "mapgen predict data --out out --quality best"),
        (
            ["data/a.tif", "data/a.osm.pbf"],
            "batch",
            "mapgen run --imagery data --osm=data/a.osm.pbf --out out",
        ),
        (
            ["data/a.osm.pbf", "data/town.yaml"],
            "batch --steps 9",
            "mapgen run data/town.yaml --out out --steps 9",
        ),
        ([], "batch --bbox 1,2,3,4", "mapgen predict --out out --bbox 1,2,3,4"),
        (["data/a.pbf"], "--bbox=1,2,3,4", "mapgen run --osm=data/a.pbf --out out --bbox=1,2,3,4"),
        (["data/a.tif"], "--bbox=1,2,3,4", "mapgen predict data --out out --bbox=1,2,3,4"),
        (["data/a.osm.pbf", "data/town.yaml"], "api", "mapgen serve"),
        ([], "api --port 1", "mapgen serve --port 1"),
        (["data/a.tif"], "api", "mapgen serve --imagery data"),
        (["data/a.tif", "out/map.gpkg"], "api", "mapgen serve out"),
        ([], "plan --year 2020", "mapgen plan --year 2020"),
        ([], "dask scheduler", "dask scheduler"),
        ([], "", "mapgen --help"),
    ],
)
def test_the_command_follows_the_folders(add, files, arguments, expected):
    add(*files)
    assert [word.replace("\\", "/") for word in command(arguments.split())] == expected.split()


def test_among_several_recipes_one_must_be_named(add, monkeypatch, capsys):
    add("data/a.yaml", "data/b.yml")
    with pytest.raises(SystemExit, match="2"):
        command(["batch"])
    assert "MAPGEN_RECIPE" in capsys.readouterr().err
    monkeypatch.setenv("MAPGEN_RECIPE", "data/b.yml")
    assert command(["batch"])[:3] == ["mapgen", "run", "data/b.yml"]
