"""What `mapgen train --review` learns, with complete labels standing in for a reviewer.

    python -m benchmarks.review DATA --scorer score.py --work DIR [--set NAME] [--model NAME|DIR]

The images of a set that the model has not seen are dealt in turn into two halves, and each half is mapped.
The stand-in reviews the first. It accepts a building that pairs with a true one at IoU 0.5, reshapes one
that pairs at 0.3, rejects one that has less than a fifth of its area on true ones, and draws those that
were missed. With `--no-drawing` it accepts all pairs and draws nothing. It accepts a road that has four
fifths of its length within 4 m of a true one, and rejects one that has less than a fifth. It passes over
all else, and over unsure ground.

The model is tuned with default settings, and maps both halves again into folders without any decision. A
building is still there if a new one pairs with it at IoU 0.3 or lies mostly within it, and a road if half
of it is within 4 m of a new one. The other half is scored by the independent scorer, before and after.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import numpy as np
import shapely

import mapgen
from benchmarks.accuracy import SETS
from benchmarks.refinement import score
from benchmarks.stand_in import Shapes, Verdicts, review_buildings, review_roads, still_there
from mapgen.config.labels import LabelRules
from mapgen.geo import KINDS, LONLAT, Feature, Kind, reproject
from mapgen.geo.area import read_area
from mapgen.labels.read import read_labels
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.store.folder import MapFolder

# Equal-area, and true enough to scale all over the US.
METRES = "EPSG:5070"
SCORES = ("building_f1@0.5", "building_precision@0.5", "building_recall@0.5", "building_iou", "road_f1")
MAX_REJECTS_BACK, MAX_ACCEPTED_GONE, MAX_F1_LOSS = 0.2, 0.02, 0.005


def in_metres(features: list[Feature]) -> Shapes:
    shapes = np.array([feature.geometry for feature in features], object)
    return np.asarray(shapely.make_valid(reproject(shapes, LONLAT, METRES)))


def review(folder: Path, labels: Path, unsure: Path | None, *, draws: bool) -> dict[Kind, Verdicts]:
    """Record the stand-in's decisions in a map's folder."""
    stored, reviewed = MapFolder(folder), ReviewedMap(folder)
    ground = shapely.union_all([part.geometry for part in stored.coverage() if part.status == "mapped"])
    known = read_labels([str(labels)], near=ground, rules=LabelRules(), path=folder.with_name("truth.sqlite"))
    ground, doubt = reproject(
        np.array([ground, read_area(None, unsure) or shapely.Polygon()]), LONLAT, METRES
    )
    verdicts, decisions = {}, []
    for kind in KINDS:
        features, truth = list(stored.features(kind)), in_metres(list(known.features.read(kind)))
        found = in_metres(features)
        if kind == "building":
            visible = shapely.get_parts(shapely.intersection(truth, ground))
            own = review_buildings(found, visible[shapely.area(visible) > 1], draws=draws)
        else:
            own = review_roads(found, truth)
        own.rejected = [index for index in own.rejected if not doubt.intersects(found[index])]
        own.drawn = [shape for shape in own.drawn if not doubt.intersects(shape)]
        decisions += [reviewed.judge(features[index], "accepted") for index in own.accepted]
        decisions += [reviewed.judge(features[index], "rejected") for index in own.rejected]
        shapes = [(features[index], new) for index, new in own.reshaped.items()]
        shapes += [(None, new) for new in own.drawn]
        decisions += [
            reviewed.redraw(old, reproject(new.simplify(0.05), METRES, LONLAT)) for old, new in shapes
        ]
        verdicts[kind] = own
    reviewed.record(decisions)
    return verdicts


def outcome(kind: Kind, verdicts: Verdicts, before: Path, after: Path) -> dict[str, int]:
    earlier, later = (in_metres(list(MapFolder(folder).features(kind))) for folder in (before, after))
    return {
        "rejected": len(verdicts.rejected),
        "came_back": int(still_there(earlier[verdicts.rejected], later).sum()),
        "accepted": len(verdicts.accepted),
        "vanished": int((~still_there(earlier[verdicts.accepted], later)).sum()),
        "reshaped": len(verdicts.reshaped),
        "drawn": len(verdicts.drawn),
        "drawn_found": int(still_there(np.array(verdicts.drawn, object), later).sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scorer", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="a folder that does not exist yet")
    parser.add_argument(
        "--set", choices=[name for name in SETS if SETS[name][1]], default="country/test_towns"
    )
    parser.add_argument("--imagery", type=Path, help="a folder of other images, which the set's labels cover")
    parser.add_argument("--model", help="by default the default one")
    parser.add_argument("--no-drawing", action="store_true")
    options = parser.parse_args()
    work, labels = options.work, options.data / str(SETS[options.set][1])
    unsure = path if (path := labels.with_name("unsure.geojson")).exists() else None
    if work.exists():
        parser.error(f"{work} exists, and may hold earlier decisions.")
    images = sorted((options.imagery or options.data / options.set).glob("*.tif"))
    halves = {"reviewed": images[::2], "other": images[1::2]}
    for half, own in halves.items():
        (work / half / "imagery").mkdir(parents=True)
        for image in own:
            shutil.copy(image, work / half / "imagery")
        mapgen.predict(work / half / "imagery", model=options.model, out=work / half / "before")

    reviewed, other = work / "reviewed", work / "other"
    verdicts = review(reviewed / "before", labels, unsure, draws=not options.no_drawing)
    started = time.process_time()
    mapgen.train(review=reviewed / "before", out=work / "tuned")
    cpu_s = round(time.process_time() - started)
    for half in halves:
        mapgen.predict(work / half / "imagery", model=work / "tuned", out=work / half / "after")

    counts = {kind: outcome(kind, verdicts[kind], reviewed / "before", reviewed / "after") for kind in KINDS}
    ignore = ["--ignore", str(unsure)] if unsure else []
    before, after = (
        score(options.scorer, other / name, other / "imagery", labels, *ignore)
        for name in ("before", "after")
    )
    buildings = counts["building"]
    met = {
        "came_back": buildings["came_back"] <= MAX_REJECTS_BACK * buildings["rejected"],
        "vanished": buildings["vanished"] <= MAX_ACCEPTED_GONE * buildings["accepted"],
        "other_half": round(before[SCORES[0]] - after[SCORES[0]], 3) <= MAX_F1_LOSS,
    }
    scores = {name: [before[name], after[name]] for name in SCORES}
    print(json.dumps({**counts, "other_half": scores, "learning_cpu_s": cpu_s, "targets_met": met}))


if __name__ == "__main__":
    main()
