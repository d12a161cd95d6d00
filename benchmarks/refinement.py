"""What label repair gains, on Californian chips and farms. Every row starts from ImageNet weights.

    python -m benchmarks.refinement DATA --scorer score.py --work out/refinement [--rows NAME...]

Each row trains on `train/mapped` (the `gaps` rows on all of `train`), maps `test`, and is scored against the
clean OSM. It is appended to the results file as soon as it is done, and is then not run again.
`plain-converged` goes on from `plain`, half a budget at a time, until validation gains under 0.005.
The `rural` rows train on the farms, with all of their buildings or 30% of them, and map the test farms.
The oracle row is that model at the thresholds that are best on the test set, to be fair to the baseline.
At the end, the full loop is compared with the U-Net alone by a paired bootstrap over the test chips.
"""

import argparse
import json
import logging
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import osmium

import mapgen
from benchmarks import worklist
from benchmarks.bootstrap import overlaps_by_chip, paired_gain
from benchmarks.label_quality import Truth, repaired_labels
from mapgen.config.training import RefineSettings, TrainingSettings
from mapgen.model.folder import load_model
from mapgen.store.history import TrainingRecord
from mapgen.store.run import read_run
from mapgen.store.schema import RUN_FILE

CONVERGED_GAIN = 0.005
# The U-Net alone gets more steps, because the CycleGAN's steps are dearer and it is validated too.
EQUAL_COMPUTE_SHARE = 1.05
ORACLE_THRESHOLDS = (0.05, 0.15, 0.3, 0.5)
SEEDS = (0, 1)
RURAL_REMOVED_SHARE = 0.7
Figures = dict[str, float]


@dataclass(frozen=True)
class Row:
    damaged: bool = True
    rounds: int | None = None
    cyclegan: bool = True
    seed: int = 0
    imagery: str = "train/mapped"
    after: str | None = None
    rural: bool = False


ROWS = {
    "clean": Row(damaged=False, rounds=0),
    "clean-11": Row(damaged=False, rounds=0, seed=11),
    "plain": Row(rounds=0),
    "plain-converged": Row(rounds=0, after="plain"),
    "oracle": Row(rounds=0, after="plain-converged"),
    "unet-0": Row(cyclegan=False),
    "full-0": Row(),
    "unet-1": Row(cyclegan=False, seed=1),
    "full-1": Row(seed=1),
    "no-harm": Row(damaged=False),
    "gaps-plain": Row(damaged=False, rounds=0, imagery="train"),
    "gaps-loop": Row(damaged=False, imagery="train"),
    "rural-complete": Row(damaged=False, rounds=0, imagery="train/farms", rural=True),
    "rural-plain": Row(rounds=0, imagery="train/farms", rural=True),
    "rural-loop": Row(imagery="train/farms", rural=True),
}


@dataclass(frozen=True)
class Benchmark:
    data: Path
    scorer: Path
    work: Path
    steps: int

    def osm(self, *, damaged: bool) -> Path:
        return self.data / ("osm_damaged.osm.pbf" if damaged else "osm.osm.pbf")

    @property
    def country(self) -> Path:
        return self.data.with_name("country")

    def rural_labels(self, *, damaged: bool) -> Path:
        complete, thinned = self.country / "labels.osm.pbf", self.work / "few-buildings.osm.pbf"
        if damaged and not thinned.exists():
            self.work.mkdir(parents=True, exist_ok=True)
            draws = random.Random(0)
            with osmium.SimpleWriter(thinned) as writer:
                for element in osmium.FileProcessor(complete):
                    if "building" not in element.tags or draws.random() >= RURAL_REMOVED_SHARE:
                        writer.add(element)
        return thinned if damaged else complete

    def measure(self, name: str) -> Figures:
        row, out = ROWS[name], self.work / name
        if name == "oracle":
            return self._oracle(self.work / str(row.after) / "model", out)
        figures, record = self.train(name), _record_of(out)
        best = record.rounds[record.best_round]
        figures |= {"validation": best.score, "best_round": best.round}
        if row.rural:
            farms, unsure = self.country / "test_farms", self.country / "unsure.geojson"
            mapgen.predict(farms, model=out / "model", out=out / "test")
            labels = self.rural_labels(damaged=False)
            return figures | score(self.scorer, out / "test", farms, labels, "--ignore", unsure)
        figures |= self._score(out / "model", out / "test", compare=row.damaged and row.rounds != 0)
        if best.cyclegan_iou is not None:
            figures |= {
                "validation_unet_iou": best.iou["building"] or 0,
                "validation_cyclegan_iou": best.cyclegan_iou,
                "cyclegan_changed_share": best.cyclegan_changed_share or 0,
            }
        if row.damaged and row.rounds != 0:
            figures |= repaired_labels(out / "labels", _truth(self.data, row.imagery))
            for kind, shares in worklist.measure(self.data, out / "test").items():
                figures |= {
                    f"new_{kind}_{key}": share or 0
                    for key, share in shares.items()
                    if "precision" in key or "recall" in key
                }
        return figures

    def chip_overlaps(self, name: str) -> list[tuple[int, int]]:
        return overlaps_by_chip(self.work / name / "test", self.data / "test", self.osm(damaged=False))

    def train(self, name: str) -> Figures:
        """Train a row unless that has been done, and return what it cost."""
        row, out, started = ROWS[name], self.work / name, time.process_time()
        cost = out / "cost.json"
        if not cost.exists():
            if row.after:
                steps = self._converge(row, self.work / row.after, out)
            else:
                budget = self.steps if row.cyclegan else round(self.steps * EQUAL_COMPUTE_SHARE)
                record = self._train(row, out, init="imagenet", seed=row.seed, steps=budget)
                steps = sum(done.steps for done in record.rounds)
            spent = Counter(steps=steps, cpu_s=round(time.process_time() - started))
            cost.write_text(json.dumps(spent + Counter(self.train(row.after) if row.after else {})), "utf-8")
        figures: Figures = json.loads(cost.read_bytes())
        return figures

    def _train(self, row: Row, out: Path, *, init: str | Path, seed: int, steps: int) -> TrainingRecord:
        training = TrainingSettings(ignore=[self.country / "unsure.geojson"] if row.rural else [])
        mapgen.train(
            mapgen.Recipe(training=training, refine=RefineSettings(cyclegan=row.cyclegan)),
            imagery=(self.country if row.rural else self.data) / row.imagery,
            osm=(self.rural_labels if row.rural else self.osm)(damaged=row.damaged),
            out=out,
            rounds=row.rounds,
            steps=steps,
            seed=seed,
            init=init,
        )
        return _record_of(out)

    def _converge(self, row: Row, start: Path, out: Path) -> int:
        """Leave the best model and its record in `out`, and return the steps spent."""
        best, cycle, gain = start, 0, 1.0
        while gain >= CONVERGED_GAIN:
            cycle += 1
            self._train(row, out / f"cycle-{cycle}", init=best / "model", seed=cycle, steps=self.steps // 2)
            gain = _record_of(out / f"cycle-{cycle}").rounds[0].score - _record_of(best).rounds[0].score
            best = out / f"cycle-{cycle}" if gain > 0 else best
        load_model(best / "model").save(out / "model")
        shutil.copy(best / RUN_FILE, out)
        return cycle * (self.steps // 2)

    def _oracle(self, folder: Path, out: Path) -> Figures:
        model, trials = load_model(folder), []
        for level in ORACLE_THRESHOLDS:
            thresholds = model.card.thresholds.model_copy(update={"building": level, "road": level})
            model.with_card(thresholds=thresholds).save(out / "model")
            trials.append(self._score(out / "model", out / "test", compare=False))
        trials.append(self._score(folder, out / "test", compare=False))
        return {
            name: max(trial[name] for trial in trials)
            for name in ("building_iou", "building_f1@0.5", "road_f1", "road_apls")
        }

    def _score(self, model: Path, out: Path, *, compare: bool) -> Figures:
        mapgen.predict(
            self.data / "test", model=model, out=out, osm=self.osm(damaged=True) if compare else ()
        )
        return score(self.scorer, out, self.data / "test", self.osm(damaged=False))


@cache
def _truth(data: Path, imagery: str) -> Truth:
    return Truth.on(data / imagery, data / "osm.osm.pbf", data / "osm_damaged.osm.pbf")


def score(scorer: Path, out: Path, imagery: Path, osm: Path | None, *extra: str | Path) -> Figures:
    command: list[str | Path] = [sys.executable, scorer, out, "--imagery", imagery, *extra]
    command += ["--osm", osm] if osm else []
    figures: Figures = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return figures


def _record_of(out: Path) -> TrainingRecord:
    record = read_run(out).training
    assert record is not None
    return record


def _rows_in(results: Path) -> dict[str, dict[str, Any]]:
    return {row["row"]: row for row in map(json.loads, results.read_text("utf-8").splitlines())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds california/ and country/")
    parser.add_argument("--scorer", type=Path, required=True, help="the independent scoring script")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parent / "results" / "refinement.jsonl"
    )
    parser.add_argument("--train-only", action="store_true", help="leave the scoring to a later call")
    options = parser.parse_args()
    benchmark = Benchmark(options.data / "california", options.scorer, options.work, options.steps)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("mapgen").setLevel(logging.INFO)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    for name in options.rows:
        if options.train_only:
            print(name, benchmark.train(name), flush=True)
        elif name not in _rows_in(options.results):
            figures = {"row": name} | {key: round(value, 3) for key, value in benchmark.measure(name).items()}
            chips = {"chips": benchmark.chip_overlaps(name)} if name.startswith(("unet", "full")) else {}
            with options.results.open("a", encoding="utf-8") as results:
                print(json.dumps(figures | chips), file=results)
            print(json.dumps(figures), flush=True)
    rows = _rows_in(options.results)
    for seed in SEEDS:
        if {f"full-{seed}", f"unet-{seed}"} <= rows.keys():
            gain, low, high = paired_gain(rows[f"full-{seed}"]["chips"], rows[f"unet-{seed}"]["chips"])
            print(f"Seed {seed}: the CycleGAN adds {gain:+.3f} IoU, from {low:+.3f} to {high:+.3f} at 95%.")


if __name__ == "__main__":
    main()
