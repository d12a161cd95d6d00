"""Processor time and peak memory of comparing and writing a map, as it grows.

    python -m benchmarks.output_scaling [--buildings N...]

Each size runs in a process of its own, on generated streets of houses whose reference is shifted by 2 m and
lacks every tenth. The imagery is a sparse file, so nothing but the report's close-ups reads pixels. Memory
includes the imports, and the time does not.
"""

import argparse
import json
import math
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import rasterio
import shapely

from mapgen.config.outputs import OutputSettings
from mapgen.conflate.comparison import compare_features
from mapgen.geo import Feature, Grid, Window
from mapgen.imagery.mosaic import open_mosaic
from mapgen.pipeline.outputs import write_outputs
from mapgen.store.coverage import Coverage, mapped_polygons
from mapgen.store.features import FeatureFile
from mapgen.store.run import RunRecord

GRID, LOT_M, LOTS_PER_ROAD = Grid(11, 0.6), 30.0, 10


def town(window: Window, side: int, *, reference: bool) -> Iterator[Feature]:
    west, south = (value + 5 + 2 * reference for value in window.bounds_m[:2])
    easts = west + np.arange(side) * LOT_M
    for row in range(side):
        north = south + row * LOT_M
        for number, house in enumerate(GRID.to_lonlat(shapely.box(easts, north, easts + 14, north + 11))):
            name = f"way/{row * side + number}"
            if not (reference and number % 10 == 0):
                yield Feature(
                    "building", house, {"osm_id": name} if reference else {"id": name, "area_m2": 154}
                )
        for east in easts[:-LOTS_PER_ROAD:LOTS_PER_ROAD]:
            line = shapely.LineString([(east, north + 20), (east + LOTS_PER_ROAD * LOT_M, north + 20)])
            name = f"{row}-{east}"
            yield Feature("road", GRID.to_lonlat(line), {"osm_id": name} if reference else {"id": name})


def measure(buildings: int) -> dict[str, float]:
    side = round(math.sqrt(buildings))
    side_px = round(side * LOT_M / GRID.resolution_m)
    window = Window(GRID, 667_000, -6_250_000, side_px, side_px)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        layout = {"width": side_px, "height": side_px, "count": 3, "dtype": "uint8", "tiled": True}
        with rasterio.open(
            folder / "a.tif", "w", crs=GRID.crs, transform=window.transform, sparse_ok=True, **layout
        ):
            pass
        mosaic, whole = open_mosaic([folder / "a.tif"]), np.zeros((1, 1), dtype=np.int32)
        cells = (mosaic.extent(cell) or cell for cell in mosaic.cells(GRID.resolution_m, 2048))
        coverage = Coverage.write(
            folder / "c", (p for c in cells for p in mapped_polygons(c, whole, mosaic.images))
        )
        found = FeatureFile.write(folder / "found", town(window, side, reference=False))
        reference = FeatureFile.write(folder / "reference", town(window, side, reference=True))

        started = time.process_time()
        comparison = compare_features(found, reference, coverage, folder)
        compared = time.process_time()
        record = write_outputs(
            folder / "out",
            found,
            coverage=coverage,
            record=RunRecord(),
            mosaic=mosaic,
            settings=OutputSettings(),
            comparison=comparison,
        )
        assert record.map is not None
        return {
            "buildings": record.map.total("building").count,
            "new": record.map.total("building", "new").count,
            "comparing_cpu_s": round(compared - started, 2),
            "writing_cpu_s": round(time.process_time() - compared, 2),
            "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "report_kib": (folder / "out" / "report.html").stat().st_size // 1024,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--buildings", type=int, nargs="+", default=[3000, 30_000, 300_000])
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(json.dumps(list(pool.map(measure, parser.parse_args().buildings)), indent=2))


if __name__ == "__main__":
    main()
