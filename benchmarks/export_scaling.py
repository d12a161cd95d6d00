"""Processor time and peak memory of `mapgen export` in each format, as the map grows.

    python -m benchmarks.export_scaling [--buildings N...]

The maps are generated streets of houses. Each export runs in a process of its own, to State Plane where the
format allows it. Memory includes the imports, and the time does not.
"""

import argparse
import math
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import rasterio
import shapely

from benchmarks.output_scaling import GRID, LOT_M, town
from mapgen.config.outputs import OutputSettings
from mapgen.formats.catalogue import FORMATS
from mapgen.geo import Window
from mapgen.imagery.mosaic import open_mosaic
from mapgen.pipeline.export import export_map
from mapgen.pipeline.outputs import write_outputs
from mapgen.store.coverage import Coverage, CoveragePolygon
from mapgen.store.features import FeatureFile
from mapgen.store.run import RunRecord

ENDINGS = (".gpkg", ".gdb", ".shp", ".fgb", ".parquet", ".pmtiles")


def write_map(folder: Path, buildings: int) -> None:
    side = round(math.sqrt(buildings))
    side_px = round(side * LOT_M / GRID.resolution_m)
    window = Window(GRID, 667_000, -6_250_000, side_px, side_px)
    layout = {"width": 64, "height": 64, "count": 3, "dtype": "uint8"}
    rasterio.open(folder / "a.tif", "w", crs=GRID.crs, transform=window.transform, **layout).close()
    ground = CoveragePolygon(shapely.box(*window.outline().bounds), "mapped", "a")
    write_outputs(
        folder / "map",
        FeatureFile.write(folder / "found", town(window, side, reference=False)),
        coverage=Coverage.write(folder / "coverage", [ground]),
        record=RunRecord(),
        mosaic=open_mosaic([folder / "a.tif"]),
        settings=OutputSettings(),
    )


def measure(folder: Path, ending: str) -> str:
    started, crs = time.process_time(), FORMATS[ending].fixed_crs or "EPSG:2229"
    result = export_map(folder / "map", to=folder / f"town{ending}", crs=crs)
    cpu_s = time.process_time() - started
    # Unlike ru_maxrss, this does not start from the parent's peak.
    peak_kib = int(Path("/proc/self/status").read_text(encoding="utf-8").split("VmHWM:")[1].split()[0])
    return f"{ending:9}{result.buildings:>10,} buildings {cpu_s:7.1f} CPU-s {peak_kib // 1024:5} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--buildings", type=int, nargs="+", default=[15_000, 100_000])
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for buildings in parser.parse_args().buildings:
            with tempfile.TemporaryDirectory() as name:
                pool.submit(write_map, Path(name), buildings).result()
                for ending in ENDINGS:
                    print(pool.submit(measure, Path(name), ending).result(), flush=True)


if __name__ == "__main__":
    main()
