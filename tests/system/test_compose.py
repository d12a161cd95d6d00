"""compose.yaml as Docker Compose reads it, and each service's command line, run without a container."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from mapgen.config.service import PREFIX, ServiceSettings
from mapgen.config.sources import SourceSettings
from tests.support import scenes
from tests.support.containers import ROOT, background, compose_services, private_network, request_command
from tests.support.service import HOUSES, wait_until


@pytest.fixture(scope="module")
def services():
    return compose_services("*")


def test_only_the_api_is_published_and_only_on_localhost(services):
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert published.keys() == {"api", "api-gpu"}
    assert {(port["host_ip"], port["published"]) for (port,) in published.values()} == {("127.0.0.1", "8000")}


def test_profiles_start_what_they_name():
    assert compose_services().keys() == {"api"}
    assert compose_services("dask").keys() == {"api", "scheduler", "worker"}


def test_gpu_services_differ_only_in_the_image_and_the_device(services):
    for name in ("api", "batch", "worker"):
        cpu, gpu = services[name], services[f"{name}-gpu"]
        assert (gpu["command"], gpu["volumes"]) == (cpu["command"], cpu["volumes"])
        assert gpu["build"] == cpu["build"] | {"args": {"TORCH_INDEX_URL": ""}}
        assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert Path(services["api"]["build"]["context"]) == ROOT


def test_downloads_outlast_the_container(services, monkeypatch):
    for service in (services["batch"], services["batch-gpu"]):
        monkeypatch.setenv("XDG_CACHE_HOME", service["environment"]["XDG_CACHE_HOME"])
        assert any(
            SourceSettings().cache_folder.is_relative_to(volume["target"]) for volume in service["volumes"]
        )


def test_every_setting_reaches_the_api(services):
    assert {PREFIX + name.upper() for name in ServiceSettings.model_fields} <= services["api"][
        "environment"
    ].keys()


def test_batch_maps_on_the_cluster_and_the_api_serves_the_result(services, tmp_path):
    scenes.write_scene(tmp_path / "data" / "houses.tif", (200, 200), HOUSES[:2])
    model = ["--model", str(scenes.small_model(tmp_path / "model"))]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    with private_network(tmp_path) as inside, ExitStack() as started:

        def command_of(name, *flags):
            return [*inside, "python", ROOT / "docker" / "entrypoint.py", *services[name]["command"], *flags]

        def start(name, *flags):
            return started.enter_context(
                background(command_of(name, *flags), tmp_path / f"{name}.log", env=environment)
            )

        def run(*command):
            return subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=600, check=False
            )

        def wait_for(name, process, words):
            log = tmp_path / f"{name}.log"
            wait_until(lambda: words in log.read_text() or process.poll() is not None, f"{name} starts")
            assert process.poll() is None, log.read_text()

        wait_for("scheduler", start("scheduler"), "Scheduler at")
        assert run(*inside, *services["scheduler"]["healthcheck"]["test"][1:]).returncode == 0
        wait_for("worker", start("worker"), "Registered to")
        batch = run(*command_of("batch", "--scheduler", "tcp://scheduler:8786", *model))
        assert batch.returncode == 0, batch.stderr
        assert "Receive client connection" in (tmp_path / "scheduler.log").read_text()

        wait_for("api", start("api", *model), "Serving on http://0.0.0.0:8000")
        tile = run(*inside, "python", *request_command("/v1/tiles/0/0/0.geojson"))
        assert len(json.loads(tile.stdout)["features"]) == 2
