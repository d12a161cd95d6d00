"""What `mapgen serve` adds to the library, how fast it sends a cached tile, and how it holds up under load.

The service runs as its own process on loopback, over the imagery in DATA/california/train/mapped.

overhead  A 512 px scene of four real chips is mapped in turn by the library (open_mosaic and
          Mapper.features, in this process) and by POST /v1/predict. The medians are compared.
cached    The median and the 99th percentile of the time to fetch a tile again, for each format.
load      Each client asks without pause: one request in ten is an upload, and the others are tiles of any
          format and of zoom 16 to 20 over a few chips. A client waits a second after a 503. The cache is
          small enough to fill, so that growth would be a leak. Memory is the service's resident size: the
          median over the last fifth of the run is compared with that over the second fifth.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil
import rasterio
from shapely import Geometry

from mapgen.config.mapping import MappingSettings
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.backends import open_predictor
from mapgen.inference.mapper import Mapper
from mapgen.model.folder import load_model
from mapgen.service.xyz import Tile
from mapgen.stitch.sweep import map_mosaic

ROUTES = (
    "tiles/{z}/{x}/{y}.geojson",
    "tiles/{z}/{x}/{y}.mvt",
    "tiles/{z}/{x}/{y}.png",
    "imagery/{z}/{x}/{y}.png",
)
SERVED_CHIPS = 12
CACHE_MB = 16


def write_scene(chips: list[Path], path: Path) -> Path:
    quarters = []
    for chip in chips[:4]:
        with rasterio.open(chip) as dataset:
            quarters.append(dataset.read((1, 2, 3)))
            place = {"crs": dataset.crs, "transform": dataset.transform}
    with rasterio.open(path, "w", "GTiff", 512, 512, 3, dtype="uint8", **place) as dataset:
        dataset.write(np.block([quarters[:2], quarters[2:]]))
    return path


@contextmanager
def serve(log: Path, *arguments: str | Path) -> Iterator[tuple[psutil.Process, str]]:
    command = [sys.executable, "-m", "mapgen", "serve", "--port", "0", *map(str, arguments)]
    environment = os.environ | {"MAPGEN_CACHE_MB": str(CACHE_MB), "MAPGEN_TOKEN": "", "MAPGEN_TILE_TOKEN": ""}
    with log.open("wb") as file, subprocess.Popen(command, stderr=file, env=environment) as process:
        try:
            while not (
                found := re.search(r"Serving on (http://[\d.]+:\d+)", log.read_text(encoding="utf-8"))
            ):
                if process.poll() is not None:
                    sys.exit(log.read_text(encoding="utf-8"))
                time.sleep(0.2)
            yield psutil.Process(process.pid), f"{found[1]}/v1/"
        finally:
            process.terminate()


def connect(url: str) -> httpx.Client:
    return httpx.Client(base_url=url, timeout=300, trust_env=False)


def milliseconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started)


def upload(client: httpx.Client, scene: Path) -> httpx.Response:
    return client.post("predict", files={"image": (scene.name, scene.read_bytes())})


def overhead(client: httpx.Client, scene: Path, model: Path | None, *, repeats: int) -> dict[str, float]:
    mapper = Mapper(open_predictor(load_model(model)), MappingSettings())

    def library() -> int:
        with closing(open_mosaic([scene])) as mosaic:
            return len(list(map_mosaic(mapper, mosaic)))

    def request() -> httpx.Response:
        return upload(client, scene).raise_for_status()

    features = library()
    assert len(request().json()["features"]) == features
    pairs = [(milliseconds(library), milliseconds(request)) for _ in range(repeats)]
    library_ms, request_ms = map(statistics.median, zip(*pairs, strict=True))
    added = 100 * (request_ms / library_ms - 1)
    return {"features": features, "library_ms": library_ms, "request_ms": request_ms, "added_percent": added}


def cached(client: httpx.Client, place: Geometry, *, repeats: int) -> dict[str, dict[str, float]]:
    tile, figures = Tile.at(place.centroid.x, place.centroid.y, 17), {}
    for route in ROUTES:
        fetch = partial(client.get, route.format(**vars(tile)))
        size = len(fetch().raise_for_status().content)
        median, slowest = np.percentile([milliseconds(fetch) for _ in range(repeats)], (50, 99))
        figures[route] = {"bytes": size, "median_ms": float(median), "p99_ms": float(slowest)}
    return figures


def ask_until(deadline: float, url: str, scene: Path, places: list[Geometry], seed: int) -> Counter[str]:
    chance, outcomes = random.Random(seed), Counter[str]()
    with connect(url) as client:
        while time.monotonic() < deadline:
            west, south, east, north = chance.choice(places).bounds
            tile = Tile.at(chance.uniform(west, east), chance.uniform(south, north), chance.randint(16, 20))
            route = chance.choice(ROUTES).format(**vars(tile))
            try:
                reply = upload(client, scene) if chance.random() < 0.1 else client.get(route)
            except httpx.TransportError as error:
                outcomes[type(error).__name__] += 1
                continue
            outcomes[str(reply.status_code)] += 1
            if reply.status_code == 503:
                time.sleep(1)
    return outcomes


def load(
    service: psutil.Process, url: str, scene: Path, places: list[Geometry], *, clients: int, seconds: float
) -> dict[str, object]:
    deadline, resident_mib, health_ms = time.monotonic() + seconds, [], []
    with ThreadPoolExecutor(clients) as pool, connect(url.removesuffix("v1/")) as monitor:
        counts = pool.map(partial(ask_until, deadline, url, scene, places), range(clients))
        for _ in range(100):
            health_ms.append(milliseconds(lambda: monitor.get("healthz").raise_for_status()))
            resident_mib.append(service.memory_info().rss / 2**20)
            time.sleep(max(0, deadline - time.monotonic()) / (101 - len(resident_mib)))
        outcomes = sum(counts, Counter[str]())
    fifths = [statistics.median(resident_mib[start : start + 20]) for start in range(0, 100, 20)]
    return {
        "clients": clients,
        "seconds": seconds,
        "outcomes": outcomes,
        "errors": outcomes.total() - outcomes["200"] - outcomes["503"],
        "slowest_healthz_ms": max(health_ms),
        "resident_mib_by_fifth": fifths,
        "growth_mib": fifths[4] - fifths[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, help="by default the shipped one")
    parser.add_argument("--repeats", type=int, default=40, help="uploads; tiles get ten times as many")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=300, help="of load; 0 leaves it out")
    arguments = parser.parse_args()
    every_chip = sorted((arguments.data / "california" / "train" / "mapped").glob("*.tif"))
    if len(every_chip) < SERVED_CHIPS:
        parser.error(f"{arguments.data} lacks california/train/mapped.")
    chips = random.Random(0).sample(every_chip, SERVED_CHIPS)
    places = [image.footprint for image in open_mosaic(chips).images]
    model = ["--model", arguments.model] if arguments.model else []
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder) / "log", "--imagery", *chips, *model) as (service, url),
        connect(url) as client,
    ):
        scene = write_scene(chips, Path(folder) / "scene.tif")
        figures: dict[str, object] = {
            "overhead": overhead(client, scene, arguments.model, repeats=arguments.repeats),
            "cached": cached(client, places[0], repeats=10 * arguments.repeats),
        }
        if arguments.seconds:
            figures["load"] = load(
                service, url, scene, places, clients=arguments.clients, seconds=arguments.seconds
            )
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
