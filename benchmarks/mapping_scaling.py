"""How `mapgen predict` scales with the area, the cores and the workers, and where its time goes.

    python -m benchmarks.mapping_scaling DATA {memory,cores,workers} [--megapixels 100] [--model DIR]

Real chips of dense suburbs from DATA/california/train are tiled into one deflated GeoTIFF, and the command
maps it in a fresh process.

memory   the scene and one a tenth of its size. `per_added_megapixel` is the difference of the two runs, which
         leaves out the imports.
cores    the default threads, with the process pinned to one core and then to two.
workers  one Dask worker and then two.

Memory is the peak resident size of all the run's processes, sampled 20 times a second. `speed_up` compares
whole commands. `mapping_speed_up` compares the time from the first finished cell to the last, which is what a
long run is made of.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.imagery_scaling import ON_GRID, read_chips, write_scene
from mapgen.store.run import read_run


def predict(scene: Path, megapixels: float, flags: list[str], *, cores: int | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        out, before, started, peak = Path(folder), os.times(), time.monotonic(), 0
        command = [sys.executable, "-m", "mapgen", "predict", str(scene), "--out", folder, *flags]
        process = psutil.Popen(command, stderr=subprocess.DEVNULL)
        if cores:
            process.cpu_affinity(process.cpu_affinity()[:cores])
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed.")
        wall_s, after, record = time.monotonic() - started, os.times(), read_run(out)
        saved = sorted(path.stat().st_mtime for path in out.rglob("*.cell"))
    assert record.map is not None
    return {
        "megapixels": megapixels,
        "features": record.map.total("building").count + record.map.total("road").count,
        "peak_mib": round(peak / 2**20),
        "wall_s": round(wall_s, 2),
        "cpu_s": round(sum(after[2:4]) - sum(before[2:4]), 2),
        "first_to_last_cell_s": round(saved[-1] - saved[0], 2),
        "stages_s": record.timings_s,
    }


def growth(small: dict[str, Any], large: dict[str, Any]) -> dict[str, Any]:
    added = large["megapixels"] - small["megapixels"]
    stages = {name: (s - small["stages_s"][name]) / added for name, s in large["stages_s"].items()}
    cpu_s = {name: seconds for name, seconds in stages.items() if name.endswith("_cpu")}
    cpu_s["all_cpu"] = (large["cpu_s"] - small["cpu_s"]) / added
    cpu_s["all_but_the_network_cpu"] = cpu_s["all_cpu"] - cpu_s["network_cpu"]
    return {
        "memory_growth": round(large["peak_mib"] / small["peak_mib"], 3),
        "per_added_megapixel": {name: round(seconds, 4) for name, seconds in cpu_s.items()},
    }


def speed_up(one: dict[str, Any], two: dict[str, Any]) -> dict[str, Any]:
    return {
        "speed_up": round(one["wall_s"] / two["wall_s"], 2),
        "mapping_speed_up": round(one["first_to_last_cell_s"] / max(two["first_to_last_cell_s"], 0.01), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("case", choices=["memory", "cores", "workers"])
    parser.add_argument("--megapixels", type=float, default=100)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    chips, flags = read_chips(options.data), ["--model", str(options.model)] if options.model else []

    with tempfile.TemporaryDirectory() as folder:

        def scene(megapixels: float) -> tuple[Path, float]:
            path = Path(folder, str(megapixels))
            path.mkdir()
            write_scene(path, chips, megapixels, *ON_GRID)
            return path, megapixels

        large = scene(options.megapixels)
        if options.case == "memory":
            runs = [predict(*scene(options.megapixels / 10), flags), predict(*large, flags)]
        else:
            # Small cells give many finishing times, and leave no worker idle for long at the end.
            recipe = Path(folder, "recipe.yaml")
            recipe.write_text("mapping: {windows_per_cell: 1}", encoding="utf-8")
            flags += ["--recipe", str(recipe)]
            runs = [
                predict(*large, flags, cores=count)
                if options.case == "cores"
                else predict(*large, [*flags, "--workers", str(count)])
                for count in (1, 2)
            ]
    summary = growth(*runs) if options.case == "memory" else speed_up(*runs)
    print(json.dumps({"runs": runs, **summary}, indent=1))


if __name__ == "__main__":
    main()
