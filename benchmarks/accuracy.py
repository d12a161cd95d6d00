"""A model's scores on the test sets, by the independent scorer, with default settings.

python -m benchmarks.accuracy DATA --scorer score.py --work DIR [--model NAME|DIR] [--sets NAME...] [--exact]

The scores also go into `accuracy.json` beside the model's weights, from which the report of each map takes
them. Scores of other weights are dropped from that file. Its `faults` stay as they are.
`--exact` maps in float32 and skips no ground, to show what those shortcuts cost, and leaves the file alone.
"""

import argparse
import json
from pathlib import Path

import mapgen
from benchmarks.refinement import Figures, score
from mapgen.config.mapping import MappingSettings
from mapgen.model.folder import Model, load_model
from mapgen.store.accuracy import Accuracy, GroundScores, read_accuracy

# Each test set's name in a report, and its labels. Without any, the scorer counts what was found there.
SETS = {
    "country/test_farms": ("Farms in Kentucky and Iowa", "country/labels.osm.pbf"),
    "country/test_towns": ("Towns across the US", "country/labels.osm.pbf"),
    "country/test_empty": ("Fields, woods, beaches and golf courses, picked to be hard", None),
    "country/test_no_buildings": ("Car parks, runways and the like, picked to be hard", None),
    "california/test": ("Towns in California", "california/osm.osm.pbf"),
    "massachusetts/test_boston": ("Boston", "massachusetts/osm.osm.pbf"),
    "massachusetts/test_suburbs": ("Suburbs of Boston", "massachusetts/osm.osm.pbf"),
}
# The scorer's name for each field of GroundScores.
FIGURES = {
    "building_precision": "building_precision@0.3",
    "building_recall": "building_recall@0.3",
    "building_iou": "building_iou",
    "road_precision": "road_precision",
    "road_recall": "road_recall",
    "false_buildings_per_km2": "buildings_per_km2",
}


def record(model: Model, ground: str, figures: Figures) -> None:
    accuracy = read_accuracy(model.folder, model=model.fingerprint())
    if accuracy is None:
        earlier = read_accuracy(model.folder, model=None)
        accuracy = Accuracy(model=model.fingerprint(), faults=earlier.faults if earlier else [])
    tests = {test.ground: test for test in accuracy.tests}
    tests[ground] = GroundScores(ground=ground, **{ours: figures.get(its) for ours, its in FIGURES.items()})
    accuracy.tests = [tests[name] for name, _ in SETS.values() if name in tests]
    accuracy.write(model.folder)


def score_set(
    name: str, model: str | Path | None, *, data: Path, scorer: Path, work: Path, exact: bool = False
) -> Figures:
    imagery, out, (_, labels) = data / name, work / name, SETS[name]
    mapping = MappingSettings(precision="float32", skip_empty=False) if exact else MappingSettings()
    mapgen.predict(imagery, model=model, out=out, recipe=mapgen.Recipe(mapping=mapping))
    extras = {
        "--masks": imagery.with_name(f"{imagery.name}_masks"),
        "--ignore": imagery.with_name("unsure.geojson"),
    }
    extra = [word for flag, path in extras.items() if labels and path.exists() for word in (flag, path)]
    return score(scorer, out, imagery, data / labels if labels else None, *extra)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scorer", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", help="by default the default one")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--exact", action="store_true")
    options = parser.parse_args()
    model = load_model(options.model)
    for name in options.sets:
        places = {"data": options.data, "scorer": options.scorer, "work": options.work}
        figures = score_set(name, options.model, exact=options.exact, **places)
        if not options.exact:
            record(model, SETS[name][0], figures)
        print(json.dumps({"model": options.model or "default", "set": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
