"""Whether the stitch takes linear time and bounded memory.

    python benchmarks/stitch_scaling.py [--features 2000000]

The features are generated: one window of a drawn town is vectorized, and copied over a square of ground.
Its streets form one network, and houses lie across every border. A fresh process stitches the cells and
writes the indexed feature file, at the full size and at a tenth. Generating the cells is not counted.
"""

import argparse
import json
import math
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import shapely

from mapgen.config.mapping import MappingSettings
from mapgen.geo import Grid, Window
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Pixels
from mapgen.inference.extract import extract
from mapgen.inference.features import Origin, building_features
from mapgen.inference.results import CellResult, WindowResult
from mapgen.inference.windows import WindowInput
from mapgen.model.card import ModelCard
from mapgen.stitch.sweep import stitch_cells
from mapgen.store.features import FeatureFile
from mapgen.vectorize.graph import Graph

CARD, SETTINGS = ModelCard(), MappingSettings()
GRID = Grid(11, CARD.resolution_m)
CELL_PX = CARD.window_px * SETTINGS.windows_per_cell
FIRST = Window(GRID, 240 * CELL_PX, -2100 * CELL_PX, CARD.window_px, CARD.window_px)
IMAGES = [Image("town", "town.tif", None, FIRST.outline(), CARD.resolution_m)]
LOT_PX, BLOCK_PX = 32, 256
FEATURES_PER_WINDOW = (CARD.window_px // BLOCK_PX) ** 2 * ((BLOCK_PX // LOT_PX - 1) ** 2 + 2)


class Town:
    def __init__(self, features: int) -> None:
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
        side_px = round(math.sqrt(features / FEATURES_PER_WINDOW)) * CARD.window_px
        self._ground = replace(FIRST, width=side_px, height=side_px)
        self.generating_s, self.peak_bytes = 0.0, 0

    def cells(self) -> Iterator[CellResult]:
        for cell in self._ground.cells(CELL_PX):
            started = time.process_time()
            squares = [square for square in cell.cells(CARD.window_px) if square.intersection(self._ground)]
            result = CellResult(cell, [self._copy(square) for square in squares])
            self.peak_bytes = max(self.peak_bytes, psutil.Process().memory_info().rss)
            self.generating_s += time.process_time() - started
            yield result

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
        )


def measure(features: int) -> dict[str, float]:
    town, started = Town(features), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        stitched = stitch_cells(town.cells(), IMAGES, CARD, SETTINGS.vectors)
        file = FeatureFile.write(Path(folder, "features.sqlite"), stitched)
        cpu_s = time.process_time() - started - town.generating_s
        return {
            "features": file.count(),
            "roads": file.count("road"),
            "cpu_s": round(cpu_s, 2),
            "cpu_us_per_feature": round(1e6 * cpu_s / file.count(), 1),
            "peak_mib": round(town.peak_bytes / 2**20),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--features", type=int, default=2_000_000)
    features = parser.parse_args().features
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small, large = pool.map(measure, [features // 10, features])
    growth = {key: round(large[key] / small[key], 2) for key in ("cpu_us_per_feature", "peak_mib")}
    print(json.dumps({"small": small, "large": large, "growth": growth}, indent=1))


if __name__ == "__main__":
    main()
