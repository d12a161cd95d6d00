"""From GeoTIFF to finished vectors, against geoai's fastest call, which stops at a raster.

    python -m benchmarks.speed DATA --peer PYTHON [--megapixels 128]

PYTHON is the interpreter of an environment that has geoai-py and segmentation-models-pytorch. The scene is
real Californian chips laid side by side; 128 Mpx is a NAIP tile. Each contender runs in a process of its
own, on one core, and its imports are not counted. The peer's network is its default, a U-Net on ResNet-34.
It has random weights, which cost the same; where mapgen runs that network, the shipped model's vectorizing
and writing are counted for it.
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
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.imagery_scaling import ON_GRID, read_chips, write_scene
from mapgen.config.architecture import Architecture
from mapgen.model.card import ModelCard, Thresholds
from mapgen.model.folder import Model, load_model
from mapgen.networks.build import build_network, load_network, to_model
from mapgen.networks.device import fast_dtype

Figures = dict[str, float]

TIMED = """
import json, sys, time
scene, out, model = sys.argv[1:]
{setup}
cpu, wall = time.process_time(), time.monotonic()
stages = {call}
print(json.dumps({{"cpu_s": time.process_time() - cpu, "wall_s": time.monotonic() - wall}} | stages))
"""
PEER = TIMED.format(
    setup="import segmentation_models_pytorch as smp, geoai.utils\n"
    "from geoai.inference import predict_geotiff\n"
    "network = smp.Unet('resnet34', encoder_weights=None)",
    call="predict_geotiff(network, scene, out + '.tif', input_bands=[1, 2, 3], verbose=False) and {}",
)
OURS = TIMED.format(
    setup="import mapgen, mapgen.pipeline.predict, mapgen.inference.backends.pytorch",
    call="mapgen.predict(scene, out=out, model=model or None).timings_s",
)


def measure(python: str, code: str, scene: Path, *, model: Path | None = None) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-c", code, str(scene), str(Path(folder, "out")), str(model or "")]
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


def peak_gflops(dtype: torch.dtype) -> float:
    """What one core reaches on a large matrix product."""
    torch.set_num_threads(1)
    matrix, times = torch.randn(1024, 1024, dtype=dtype), []
    for _ in range(10):
        started = time.process_time()
        torch.mm(matrix, matrix)
        times.append(time.process_time() - started)
    return 2 * 1024**3 / min(times) / 1e9


def flops_per_pixel(model: Model) -> float:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        load_network(model)(torch.zeros(1, 3, 256, 256))
    return counter.get_total_flops() / 256**2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--megapixels", type=float, default=128)
    options = parser.parse_args()
    dtype = fast_dtype(torch.device("cpu"), training=False)
    with tempfile.TemporaryDirectory() as folder:
        megapixels, heavy = options.megapixels, Path(folder, "resnet34")
        write_scene(Path(folder), read_chips(options.data), megapixels, *ON_GRID)
        [scene] = Path(folder).glob("*.tif")
        card = ModelCard(
            architecture=Architecture(name="unet", encoder="resnet34"),
            thresholds=Thresholds(building=1, road=1),
        )
        to_model(card, build_network(card)).save(heavy)
        runs = {
            "peer": measure(options.peer, PEER, scene),
            "mapgen": measure(sys.executable, OURS, scene),
            "mapgen_peer_network": measure(sys.executable, OURS, scene, model=heavy),
        }
    peer, ours = runs["peer"], runs["mapgen"]
    heavy_s = ours["cpu_s"] - ours["network_cpu"] + runs["mapgen_peer_network"]["network_cpu"]
    gflops = flops_per_pixel(load_model(None)) * megapixels / 1e3 / ours["cpu_s"]
    summary = {
        "megapixels": megapixels,
        "precision": str(dtype),
        "ratio": peer["cpu_s"] / ours["cpu_s"],
        "ratio_with_peer_network": peer["cpu_s"] / heavy_s,
        "share_of_peak": gflops / peak_gflops(dtype),
    }
    print(json.dumps(summary | runs, indent=1))


if __name__ == "__main__":
    main()
