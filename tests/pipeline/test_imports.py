import subprocess
import sys

from tests.support.scenes import small_model, town, write_scene

# Each costs from a twentieth to most of a second, and tens of megabytes.
UNUSED = (
    "dask",
    "distributed",
    "geopandas",
    "matplotlib",
    "osmium",
    "pandas",
    "pyarrow",
    "pyogrio",
    "scipy.stats",
)


def test_a_local_run_does_not_import_what_it_does_not_use(tmp_path):
    scene, model = write_scene(tmp_path / "a.tif", (128, 128), *town(120)), small_model(tmp_path / "model")
    call = "mapgen.predict(sys.argv[1], model=sys.argv[2], out=sys.argv[3])"
    script = f"import sys, mapgen; {call}; print(*sys.modules)"
    command = [sys.executable, "-c", script, scene, model, tmp_path / "out"]
    imported = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert (tmp_path / "out" / "map.gpkg").exists()
    assert set(imported).isdisjoint(UNUSED)
