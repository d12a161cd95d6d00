"""The architecture search on real ground: against random search, and against longer training.

python -m benchmarks.tuning DATA --scorer score.py --work DIR [--workers 2] [--parts search longer]

search  The spline and random search, with as many trials, at half of the default model's cost.
longer  Both choices, the default model's shape and trials of every rank, trained for longer on all patches.
        Their validation scores are ranked against the proxy's. The first three are then scored on the tests.

Each part prints JSON lines, and goes on where it was stopped.
"""

import argparse
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

import mapgen
from benchmarks.accuracy import score_set
from mapgen.config.base import merged
from mapgen.memory import keep_freed_memory
from mapgen.model.folder import load_model
from mapgen.store.files import fingerprint
from mapgen.store.run import read_run
from mapgen.store.trials import SearchRecord, Trial, read_search

# By folder: its weight, and whether its roads are labelled. California's labels are partial.
_COMPLETE = {
    "massachusetts/train": (0.2, "complete"),
    "country/train/farms": (0.25, "complete"),
    "country/train/towns": (0.12, "complete"),
    "country/train/empty": (0.07, "complete"),
    "country/train/no_buildings": (0.06, "unknown"),
}
_TESTS = ("country/test_farms", "country/test_towns", "california/test", "massachusetts/test_suburbs")
_LABELS = ("california/osm.osm.pbf", "massachusetts/osm.osm.pbf", "country/labels.osm.pbf")


def recipe(options: argparse.Namespace, **sections: dict[str, Any]) -> mapgen.Recipe:
    data = options.data
    subsets: dict[str, Any] = {"california": {"imagery": [str(data / "california/train")], "weight": 0.3}}
    for folder, (weight, roads) in _COMPLETE.items():
        rules = {"buildings": "complete", "roads": roads, "weight": weight}
        subsets[folder] = {"imagery": [str(data / folder)], **rules}
    training = {
        "init": "imagenet",
        # The default model corrects California's labels once, alike for trials and for longer training.
        "teacher": str(load_model(None).folder),
        "distillation": 0,
        "rounds": 1,
        "steps": options.longer_steps,
        "subsets": subsets,
        "max_patches": 600,
        "validation_share": 0.15,
        "ignore": [data / "country/unsure.geojson"],
        "cache": options.work / "cache",
    }
    table = {
        "imagery": [subset["imagery"][0] for subset in subsets.values()],
        "osm": [str(data / name) for name in _LABELS],
        "training": training,
        "refine": {"cyclegan": False},
        "tuning": {"trials": options.trials, "steps": options.steps, "max_patches": 200, "max_cost": 0.5},
    }
    return mapgen.Recipe.model_validate(merged(table, sections))


def search(options: argparse.Namespace, name: str, **sections: dict[str, Any]) -> SearchRecord:
    """Searches share one folder, and so the trials that they have in common."""
    kept = options.work / name
    if not read_search(kept):
        result = mapgen.tune(
            recipe(options, **sections), out=options.work / "search", workers=options.workers
        )
        shutil.copytree(result.folder, kept, ignore=shutil.ignore_patterns("work"), dirs_exist_ok=True)
    record = read_search(kept)
    assert record
    return record


def train_longer(options: argparse.Namespace, trial: Trial) -> Path:
    keep_freed_memory()
    torch.set_num_threads(1)
    out = options.work / "longer" / fingerprint(trial.architecture.model_dump())
    if not (out / "run.json").exists():
        training = {"architecture": trial.architecture.model_dump(), "default_screen": True}
        mapgen.train(recipe(options, training=training), out=out)
    return out


def compare_with_longer(options: argparse.Namespace, spline: SearchRecord, random: SearchRecord) -> None:
    assert spline.best
    assert random.best
    assert spline.default_shape
    named = {"default shape": spline.default_shape, "spline": spline.best, "random": random.best}
    others = [trial for trial in spline.trials + random.trials if trial.score and trial not in named.values()]
    others.sort(key=lambda trial: trial.score or 0)
    for place in np.linspace(0, len(others) - 1, options.others).astype(int):
        named[f"rank {len(others) - place}"] = others[place]
    scores = []
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        folders = pool.map(partial(train_longer, options), named.values())
        for (name, trial), out in zip(named.items(), folders, strict=True):
            training = read_run(out).training
            assert training
            scores.append((trial.score, training.rounds[-1].score))
            show(network=name, **trial.model_dump(), longer_score=round(scores[-1][1], 4))
            for test in () if name.startswith("rank") else _TESTS:
                figures = score_set(test, out, data=options.data, scorer=options.scorer, work=out / "maps")
                show(network=name, test=test, **figures)
    show(networks=len(scores), rank_correlation=round(spearmanr(scores).statistic, 3))


def show(**row: object) -> None:
    print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scorer", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parts = ("search", "longer")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--steps", type=int, default=300, help="of a trial")
    parser.add_argument("--longer-steps", type=int, default=2000)
    parser.add_argument("--others", type=int, default=4, help="trials of other ranks that are trained longer")
    options = parser.parse_args()
    records = {method: search(options, method, tuning={"method": method}) for method in ("spline", "random")}
    for method, record in records.items() if "search" in options.parts else ():
        for trial in record.trials:
            show(method=method, **trial.model_dump())
    if "longer" in options.parts:
        compare_with_longer(options, records["spline"], records["random"])


if __name__ == "__main__":
    main()
