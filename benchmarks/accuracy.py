"""A model's scores on the three test sets, by the independent scorer, with default settings.

python -m benchmarks.accuracy DATA --scorer score.py --work DIR [--model DIR] [--sets NAME...]
"""

import argparse
import json
from pathlib import Path

import mapgen
from benchmarks.refinement import score

SETS = ("california/test", "massachusetts/test_boston", "massachusetts/test_suburbs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scorer", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", type=Path, help="by default the shipped one")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    options = parser.parse_args()
    for name in options.sets:
        imagery, out = options.data / name, options.work / name
        masks = imagery.with_name(f"{imagery.name}_masks")
        mapgen.predict(imagery, model=options.model, out=out)
        extra = ("--masks", masks) if masks.is_dir() else ()
        figures = score(options.scorer, out, imagery, imagery.parent / "osm.osm.pbf", *extra)
        print(json.dumps({"set": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
