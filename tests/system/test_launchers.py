"""torchrun, horovodrun and `--workers`. The first two listen everywhere, so they run in namespaces."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.namespaces import inside, namespace, network, signal_node, torchrun
from mapgen.demo.town import draw_town
from mapgen.model.folder import load_model
from mapgen.store.run import read_run
from tests.support.cluster import PATIENCE_S, mark, until

OPTIONS = {"cwd": Path(__file__).parents[2], "env": os.environ | {"OMP_NUM_THREADS": "1"}}


def results(folder, ranks):
    paths = [folder / f"{rank}.json" for rank in ranks]
    until(lambda: all(path.exists() for path in paths))
    return [json.loads(path.read_bytes()) for path in paths]


def test_horovodrun(tmp_path):
    mark(tmp_path, "go-on")
    launcher = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", "2", "--start-timeout", "300"]
    with namespace() as node:
        command = inside(node, [*launcher, sys.executable, "-m", "tests.support.worker", str(tmp_path)])
        subprocess.run(command, check=True, timeout=2 * PATIENCE_S, **OPTIONS)
    for rank, result in enumerate(results(tmp_path, [0, 1])):
        assert result["strategy"] == "horovod"
        assert result["numbers"] == list(range(rank, 60, 2))
        assert result["weights"] == pytest.approx([30, sum(range(60)) / 2])


def test_torchrun_on_four_nodes_of_which_one_is_killed_and_one_frozen(tmp_path):
    with network(4) as nodes:
        arguments = ["-m", "tests.support.worker", str(tmp_path)]
        launchers = [subprocess.Popen(torchrun(nodes, index, arguments), **OPTIONS) for index in range(4)]
        until(lambda: len(list(tmp_path.glob("stepping-*"))) == 4)
        signal_node(nodes[1], signal.SIGKILL)
        signal_node(nodes[2], signal.SIGSTOP)
        mark(tmp_path, "go-on")
        first, last = results(tmp_path, [0, 3])
    for launcher in launchers:
        launcher.wait()
    assert (first["strategy"], first["done"], first["lost"]) == ("adpsgd", 60, [1, 2])
    assert first["weights"] == last["weights"]


def test_train_on_local_workers_stops_and_goes_on_with_another_strategy(tmp_path):
    town, out, recipe = draw_town(tmp_path / "town", size_px=512), tmp_path / "out", tmp_path / "recipe.yaml"
    training = {"batch_size": 2, "crop_px": 64, "checkpoint_every_s": 0.01}
    recipe.write_text(json.dumps({"training": training}), encoding="utf-8")
    command = [sys.executable, "-m", "mapgen", "train", recipe, "--imagery", town.imagery, "--osm", town.osm]
    command += ["--out", out, "--init", "random", "--rounds", "1", "--steps", "60", "--workers", "2"]

    with subprocess.Popen(
        [*command, "--strategy", "allreduce"], stderr=subprocess.PIPE, text=True, **OPTIONS
    ) as first:
        until(lambda: first.poll() is not None or any(out.glob("work/*/round-*/unet.safetensors")))
        first.terminate()
        messages = first.communicate(timeout=PATIENCE_S)[1]
    assert first.returncode == 1
    assert "Stopped at step" in messages
    assert "Traceback" not in messages

    second = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE_S, **OPTIONS)
    assert second.returncode == 0, second.stderr
    assert "resuming at step" in second.stderr
    record = read_run(out).training
    assert (record.strategy, len(record.rounds)) == ("adpsgd", 2)
    assert [worker.steps > 0 and worker.exchanges > 0 for worker in record.workers] == [True, True]
    assert sum(worker.steps for worker in record.workers) < 60
    assert load_model(out / "model").card.resolution_m == 0.6
