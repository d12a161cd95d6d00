"""A model's scores on the test sets, by the independent scorer, with default settings.

python -m benchmarks.accuracy DATA --scorer score.py --work DIR [--model large|DIR] [--sets NAME...]
"""

import argparse
import json
from pathlib import Path

import mapgen
from benchmarks.refinement import score

# Each test set's labels. Without any, the scorer counts what was found on empty ground.
SETS = {
    "country/test_farms": "country/labels.osm.pbf",
    "country/test_towns": "country/labels.osm.pbf",
    "country/test_empty": None,
    "country/test_no_buildings": None,
    "california/test": "california/osm.osm.pbf",
    "massachusetts/test_boston": "massachusetts/osm.osm.pbf",
    "massachusetts/test_suburbs": "massachusetts/osm.osm.pbf",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scorer", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", help="by default the default one")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    options = parser.parse_args()
    for name in options.sets:
        imagery, out, labels = options.data / name, options.work / name, SETS[name]
        mapgen.predict(imagery, model=options.model, out=out)
        extras = {
            "--masks": imagery.with_name(f"{imagery.name}_masks"),
            "--ignore": imagery.with_name("unsure.geojson"),
        }
        extra = [word for flag, path in extras.items() if labels and path.exists() for word in (flag, path)]
        figures = score(options.scorer, out, imagery, options.data / labels if labels else None, *extra)
        print(json.dumps({"model": options.model or "default", "set": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
