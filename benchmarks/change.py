"""How many changes `mapgen change` reports on real pairs of years, and how many planted ones it finds.

    python -m benchmarks.change DATA --work DIR

It compares `california/test_2018` with `california/test`, or with `--train` the pairs that the method was
developed on. `DIR/changes-N.png` show every change of the real pairs, before and after, for judging by eye.

Changes are then planted in one year of each pair, in each of several ways. One is found if changes in the
right direction cover 30% of it, and is named rightly if one of them has the planted `change`.
"""

import argparse
import json
import shutil
import time
from collections import Counter
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw

import mapgen
from benchmarks.planting import WAYS, degrade, plant, read_pairs

FOUND_SHARE = 0.3
PANEL_PX, SHEET = 200, (3, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--every", type=int, default=1, help="use only every so many pairs")
    parser.add_argument("--ways", nargs="*", default=[*WAYS, "degraded"], choices=[*WAYS, "degraded"])
    options = parser.parse_args()
    root = options.data / "california"
    patterns = (
        ("train/mapped/*_2018_*", "train/mapped/*_2020_*") if options.train else ("test_2018/*", "test/*")
    )
    before, after = (sorted(root.glob(pattern)) for pattern in patterns)
    pairs = read_pairs(before[:: options.every], after, root / "osm.osm.pbf")

    started = time.process_time()
    result, changes = run(
        [[pair[side].path for pair in pairs] for side in (0, 1)], options.work / "real", options
    )
    kinds = Counter(f"{fields['class']} {fields['change']}" for _, fields in changes)
    print(f"{len(pairs)} real pairs, {result.buildings} buildings, {time.process_time() - started:.0f} CPU-s")
    print(
        f"  {100 * len(changes) / result.buildings:.2f} changes per 100 buildings: {dict(kinds)}", flush=True
    )
    draw_sheets(changes, pairs, options.work)
    for way in options.ways:
        print(f"  {planted_score(pairs, way, options)}", flush=True)


def run(flights, out, options):
    shutil.rmtree(out, ignore_errors=True)
    result = mapgen.change(before=flights[0], after=flights[1], out=out, model=options.model)
    assert not result.failures, result.failures
    features = json.loads((out / "changes.geojson").read_bytes())["features"]
    return result, [(shapely.geometry.shape(f["geometry"]), f["properties"]) for f in features]


def planted_score(pairs, way, options) -> str:
    """`degraded` plants lots, and gives the other year 1 m pixels, other light and a shift of 4 m."""
    random, folder = np.random.default_rng(0), options.work / way
    folder.mkdir(parents=True, exist_ok=True)
    flights, planted = ([], []), []
    for number, pair in enumerate(pairs):
        side = 0 if way in ("wing", "road") else number % 2
        chip, town = pair[side], pair[side].path.stem.rsplit("_", 1)[0]
        donors = [other[side] for other in pairs if other[side].path.stem.startswith(town)]
        rgb, shapes = plant(chip, donors, "lot" if way == "degraded" else way, random, count=3)
        if not shapes:
            continue
        paths = [own.path for own in pair]
        chip.save(path := folder / chip.path.name, rgb)
        paths[side] = path
        if way == "degraded":
            other = pair[1 - side]
            other.save(path := folder / other.path.name, degrade(other.rgb, random))
            paths[1 - side] = path
        for flight, path in zip(flights, paths, strict=True):
            flight.append(path)
        change = "enlarged" if way == "wing" else "new" if (side == 1) == (way == "copied") else "gone"
        planted += [(chip.window.grid, shape, change) for shape in shapes]

    result, changes = run(flights, folder / "out", options)
    found = named = 0
    used = set()
    for grid, shape, change in planted:
        lonlat = grid.to_lonlat(shape)
        same = [
            (own.buffer(6e-5) if way == "road" else own, fields)
            for own, fields in changes
            if (fields["class"] == "road") == (way == "road")
            and (fields["change"] == "gone") == (change == "gone")
        ]
        hits = [(own, fields) for own, fields in same if own.intersects(lonlat)]
        size = shapely.length if way == "road" else shapely.area
        if size(shapely.union_all([own for own, _ in hits]) & lonlat) >= FOUND_SHARE * size(lonlat):
            found += 1
            named += any(fields["change"] == change for _, fields in hits)
        used |= {fields["id"] for _, fields in hits}
    return (
        f"{WAYS.get(way, 'a lot, against a year at 1 m, in other light and 4 m off')}: "
        f"{found} of {len(planted)} found ({found / len(planted):.0%}), {named} named rightly; "
        f"{100 * (len(changes) - len(used)) / result.buildings:.1f} others per 100 buildings"
    )


def draw_sheets(changes, pairs, work) -> None:
    columns, rows = SHEET
    ranked = sorted(changes, key=lambda change: -change[1]["confidence"])
    for first in range(0, len(ranked), columns * rows):
        sheet = Image.new("RGB", (columns * (2 * PANEL_PX + 8), rows * (PANEL_PX + 14)))
        for place, (lonlat, fields) in enumerate(ranked[first : first + columns * rows]):
            pair = next(
                pair for pair in pairs if pair[1].window.outline().intersects(lonlat.representative_point())
            )
            window, shape = pair[1].window, pair[1].window.grid.to_metres(lonlat)
            xy = shapely.get_coordinates(shape) / (0.6, -0.6) - (window.col, window.row)
            side = max(70, 1.4 * np.ptp(xy, axis=0).max())
            corner = np.rint((xy.min(axis=0) + xy.max(axis=0) - side) / 2)
            left, top = place % columns * (2 * PANEL_PX + 8), place // columns * (PANEL_PX + 14)
            for index, chip in enumerate(pair):
                panel = Image.fromarray(chip.rgb).crop((*corner, *(corner + round(side))))
                panel = panel.resize((PANEL_PX, PANEL_PX), Image.Resampling.LANCZOS)
                ImageDraw.Draw(panel).line(
                    ((xy - corner) * PANEL_PX / round(side)).ravel().tolist(), "yellow"
                )
                sheet.paste(panel, (left + index * PANEL_PX, top + 14))
            label = f"{first + place + 1}. {fields['change']} {fields['confidence']:.2f} {pair[1].path.stem}"
            ImageDraw.Draw(sheet).text((left, top + 1), label)
        sheet.save(work / f"changes-{first // (columns * rows) + 1}.png")


if __name__ == "__main__":
    main()
