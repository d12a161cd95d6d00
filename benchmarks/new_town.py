"""How the recipe base-model does in a Californian town that it has not seen.

    python -m benchmarks.new_town DATA TOWN --scorer score.py --work DIR --training '{"steps": 3000}'

The recipe runs without any chip of the town, with the settings in `--training` changed. Its model then maps
the town's well-mapped chips of 2020 from `california/train`, and is scored against OSM.
"""

import argparse
import json
import time
from pathlib import Path

import mapgen
from benchmarks.refinement import score
from mapgen.config.loading import load_recipe

RESULTS = Path(__file__).parent / "results" / "new_town.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("town", help="as the chips' names begin, such as chico or claremont")
    parser.add_argument("--scorer", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--training", type=json.loads, default={}, help="training settings, as JSON")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    california, massachusetts = (options.data.resolve() / state for state in ("california", "massachusetts"))
    unseen = sorted(california.glob(f"train/mapped/{options.town}_2020_*.tif"))
    if not unseen:
        parser.error(f"{california} has no well-mapped chips of {options.town}.")
    town = options.work / options.town
    town.mkdir(parents=True, exist_ok=True)
    for chip in unseen:
        (town / chip.name).write_bytes(chip.read_bytes())

    others = [chip for chip in california.glob("train/*/*.tif") if not chip.name.startswith(options.town)]
    changes = {
        "imagery": list(map(str, [*sorted(others), massachusetts / "train"])),
        "osm": [str(state / "osm.osm.pbf") for state in (california, massachusetts)],
        "training": options.training,
    }
    started = time.process_time()
    mapgen.train(load_recipe("base-model", changes), out=options.work / "trained")
    row = {"town": options.town, "training": options.training, "cpu_s": round(time.process_time() - started)}
    mapgen.predict(town, model=options.work / "trained", out=options.work / "map")
    line = json.dumps(row | score(options.scorer, options.work / "map", town, california / "osm.osm.pbf"))
    with options.results.open("a", encoding="utf-8") as results:
        print(line, file=results)
    print(line)


if __name__ == "__main__":
    main()
