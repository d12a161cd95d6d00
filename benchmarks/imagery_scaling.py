"""Whether reading imagery takes time and memory in proportion to the job.

    python benchmarks/imagery_scaling.py DATA [--files 700] [--megapixels 10]

Real chips from DATA/california/train are written as many small files, and tiled into one large file that
lies on the grid and one that does not. Each job is also run at ten times the size. A fresh process opens the
mosaic and reads every window with its halo, as mapping does. Times are CPU-seconds after the imports, and
memory is the peak resident size. `growth` is the large job's figure over the small job's.
"""

import argparse
import json
import math
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import rasterio
from affine import Affine
from numpy.typing import NDArray

from mapgen.imagery.mosaic import open_mosaic
from mapgen.model.card import ModelCard

Chips = list[NDArray[np.uint8]]

CHIP_PX, SMALL_PX = 256, 64
ON_GRID = "EPSG:26911", Affine(0.6, 0, 400_200, 0, -0.6, 3_750_000)
STATE_PLANE = "EPSG:2229", Affine(2, 0, 6_500_000, 0, -2, 1_800_000)


def read_chips(data: Path) -> Chips:
    chips = []
    for path in sorted((data / "california" / "train" / "mapped").glob("*.tif"))[::20]:
        with rasterio.open(path) as dataset:
            chips.append(dataset.read())
    return chips


def create(path: Path, side_px: int, crs: str, transform: Affine) -> rasterio.io.DatasetWriter:
    layout = {"width": side_px, "height": side_px, "count": 4, "dtype": "uint8", "alpha": "unspecified"}
    storage = {"compress": "deflate", "zlevel": 1, "tiled": side_px > CHIP_PX}
    return rasterio.open(path, "w", driver="GTiff", crs=crs, transform=transform, **layout, **storage)


def write_files(folder: Path, chips: Chips, count: int) -> None:
    crs, corner = ON_GRID
    for number in range(count):
        row, col = divmod(number, math.isqrt(count))
        transform = corner @ Affine.translation(col * 1000, row * 1000)
        with create(folder / f"{number}.tif", SMALL_PX, crs, transform) as dataset:
            dataset.write(chips[number % len(chips)][:, :SMALL_PX, :SMALL_PX])


def write_scene(folder: Path, chips: Chips, megapixels: float, crs: str, transform: Affine) -> None:
    side_px = round(math.sqrt(megapixels * 1e6))
    with create(folder / "scene.tif", side_px, crs, transform) as dataset:
        for number, (top, left) in enumerate(product(range(0, side_px, CHIP_PX), repeat=2)):
            chip = chips[number % len(chips)][:, : side_px - top, : side_px - left]
            dataset.write(chip, window=((top, top + chip.shape[1]), (left, left + chip.shape[2])))


def read_everything(folder: Path) -> dict[str, float]:
    card, process, started = ModelCard(), psutil.Process(), time.process_time()
    mosaic = open_mosaic([folder])
    opened, peak_bytes, pixels = time.process_time(), 0, 0
    for cell in mosaic.cells(card.resolution_m, 4 * card.window_px):
        covered = mosaic.extent(cell)
        for window in covered.cells(card.window_px) if covered else ():
            if extent := mosaic.extent(window):
                read = mosaic.read(extent.expand(card.halo_px))
                pixels += int(read.valid[extent.slices(read.window)].sum())
                peak_bytes = max(peak_bytes, process.memory_info().rss)
    return {
        "files": len(mosaic.images),
        "megapixels": round(pixels / 1e6, 2),
        "open_cpu_s": round(opened - started, 2),
        "cpu_s": round(time.process_time() - started, 2),
        "peak_mib": round(peak_bytes / 2**20),
    }


def measure(job: str, chips: Chips, files: int, megapixels: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        if job == "files":
            write_files(Path(name), chips, files)
        else:
            write_scene(Path(name), chips, megapixels, *(ON_GRID if job == "on_grid" else STATE_PLANE))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(read_everything, Path(name)).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--files", type=int, default=700)
    parser.add_argument("--megapixels", type=float, default=10)
    arguments = parser.parse_args()
    chips, results = read_chips(arguments.data), {}
    for job in ("files", "on_grid", "resampled"):
        small, large = (measure(job, chips, arguments.files * n, arguments.megapixels * n) for n in (1, 10))
        growth = {key: round(large[key] / small[key], 2) for key in ("cpu_s", "peak_mib")}
        results[job] = {"small": small, "large": large, "growth": growth}
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
