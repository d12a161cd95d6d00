"""What streaming a COG costs in bytes and in time, and what wide strips cost.

    python -m benchmarks.streaming DATA [--megapixels 22] [--latency-ms 150] [--only bytes latency strips]

The COG is real Californian chips laid side by side, in four bands, with deflate, blocks of 512 px and
overviews, like NAIP. A range server on loopback waits before each answer, so the latency is simulated and the
bandwidth is not limited. Bytes are given as a share of the file, and of its full resolution, which is all
that mapping needs. Latency is the wall-clock time of `predict` on two cores, after the imports.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import rasterio
import rasterio.shutil

import mapgen
from benchmarks.imagery_scaling import ON_GRID, Chips, read_chips, write_scene
from mapgen.batch.threads import map_on_threads
from mapgen.config.mapping import MappingSettings
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.backends import open_predictor
from mapgen.inference.mapper import Mapper
from mapgen.memory import keep_freed_memory
from mapgen.model.folder import load_model
from tests.support.naip import serve_naip

Figures = dict[str, float]

STRIP_ROWS = 1024


def served(cog: Path, job: Callable[[str], object], *, latency_ms: float = 0) -> Figures:
    with rasterio.open(cog) as dataset:
        needed = sum(dataset.block_size(1, *block) for block, _ in dataset.block_windows(1))
    with serve_naip() as server:
        server.set(signed=False, latency_s=latency_ms / 1000)
        url, started = server.add(cog), time.monotonic()
        job(url)
        wall_s, requests = time.monotonic() - started, server.requests()
    fetched = sum(request.get("bytes", 0) for request in requests)
    return {
        "wall_s": round(wall_s, 2),
        "requests": len(requests),
        "of_file": round(fetched / cog.stat().st_size, 3),
        "of_full_resolution": round(fetched / needed, 3),
    }


def predict(imagery: str | Path, *, workers: int | None = None) -> None:
    with tempfile.TemporaryDirectory() as out:
        mapgen.predict(imagery, out=out, workers=workers, device="cpu")


def on_eight_threads(url: str) -> None:
    mapper = Mapper(open_predictor(load_model(None), device="cpu"), MappingSettings())
    with closing(open_mosaic([url])) as mosaic:
        list(map_on_threads(mapper, mosaic, mapper.cells(mosaic), threads=8, raise_errors=True))


def window_cpu_s(path: Path, chips: Chips, width_px: int, *, tiled: bool) -> float:
    """The mean over a file, in the order of mapping."""
    row = np.concatenate(chips, axis=2)[:3]
    pixels = np.tile(row, (1, STRIP_ROWS // row.shape[1], width_px // row.shape[2] + 1))[:, :, :width_px]
    layout = {"width": width_px, "height": STRIP_ROWS, "count": 3, "dtype": "uint8", "tiled": tiled}
    place = dict(zip(("crs", "transform"), ON_GRID, strict=True))
    with rasterio.open(path, "w", compress="deflate", zlevel=1, **layout, **place) as dataset:
        dataset.write(pixels)
    card, started = load_model(None).card, time.process_time()
    with closing(open_mosaic([path])) as mosaic:
        for cell in mosaic.cells(card.resolution_m, 4 * card.window_px):
            for square in cell.cells(card.window_px):
                if window := mosaic.extent(square.expand(card.halo_px)):
                    mosaic.read(window)
    return round((time.process_time() - started) * card.window_px**2 / pixels[0].size, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--megapixels", type=float, default=22)
    parser.add_argument("--latency-ms", type=float, default=150)
    parser.add_argument("--only", nargs="+", default=["bytes", "latency", "strips"])
    arguments = parser.parse_args()
    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:2])
    keep_freed_memory()
    chips, results = read_chips(arguments.data), dict[str, object]()
    with tempfile.TemporaryDirectory() as name:
        folder, cog = Path(name), Path(name, "cog.tif")
        write_scene(folder, chips, arguments.megapixels, *ON_GRID)
        rasterio.shutil.copy(folder / "scene.tif", cog, driver="COG", compress="deflate", level=1)
        results["file_mb"] = round(cog.stat().st_size / 1e6)
        if "bytes" in arguments.only:
            results["8 threads"] = served(cog, on_eight_threads, latency_ms=arguments.latency_ms)
            results["2 Dask workers"] = served(
                cog, lambda url: predict(url, workers=2), latency_ms=arguments.latency_ms
            )
        if "latency" in arguments.only:
            write_scene(folder, chips, 0.1, *ON_GRID)
            served(folder / "scene.tif", predict)  # for the imports
            near, far = served(cog, predict), served(cog, predict, latency_ms=arguments.latency_ms)
            results["2 threads"] = {
                "near": near,
                "far": far,
                "slower": round(far["wall_s"] / near["wall_s"], 2),
            }
        if "strips" in arguments.only:
            results["window_cpu_s"] = {
                f"{width_px} px, {'tiled' if tiled else 'striped'}": window_cpu_s(
                    folder / "wide.tif", chips, width_px, tiled=tiled
                )
                for width_px, tiled in ((6000, False), (60_000, False), (60_000, True))
            }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
