"""mapgen-lite in an environment of its own, outside the checkout, on a real chip."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest

from mapgen.store.run import read_run
from tests.support.containers import background, private_network
from tests.support.installing import ROOT, copy_source, files_of, pip
from tests.support.models import colour_model
from tests.support.service import wait_until

# Not the checkout's code, which PYTHONPATH may name.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def venv(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lite")
    pip("wheel", source / "lite", "--wheel-dir", folder)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    install = [folder / "venv/bin/pip", "install", "--quiet", "--constraint", ROOT / "requirements.lock"]
    subprocess.run([*install, *folder.glob("*.whl")], env=ENVIRONMENT, check=True)
    return folder / "venv"


@pytest.fixture
def chip():
    return min(Path(os.environ["MAPGEN_DATA"], "country/train/towns").glob("mediumresidential*.tif"))


def run(venv, *arguments, prefix=(), program="mapgen"):
    command = [*prefix, venv / "bin" / program, *arguments]
    return subprocess.run(command, cwd=venv, env=ENVIRONMENT, capture_output=True, text=True)


def test_it_lacks_only_what_training_needs():
    full, lite = (
        tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        for folder in (ROOT, ROOT / "lite")
    )
    left_out = {name.partition(">")[0] for name in set(full["dependencies"]) ^ set(lite["dependencies"])}
    assert left_out == {"huggingface-hub", "onnx", "segmentation-models-pytorch", "timm", "torch"}
    assert all(full[key] == lite[key] for key in ("version", "requires-python", "scripts"))


def test_it_stays_small_and_a_git_url_installs_the_same(source, venv, tmp_path):
    assert sum(path.lstat().st_size for path in venv.rglob("*")) < 1.25e9
    pip("install", f"git+{source.as_uri()}#subdirectory=lite", "--target", tmp_path)
    assert files_of(tmp_path) == files_of(next(venv.glob("lib/*/site-packages")))
    assert files_of(tmp_path).keys() >= files_of(source).keys()
    assert run(venv, "-c", "from mapgen import *", program="python").returncode == 0


def test_it_maps_a_chip_and_opens_no_connection(venv, chip, tmp_path):
    calls = tmp_path / "calls"
    with private_network(tmp_path) as inside:
        traced = [
            *inside,
            "strace",
            "-f",
            "-qq",
            "-o",
            calls,
            "-e",
            "trace=openat,connect,sendto,sendmsg,sendmmsg",
        ]
        done = run(venv, "predict", chip, "--out", tmp_path / "map", prefix=traced)
    assert done.returncode == 0, done.stderr
    assert read_run(tmp_path / "map").map.total("building").count >= 4
    log = calls.read_text(encoding="utf-8")
    assert "model.onnx" in log
    assert "AF_INET" not in log


def test_it_maps_on_dask_workers_and_serves(venv, chip, tmp_path):
    done = run(venv, "predict", chip, "--out", tmp_path / "map", "--workers", "1")
    assert done.returncode == 0, done.stderr
    mapped = json.loads((tmp_path / "map" / "buildings.geojson").read_bytes())["features"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, log = [venv / "bin/mapgen", "serve", tmp_path / "map", "--port", str(port)], tmp_path / "log"
    with background(command, log, cwd=venv, env=ENVIRONMENT) as server:
        wait_until(lambda: "Serving on" in log.read_text() or server.poll() is not None, "it serves", 300)
        upload = {"image": chip.read_bytes()}
        reply = httpx.post(f"http://127.0.0.1:{port}/v1/predict", files=upload, timeout=120, trust_env=False)
    served = [feature["properties"] for feature in reply.json()["features"]]
    assert {own["id"] for own in served if own["class"] == "building"} == {
        own["properties"]["id"] for own in mapped
    }
    assert mapped


def test_it_serves_a_map_of_the_first_release(venv, tmp_path):
    shutil.unpack_archive(ROOT / "tests/compatibility/format-1.zip", tmp_path)
    command, log = [venv / "bin/mapgen", "serve", tmp_path / "out", "--port", "0"], tmp_path / "log"
    with background(command, log, cwd=venv, env=ENVIRONMENT) as server:
        wait_until(lambda: "Serving on" in log.read_text() or server.poll() is not None, "it serves", 300)
        assert server.poll() is None, log.read_text()
    assert "with the default model" in log.read_text()


def test_what_needs_torch_says_what_to_install(venv, chip, tmp_path):
    where = ["--imagery", chip, "--out", tmp_path / "out"]
    for command in (
        ["demo", "--out", tmp_path / "out"],
        ["train", *where, "--osm", Path(os.environ["MAPGEN_DATA"], "country/labels.osm.pbf")],
        ["run", *where, "--osm", Path(os.environ["MAPGEN_DATA"], "country/labels.osm.pbf")],
        ["predict", *where, "--model", "large"],
        ["predict", *where, "--model", colour_model(tmp_path / "model")],
        ["predict", *where, "--device", "cuda"],
    ):
        done = run(venv, *command)
        assert done.returncode == 2, done.stderr
        assert "pip install ." in " ".join(done.stderr.split())
