"""The real U-Net on the Californian chips under each strategy, through the command line.

    python -m benchmarks.cluster_training accuracy|speed|faults DATA --work DIR [--steps N]

Every run trains on `train/mapped` from ImageNet weights, with `--rounds 0` and the same number of steps.

accuracy  One process, then each strategy on 4 workers (two nodes of two for `hierarchical`). Each model maps
          `test`, and is scored against OSM.
speed     One worker of one thread against two. The time is that of the round, from `run.json`: labelling,
          steps, consensus and validation, without start-up. The whole command's time is given beside it.
faults    `adpsgd` under torchrun on four nodes in network namespaces, which needs root. When a third of the
          steps are done, one node is killed and another frozen. Compare it with the `accuracy` rows.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import psutil
from safetensors import safe_open

from benchmarks.cluster_results import DEFAULT_RESULTS, Row, record
from benchmarks.namespaces import network, signal_node, torchrun
from mapgen.config.training import StrategyName, TrainingSettings
from mapgen.store.run import read_run
from mapgen.training.start import starting_models

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
SINGLE = "single"


def mapgen(*arguments: object) -> str:
    command = [sys.executable, *map(str, ["-m", "mapgen", *arguments])]
    return subprocess.run(command, env=ONE_THREAD, stdout=subprocess.PIPE, text=True, check=True).stdout


@dataclass(frozen=True)
class Benchmark:
    data: Path
    work: Path
    steps: int
    training: Row
    cluster: Row
    results: Path

    def arguments(self, name: str, recipe: Row) -> list[str]:
        """Those of `mapgen train` into an empty folder, since a finished run would be used again."""
        out, path = self.work / name, self.work / f"{name}.yaml"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        given = {"training": self.training, "cluster": self.cluster}
        path.write_text(json.dumps({key: given[key] | recipe.get(key, {}) for key in given}), "utf-8")
        inputs = ["--imagery", self.data / "train/mapped", "--osm", self.data / "osm.osm.pbf", "--out", out]
        return [
            *map(str, ["train", path, *inputs, "--steps", self.steps]),
            "--rounds",
            "0",
            "--init",
            "imagenet",
        ]

    def train(self, name: str, strategy: str, workers: int) -> Row:
        recipe = {"cluster": {"workers_per_node": workers // 2}} if strategy == "hierarchical" else {}
        choice = [] if strategy == SINGLE else ["--strategy", strategy]
        arguments, started = self.arguments(name, recipe), time.monotonic()
        mapgen(*arguments, *choice, "--workers", workers)
        return self.figures(name) | {"command_seconds": time.monotonic() - started}

    def figures(self, name: str) -> Row:
        training = read_run(self.work / name).training
        assert training
        return {
            "steps": self.steps,
            "settings": self.training | self.cluster,
            "round_seconds": training.rounds[0].seconds,
            "validation_iou": training.rounds[0].iou["building"],
            "workers": [worker.model_dump() for worker in training.workers],
        }

    def scores(self, name: str) -> Row:
        out, test = self.work / name, self.data / "test"
        mapgen("predict", test, "--model", out / "model", "--out", out / "map", "--workers", 1)
        reference = self.data / "osm.osm.pbf"
        scores = json.loads(
            mapgen("evaluate", out / "map", "--reference", reference, "--imagery", test, "--json")
        )
        return {key: scores[key] for key in ("building_iou", "road_f1")}

    def accuracy(self, strategies: list[str] | None) -> None:
        for name in strategies or [SINGLE, *get_args(StrategyName)]:
            figures = self.train(name, name, 1 if name == SINGLE else 4)
            record(self.results, "accuracy", name, figures | self.scores(name))

    def speed(self, strategies: list[str] | None) -> None:
        alone = self.train("speed-single", SINGLE, 1)
        for name in strategies or ["adpsgd", "allreduce"]:
            figures = self.train(f"speed-{name}", name, 2)
            ratios = {
                "speed_up": alone["round_seconds"] / figures["round_seconds"],
                "command_speed_up": alone["command_seconds"] / figures["command_seconds"],
            }
            record(self.results, "speed", name, figures | ratios)

    def faults(self, strategies: list[str] | None) -> None:
        starting_models(TrainingSettings(init="imagenet"))  # the nodes cannot download it
        for strategy in strategies or ["adpsgd"]:
            name = f"faults-{strategy}"
            arguments = self.arguments(name, {"training": {"checkpoint_every_s": 5}})
            at_step = self._train_through_faults(name, ["-m", "mapgen", *arguments, "--strategy", strategy])
            record(
                self.results,
                "faults",
                strategy,
                self.figures(name) | self.scores(name) | {"at_step": at_step},
            )

    def _train_through_faults(self, name: str, arguments: list[str]) -> int:
        with network(4) as nodes:
            environment = ONE_THREAD | {"HF_HUB_OFFLINE": "1"}
            launchers = [
                psutil.Popen(torchrun(nodes, index, arguments), env=environment) for index in range(4)
            ]
            while (at_step := self._checkpointed_steps(name)) < self.steps / 3:
                if launchers[0].poll() is not None:
                    sys.exit("Training ended before the faults. See the messages above.")
                time.sleep(0.5)
            if at_step >= self.steps - 1:
                sys.exit("Training was over before the faults. Give more steps.")
            signal_node(nodes[1], signal.SIGKILL)
            signal_node(nodes[2], signal.SIGSTOP)
            # Not for torchrun itself, which waits five minutes for the lost nodes.
            psutil.wait_procs(launchers[0].children())
        return at_step

    def _checkpointed_steps(self, name: str) -> int:
        for path in (self.work / name).glob("work/*/round-*/unet.safetensors"):
            with safe_open(path, "numpy") as checkpoint:
                return int(checkpoint.get_tensor("steps_done"))
        return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["accuracy", "speed", "faults"])
    parser.add_argument("data", type=Path, help="the folder that holds california/")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--strategies", nargs="+", choices=[SINGLE, *get_args(StrategyName)])
    parser.add_argument("--training", type=json.loads, default={}, help="training settings, as JSON")
    parser.add_argument("--cluster", type=json.loads, default={}, help="cluster settings, as JSON")
    parser.add_argument("--results", type=Path, default=DEFAULT_RESULTS)
    options = parser.parse_args()
    data, work = options.data.resolve() / "california", options.work.resolve()
    benchmark = Benchmark(data, work, options.steps, options.training, options.cluster, options.results)
    getattr(benchmark, options.benchmark)(options.strategies)


if __name__ == "__main__":
    main()
