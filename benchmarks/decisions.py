"""What a reviewer's steps cost the service on a large map.

A generated map has houses on a 30 m lattice, a tenth of them `new`, and a road for every ten. Each round
reads the next of a queue, decides on it, and fetches the TileJSON and its tile, as the viewer does. The
rounds run on no decisions, and again after many. Each figure is the mean CPU time of the service's process,
and the median time to the reply, in milliseconds.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from math import isqrt
from pathlib import Path
from statistics import mean, median
from typing import Any

import httpx
import numpy as np
import psutil
import shapely

from benchmarks.service import connect, serve
from mapgen.geo import Feature, Kind, Value
from mapgen.geo.feature import GEOMETRY_TYPES
from mapgen.service.xyz import Tile
from mapgen.store import schema
from mapgen.store.coverage import CoveragePolygon
from mapgen.store.files import fingerprint, write_text
from mapgen.store.run import MapRecord, RunRecord
from mapgen.writers.geopackage import add_to_geopackage
from mapgen.writers.layers import OutputLayer

WEST, SOUTH, STEP_DEG = -121.0, 38.0, 0.0003


def generate(kind: Kind, side: int) -> Iterator[Feature]:
    random = np.random.default_rng(0)
    for row in range(side):
        x, y = WEST + STEP_DEG * np.arange(0, side, 1 if kind == "building" else 10), SOUTH + STEP_DEG * row
        if kind == "building":
            shapes = shapely.box(x, y + STEP_DEG / 3, x + STEP_DEG / 2, y + STEP_DEG * 2 / 3)
        else:
            shapes = shapely.linestrings([[(west, y), (west + 10 * STEP_DEG, y)] for west in x])
        for column, (shape, (confidence, chance)) in enumerate(
            zip(shapes, random.random((len(x), 2)), strict=True)
        ):
            fields: dict[str, Value] = {
                "id": fingerprint(kind, row, column),
                "class": kind,
                "confidence": round(0.5 + confidence / 2, 3),
                "osm_status": "new" if chance < 0.1 else "mapped",
            }
            ends = {"from_node": f"{row}/{column}", "to_node": f"{row}/{column + 1}"}
            yield Feature(kind, shape, fields | ends)


def write_map(folder: Path, buildings: int) -> None:
    side, path = isqrt(buildings), folder / schema.GEOPACKAGE_FILE
    bounds = WEST, SOUTH, WEST + side * STEP_DEG, SOUTH + side * STEP_DEG
    record = MapRecord(bounds=bounds, references=dict.fromkeys(schema.PLURAL, "OSM"))
    write_text(folder / schema.RUN_FILE, RunRecord(map=record).model_dump_json())
    for kind, name in schema.PLURAL.items():
        fields, shape = {**schema.FOUND_FIELDS[kind], **schema.STATUS_FIELDS}, GEOMETRY_TYPES[kind]
        add_to_geopackage(path, OutputLayer(name, shape, fields, partial(generate, kind, side)))
        add_to_geopackage(path, OutputLayer(schema.UNCONFIRMED_LAYERS[kind], shape, fields, lambda: iter(())))
    covered = [CoveragePolygon(shapely.box(*bounds))]
    add_to_geopackage(path, OutputLayer("coverage", "Polygon", schema.COVERAGE_FIELDS, lambda: iter(covered)))


def measure(service: psutil.Process, client: httpx.Client, rounds: int) -> dict[str, dict[str, float]]:
    costs: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def ask(step: str, path: str, body: object = None) -> Any:
        cpu_s, started = sum(service.cpu_times()[:2]), time.perf_counter()
        reply = client.request("POST" if body else "GET", path, json=body).raise_for_status()
        costs[step].append((sum(service.cpu_times()[:2]) - cpu_s, time.perf_counter() - started))
        return reply.json()

    for number in range(rounds):
        queue, verb = ("new", "uncertain")[number % 2], ("accept", "reject")[number // 2 % 2]
        (feature,) = ask(f"queue {queue}", f"review/queues/{queue}?limit=1")["features"]
        ask("decision", f"review/{verb}", {"ids": [feature["properties"]["id"]]})
        ask("tilejson", "tilejson.json")
        point = shapely.geometry.shape(feature["geometry"]).centroid
        tile = Tile.at(point.x, point.y, 19)
        ask("tile", f"tiles/19/{tile.x}/{tile.y}.geojson")
    return {
        step: {
            "cpu_ms": round(1000 * mean(cpu for cpu, _ in times), 1),
            "reply_ms": round(1000 * median(wall for _, wall in times), 1),
        }
        for step, times in costs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--buildings", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--thousands", type=int, default=5, help="of decisions before the second rounds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_map(folder := Path(scratch) / "map", arguments.buildings)
        with serve(Path(scratch) / "log", folder, "--review") as (service, url), connect(url) as client:
            client.get("tilejson.json")
            figures = {"at first": measure(service, client, arguments.rounds)}
            for _ in range(arguments.thousands):
                page = client.get("review/queues/new?limit=1000&class=building").json()["features"]
                client.post(
                    "review/accept", json={"ids": [f["properties"]["id"] for f in page]}
                ).raise_for_status()
            client.get("tilejson.json")
            figures[f"after {arguments.thousands},000"] = measure(service, client, arguments.rounds)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
