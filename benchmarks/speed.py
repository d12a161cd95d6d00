"""From GeoTIFF to finished vectors, against geoai's fastest call, which stops at a raster.

    python -m benchmarks.speed DATA --peer PYTHON [--megapixels 16]

PYTHON is the interpreter of an environment that has geoai-py and segmentation-models-pytorch. The town is
real Californian chips laid side by side; 128 Mpx is a NAIP tile. Each contender runs in a process of its
own, on one core, and its imports are not counted. The peer's network is its default, a U-Net on ResNet-34.
It has random weights, which cost the same. Megapixels are of valid ground, at the model's 0.6 m.

`one_chip` is the whole command, on every core, beside importing segmentation-models-pytorch. Each is the
best of three.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.imagery_scaling import ON_GRID, read_chips, write_scene

Figures = dict[str, float]

TIMED = """
import json, sys, time
out, settings, *scenes = sys.argv[1:]
{setup}
cpu = time.process_time()
figures = {call}
print(json.dumps({{"cpu_s": time.process_time() - cpu}} | figures))
"""
PEER = TIMED.format(
    setup="import segmentation_models_pytorch as smp, geoai.utils\n"
    "from geoai.inference import predict_geotiff\n"
    "network = smp.Unet('resnet34', encoder_weights=None)",
    call="predict_geotiff(network, scenes[0], out + '.tif', input_bands=[1, 2, 3], verbose=False) and {}",
)
OURS = TIMED.format(
    setup="import mapgen, mapgen.pipeline.predict, mapgen.inference.backends.onnx_runtime\n"
    "from mapgen.store.run import read_run\n"
    "mapgen.memory.keep_freed_memory()  # as the command does\n"
    "recipe = mapgen.Recipe.model_validate_json(settings)",
    call="(result := mapgen.predict(scenes, out=out, recipe=recipe)).timings_s"
    " | {'megapixels': read_run(result.folder).map.area_km2 / 0.6**2}",
)


def measure(python: str, code: str, scenes: list[Path], settings: dict[str, object]) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-c", code, str(Path(folder, "out")), json.dumps(settings), *map(str, scenes)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        process, peak = psutil.Popen(command, stdout=subprocess.PIPE, env=environment), 0
        process.cpu_affinity(process.cpu_affinity()[-1:])
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"{python} failed with exit code {process.returncode}.")
        figures: Figures = json.loads(process.stdout.read().splitlines()[-1])
    return figures | {"peak_gib": peak / 2**30}


def wall_s(*arguments: str) -> float:
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, check=True)
            times.append(time.monotonic() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--peer", required=True)
    parser.add_argument("--megapixels", type=float, default=16)
    options = parser.parse_args()
    country = options.data / "country"
    with tempfile.TemporaryDirectory() as folder:
        write_scene(Path(folder), read_chips(options.data), options.megapixels, *ON_GRID)
        town, farms = list(Path(folder).glob("*.tif")), [country / "test_farms"]
        desert = sorted(country.glob("train/*/desert*.tif"))
        runs = {"peer": measure(options.peer, PEER, town, {}) | {"megapixels": options.megapixels}}
        for name, scenes, mapping in (
            ("town", town, {}),
            ("town_float32", town, {"precision": "float32"}),
            ("farms", farms, {}),
            ("farms_unscreened", farms, {"skip_empty": False}),
            ("desert", desert, {}),
        ):
            runs[name] = measure(sys.executable, OURS, scenes, {"mapping": mapping})
        runs["town_small"] = measure(sys.executable, OURS, town, {"model": "small"})
    rates = {name: run["cpu_s"] / run["megapixels"] for name, run in runs.items()}
    chip = min((options.data / "california" / "train" / "mapped").glob("*.tif"))
    summary = {
        "cpu_s_per_megapixel": rates,
        "against_peer": {
            name: rates["peer"] / rates[name] for name in ("town", "town_float32", "town_small")
        },
        "against_town": {
            name: rates["town"] / rates[name] for name in ("farms", "farms_unscreened", "desert")
        },
        "one_chip_s": wall_s("-m", "mapgen", "predict", str(chip), "--out", "map"),
        "import_smp_s": wall_s("-c", "import segmentation_models_pytorch"),
    }
    print(json.dumps(summary | runs, indent=1))


if __name__ == "__main__":
    main()
