"""The driver's share of the CPU time of a map on Dask, and whether time and memory stay flat as it grows.

    python -m benchmarks.stitch_scaling [--features 200000 2000000] [--workers 2] [--imagery TOWN.tif]

Each size is a whole run of the mapping stage in a fresh process, from the cells to the report, on a local
cluster. The driver's time is all that its process uses: imports, Dask's scheduler, the disk and every file.
The workers' time is that within their tasks.

Only the mapping of cells is simulated. One window of a drawn town is vectorized, and workers copy it over a
square of ground: its streets form one network, and houses lie across every border. Making the copies is not
counted. In its place stands the CPU time that the default model needs for as many pixels, from reading to
vectorizing. That rate is measured here, on `--imagery` or else on the demo's town. The driver is also
charged what an idle cluster costs it, for as long as that mapping would have taken.

`--workers 0` stitches in the driver, as a run without Dask does.
"""

import argparse
import json
import math
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import rasterio
import shapely

from mapgen.batch.threads import use_one_core
from mapgen.batch.worker import CellRequest, MappedCell
from mapgen.config.mapping import MappingSettings
from mapgen.config.recipe import Recipe
from mapgen.geo import Grid, Window
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Pixels, open_mosaic
from mapgen.inference.backends import predictor_for
from mapgen.inference.extract import extract
from mapgen.inference.features import Origin, building_features
from mapgen.inference.mapper import Mapper, StageClock
from mapgen.inference.results import CellResult, WindowResult
from mapgen.inference.windows import WindowInput
from mapgen.memory import keep_freed_memory
from mapgen.model.folder import load_model
from mapgen.pipeline.mapping import map_imagery
from mapgen.store.coverage import mapped_polygons
from mapgen.vectorize.graph import Graph
from mapgen.writers.coverage import area_m2

CARD, SETTINGS = load_model(None).card, MappingSettings()
GRID = Grid(11, CARD.resolution_m)
CELL_PX = CARD.window_px * SETTINGS.windows_per_cell
FIRST = Window(GRID, 240 * CELL_PX, -2100 * CELL_PX, CARD.window_px, CARD.window_px)
IMAGES = [Image("town", "town.tif", None, FIRST.outline(), CARD.resolution_m)]
IDLE_S = 10
LOT_PX, BLOCK_PX = 32, 256
FEATURES_PER_WINDOW = (CARD.window_px // BLOCK_PX) ** 2 * ((BLOCK_PX // LOT_PX - 1) ** 2 + 2)


class Town:
    def __init__(self) -> None:
        seen = FIRST.expand(CARD.halo_px)
        along = np.arange(seen.width) - CARD.halo_px + 10
        street = (along % BLOCK_PX - 138) ** 2 < 7**2
        lot = (along % LOT_PX < 20) & (along % BLOCK_PX // LOT_PX != 4)
        probabilities = np.zeros((3, *seen.shape), np.uint8)
        prediction = dict(zip(("building", "edge", "road"), probabilities, strict=True))
        prediction["building"][lot[:, None] & lot] = prediction["road"][street[:, None] | street] = 250
        pixels = Pixels(seen, probabilities, np.ones(seen.shape, np.bool_), np.zeros(seen.shape, np.int32))
        self._first = extract(
            WindowInput(FIRST, FIRST, pixels), prediction, IMAGES, CARD.thresholds, SETTINGS.vectors
        )
        self._houses_m = GRID.to_metres(np.array([house.geometry for house in self._first.buildings]))

    def cell(self, cell: Window) -> CellResult:
        return CellResult(cell, [self._copy(square) for square in cell.cells(CARD.window_px)])

    def _copy(self, square: Window) -> WindowResult:
        cols, rows = square.col - FIRST.col, square.row - FIRST.row
        shift_m = np.array([cols, -rows]) * CARD.resolution_m
        houses, count = shapely.transform(self._houses_m, lambda xy: xy + shift_m), len(self._houses_m)
        points = self._first.roads.points.copy()
        points["xy"] += complex(*shift_m)
        return replace(
            self._first,
            square=square,
            buildings=building_features(
                GRID,
                houses,
                np.ones(count),
                [Origin.of(IMAGES[0])] * count,
                squared=[True] * count,
                cut=[False] * count,
            ),
            fragments=[
                replace(
                    part, window=replace(part.window, col=part.window.col + cols, row=part.window.row + rows)
                )
                for part in self._first.fragments
            ],
            roads=Graph(points, self._first.roads.links),
            coverage=mapped_polygons(square, np.zeros((1, 1), np.int32), IMAGES),
        )


_town = cache(Town)


def generate_cell(_job_name: str, request: CellRequest) -> MappedCell:
    cell, _ = request
    return MappedCell(_town().cell(cell).encode(), None, {}, predictor="generated")


def mapping_cpu_s_per_mpx(imagery: Path | None) -> float:
    from mapgen.demo.town import draw_town

    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        mosaic = open_mosaic([imagery or draw_town(Path(folder), size_px=1536).imagery])
        mapper = Mapper(predictor_for(load_model(None), SETTINGS, device="cpu"), SETTINGS)
        use_one_core()
        cells = list(mapper.cells(mosaic))
        mapper.map_squares(mosaic, mapper.batches(mosaic, cells[0])[0], StageClock())  # warms up
        cpu_s = sum(sum(mapper.map_cell(mosaic, cell).cpu_s.values()) for cell in cells)
        return cpu_s / (area_m2(mosaic.footprint) / CARD.resolution_m**2 / 1e6)


def idle_cpu_s_per_s(workers: int) -> float:
    from mapgen.batch.dask_cluster import local_cluster

    with local_cluster(workers):
        started_s = time.process_time()
        time.sleep(IDLE_S)
        return (time.process_time() - started_s) / IDLE_S


def measure(features: int, workers: int, mapping_s_per_mpx: float, idle_s_per_s: float) -> dict[str, float]:
    keep_freed_memory()
    cells = features / FEATURES_PER_WINDOW / SETTINGS.windows_per_cell**2
    across = max(1, round(math.sqrt(cells)))
    ground = replace(FIRST, width=across * CELL_PX, height=math.ceil(cells / across) * CELL_PX)
    with tempfile.TemporaryDirectory() as name:
        scene = Path(name, "town.tif")
        layout = {"width": ground.width, "height": ground.height, "count": 3, "dtype": "uint8", "tiled": True}
        rasterio.open(scene, "w", crs=GRID.crs, transform=ground.transform, sparse_ok=True, **layout).close()
        recipe = Recipe(out=Path(name, "map"), mapping=MappingSettings(workers=workers or None))
        generating_s, started_s = 0.0, time.process_time()

        def generate_here(_mapper: Mapper, _mosaic: object, wanted: Iterable[Window]) -> Iterator[CellResult]:
            nonlocal generating_s
            for cell in wanted:
                before_s = time.process_time()
                result = _town().cell(cell)
                generating_s += time.process_time() - before_s
                yield result

        # By the module's own name, under which the workers can import it.
        with (
            patch("mapgen.batch.remote.map_cell", import_module(__spec__.name).generate_cell),
            patch("mapgen.batch.job.map_on_threads", generate_here),
        ):
            result = map_imagery(recipe, open_mosaic([scene]), load_model(None))
        driver_s, count = time.process_time() - generating_s, result.buildings + result.roads
    tasks_s = result.timings_s["stitching_cpu"] + result.timings_s["encoding_cpu"]
    if not workers:
        driver_s -= tasks_s
    mapping_s = mapping_s_per_mpx * ground.width * ground.height / 1e6
    waiting_s = idle_s_per_s * mapping_s / max(workers, 1)
    return {
        "features": count,
        "driver_s": round(driver_s, 2),
        "of_it_imports_s": round(started_s, 2),
        "stitching_s": round(result.timings_s["stitching_cpu"], 2),
        "encoding_s": round(result.timings_s["encoding_cpu"], 2),
        "simulated_mapping_s": round(mapping_s, 1),
        "simulated_waiting_s": round(waiting_s, 2),
        "driver_us_per_feature": round(1e6 * driver_s / count, 1),
        "tasks_us_per_feature": round(1e6 * tasks_s / count, 1),
        "driver_share": round((driver_s + waiting_s) / (driver_s + waiting_s + tasks_s + mapping_s), 4),
        "driver_share_without_mapping": round(driver_s / (driver_s + tasks_s), 4),
        "driver_peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--features", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--imagery", type=Path, help="a few megapixels of a town")
    options = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rate = pool.submit(mapping_cpu_s_per_mpx, options.imagery).result()
        idle = pool.submit(idle_cpu_s_per_s, options.workers).result() if options.workers else 0.0
        print(json.dumps({"mapping_cpu_s_per_mpx": round(rate, 3), "idle_cpu_s_per_s": round(idle, 4)}))
        for features in options.features:
            figures = pool.submit(measure, features, options.workers, rate, idle).result()
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
