"""Whether reading labels takes time and memory in proportion to the labels.

    python benchmarks/label_scaling.py [--labels 5000]

The labels are generated: a grid of houses, with a street for every ninth. They are written as PBF, Overpass
JSON, GeoJSON and GeoPackage, and again at ten times the number. A fresh process indexes each file whole. The
job `pbf_corner` reads only a fixed square kilometre of the PBF, as a small area does with a state's extract.
Times are CPU-seconds after the imports, and memory is the peak resident size, which includes the pages of the
node index on disk. `growth` is the large job's figure over the small job's.
"""

import argparse
import json
import math
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import shapely

from mapgen.config.labels import LabelRules
from mapgen.labels.read import read_labels
from mapgen.sources.overpass_json import convert_to_pbf

WEST, SOUTH, LOT_DEGREES = -118.0, 34.0, 0.0003
EVERYWHERE, CORNER = (-119.0, 33.0, -110.0, 42.0), (WEST, SOUTH, WEST + 0.01, SOUTH + 0.01)
JOBS = {
    "pbf": ("labels.osm.pbf", EVERYWHERE),
    "pbf_corner": ("labels.osm.pbf", CORNER),
    "overpass_json": ("labels.json", EVERYWHERE),
    "geojson": ("labels.geojson", EVERYWHERE),
    "geopackage": ("labels.gpkg", EVERYWHERE),
}


def generate(count: int) -> Iterator[tuple[list[tuple[float, float]], dict[str, str]]]:
    for number in range(count):
        row, col = divmod(number, math.isqrt(count))
        west, south = round(WEST + col * LOT_DEGREES, 7), round(SOUTH + row * LOT_DEGREES, 7)
        east, north = round(west + LOT_DEGREES / 2, 7), round(south + LOT_DEGREES / 2, 7)
        corners = [(west, south), (east, south), (east, north), (west, north), (west, south)]
        yield (corners, {"building": "house"}) if number % 10 else (corners[:3], {"highway": "residential"})


def overpass_elements(count: int) -> Iterator[object]:
    for number, (points, _) in enumerate(generate(count)):
        for corner, (lon, lat) in enumerate(points[:4], 1):
            yield {"type": "node", "id": 4 * number + corner, "lon": lon, "lat": lat}
    for number, (points, tags) in enumerate(generate(count)):
        nodes = [4 * number + corner % 4 + 1 for corner in range(len(points))]
        yield {"type": "way", "id": number + 1, "nodes": nodes, "tags": tags}


def geojson_features(count: int) -> Iterator[object]:
    for points, tags in generate(count):
        shape, coordinates = ("Polygon", [points]) if "building" in tags else ("LineString", points)
        yield {"type": "Feature", "properties": tags, "geometry": {"type": shape, "coordinates": coordinates}}


def write_list(path: Path, opening: str, items: Iterator[object]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write(opening + json.dumps(next(items)))
        file.writelines(f",\n{json.dumps(item)}" for item in items)
        file.write("]}")


def write_files(folder: Path, count: int) -> None:
    import pyogrio

    write_list(folder / "labels.json", '{"elements": [', overpass_elements(count))
    convert_to_pbf(folder / "labels.json", folder / "labels.osm.pbf", "The generated file")
    write_list(
        folder / "labels.geojson", '{"type": "FeatureCollection", "features": [', geojson_features(count)
    )
    pyogrio.write_dataframe(pyogrio.read_dataframe(folder / "labels.geojson"), folder / "labels.gpkg")


def index(folder: Path, job: str) -> dict[str, float]:
    name, bounds = JOBS[job]
    if name.endswith((".geojson", ".gpkg")):
        import_module("mapgen.geo.drivers")
    started = time.process_time()
    labels = read_labels(
        [str(folder / name)], near=shapely.box(*bounds), rules=LabelRules(), path=folder / "index"
    )
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {
        "kept": labels.features.count(),
        "cpu_s": round(time.process_time() - started, 2),
        "peak_mib": round(peak_bytes / 2**20),
    }


def measure(count: int) -> dict[str, dict[str, float]]:
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        pool.submit(write_files, Path(name), count).result()
        return {job: pool.submit(index, Path(name), job).result() for job in JOBS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--labels", type=int, default=5000, help="in the small job")
    count = parser.parse_args().labels
    small, large = measure(count), measure(10 * count)
    results = {
        job: {
            "small": small[job],
            "large": large[job],
            "growth": {
                key: round(large[job][key] / max(small[job][key], 0.01), 2) for key in ("cpu_s", "peak_mib")
            },
        }
        for job in JOBS
    }
    print(json.dumps({"labels": [count, 10 * count], **results}, indent=1))


if __name__ == "__main__":
    main()
