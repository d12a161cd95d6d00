"""Store today's formats: `python -m tests.compatibility.make_fixture format-N.zip`.

`review-N.zip`, `exports-N.zip`, `changes-N.zip` and `search-N.zip` are made likewise. Old ones stay.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import shapely
import torch

import mapgen
from mapgen.distributed.strategy import Strategy
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.training.checkpoint import save_checkpoint
from tests.support import maps
from tests.support.exports import exported_model
from tests.support.flights import fly_town
from tests.support.models import colour_model
from tests.support.tasks import batch_of, tiny_task
from tests.support.village import HOUSES, MAIN_STREET, write_labels, write_tuning_job, write_village

RECIPE = """\
imagery: village.tif
osm: osm.geojson
training: {rounds: 1, steps: 1, batch_size: 2, crop_px: 64, learning_rate: 1.0e-30, wall_directions: true}
refine: {max_shift_m: 4}
labels: {road_widths_m: {residential: 8}}
mapping: {quality: fast, vectors: {min_building_m2: 10}}
outputs: {imagery_paths: relative}
"""


def make(archive):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_village("village.tif", compress="deflate")
        write_labels(Path("osm.geojson"), [*HOUSES[:7], MAIN_STREET], east=2.4)
        Path("recipe.yaml").write_text(RECIPE, encoding="utf-8")
        mapgen.run("recipe.yaml", init=colour_model(Path("start")), out="out")
        for scratch in ("start", "out/work"):
            shutil.rmtree(scratch)
        record = Path("out/run.json")
        record.write_text(record.read_text(encoding="utf-8").replace(folder, "/data"), encoding="utf-8")
        task, ones = tiny_task(), torch.ones(2, 3, 8, 8)
        task.step(batch_of(torch.randn(2, 3, 8, 8), ones, ones[:, :1]), Strategy())
        save_checkpoint(Path("checkpoint.safetensors"), task, 1)
        shutil.make_archive(str(archive.with_suffix("")), "zip")


def make_review(archive):
    """A `review.gpkg` with a decision of each kind on `maps.village`, and one that was undone."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = maps.village()[0]
        maps.write_map(Path("out"), [maps.flat_image("scene.tif")], found)
        reviewed = ReviewedMap(Path("out"))
        reviewed.accept(["b30_30"])
        reviewed.reject(["b30_30", "b60_30", found[-1].properties["id"]])
        reviewed.undo(["b30_30"])
        reviewed.reshape("b90_30", maps.lonlat(shapely.box(90, 30, 110, 40)))
        reviewed.draw(maps.lonlat(shapely.LineString([(60, 100), (60, 200)])))
        shutil.make_archive(str(archive.with_suffix("")), "zip", "out", "review.gpkg")


def make_exports(archive):
    """A model folder with every ONNX file."""
    with tempfile.TemporaryDirectory() as folder:
        exported_model(Path(folder)).save(Path(folder, "model"))
        shutil.make_archive(str(archive.with_suffix("")), "zip", Path(folder, "model"))


def make_changes(archive):
    """The output folder of `mapgen change`, without its imagery."""
    with tempfile.TemporaryDirectory() as folder:
        out = fly_town(Path(folder)).out
        shutil.rmtree(out / "work")
        for path in (out / "change_run.json", *out.glob("basemap_*.xml")):
            path.write_text(path.read_text(encoding="utf-8").replace(folder, "/data"), encoding="utf-8")
        shutil.make_archive(str(archive.with_suffix("")), "zip", out)


def make_search(archive):
    """The output folder of `mapgen tune`, beside its inputs."""
    with tempfile.TemporaryDirectory() as folder:
        write_tuning_job(Path(folder))
        result = mapgen.tune(Path(folder, "job.yaml"), out=Path(folder, "search"))
        shutil.rmtree(result.folder / "work")
        result.recipe.write_bytes(result.recipe.read_bytes().replace(folder.encode(), b".."))
        shutil.make_archive(str(archive.with_suffix("")), "zip", folder)


if __name__ == "__main__":
    makers = {
        "format": make,
        "review": make_review,
        "exports": make_exports,
        "changes": make_changes,
        "search": make_search,
    }
    makers[sys.argv[1].partition("-")[0]](Path(__file__).with_name(sys.argv[1]))
