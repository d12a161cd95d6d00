"""`mapgen train` killed in the middle of its rounds."""

import subprocess
import sys

from mapgen.store.run import read_run
from tests.support.service import wait_until
from tests.support.village import HOUSES, MAIN_STREET, write_labels, write_village

RECIPE = """
imagery: village.tif
osm: osm.geojson
training: {init: random, rounds: 1, steps: 60, batch_size: 2, crop_px: 64, checkpoint_every_s: 0.01}
"""


def test_a_killed_round_resumes_and_gives_the_same_model(tmp_path):
    write_village(tmp_path / "village.tif")
    write_labels(tmp_path / "osm.geojson", [*HOUSES[:7], MAIN_STREET], east=2)
    (tmp_path / "job.yaml").write_text(RECIPE, encoding="utf-8")
    command = [sys.executable, "-m", "mapgen", "train", tmp_path / "job.yaml", "--out"]
    whole, killed = tmp_path / "whole", tmp_path / "killed"

    subprocess.run([*command, whole], check=True)
    with subprocess.Popen([*command, killed]) as process:
        wait_until(
            lambda: list(killed.glob("work/*/round-1/unet.safetensors")) or process.poll() is not None,
            "round 1 trains",
        )
        process.kill()
    resumed = subprocess.run([*command, killed], check=True, capture_output=True, text=True)

    assert "Round 1 U-Net: resuming at step" in resumed.stderr
    assert read_run(killed).training.workers[0].steps < 35
    for name in ("model/weights.safetensors", "labels/buildings.geojson"):
        assert (killed / name).read_bytes() == (whole / name).read_bytes()
