"""Build the Dockerfile with buildah, which needs root but no engine, and run compose's services from it.

MAPGEN_IMAGE_ROOTFS   a Debian tree that stands in for the base image, as made by
    debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm DIR
MAPGEN_IMAGE_OPTIONS  further options for `buildah build`, such as build arguments and certificates
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import scenes
from tests.support.containers import ROOT, background, compose_services, private_network, request_command
from tests.support.service import HOUSES, wait_until

USER = (4321, 8765)  # ids that the image does not know


class Container:
    def __init__(self, storage):
        self.buildah = [
            "buildah",
            "--storage-driver=vfs",
            f"--root={storage}/root",
            f"--runroot={storage}/run",
        ]
        self.environment = os.environ | {
            "TMPDIR": str(storage),
            "BUILDAH_ISOLATION": "chroot",
            "BUILDAH_FORMAT": "docker",
        }

    def call(self, *arguments):
        done = self.attempt([*self.buildah, *arguments])
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    def attempt(self, command):
        return subprocess.run(
            command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    def build(self, rootfs, options, target):
        base = self.call("from", "scratch")
        self.call("add", base, rootfs, "/")
        self.call("config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", base)
        self.call("commit", "--rm", base, "base")
        base_image = "--build-arg=BASE_IMAGE=localhost/base"
        self.call("build", "--pull-never", base_image, f"--target={target}", "--tag=mapgen", *options, ROOT)
        self.name = self.call("from", "--pull-never", "localhost/mapgen")
        self.config = json.loads(self.call("inspect", "--type=image", "localhost/mapgen"))["Docker"]["config"]

    def command(self, *arguments, options=()):
        return [*self.buildah, "run", *options, self.name, "--", *arguments]

    def service(self, name, project, *flags):
        """What `docker compose run` would start, if `project` were the checkout."""
        service = compose_services("*")[name]
        capabilities = [f"--cap-add=CAP_{capability}" for capability in service["cap_add"]]
        options = [f"--user={service['user']}", *capabilities]
        options += [f"--env={key}={value}" for key, value in service["environment"].items() if value]
        for volume in service["volumes"]:
            source = project / os.path.relpath(volume["source"], ROOT)
            if not source.exists():
                source.mkdir()  # as root, like Docker
            options.append(
                f"--volume={source}:{volume['target']}:{'ro' if volume.get('read_only') else 'rw'}"
            )
        return self.command(*self.config["Entrypoint"], *service["command"], *flags, options=options)


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    yield from built_image(tmp_path_factory, compose_services()["api"]["build"]["target"])


@pytest.fixture
def lite(tmp_path_factory):
    yield from built_image(tmp_path_factory, "lite")


def built_image(tmp_path_factory, target):
    rootfs = os.environ.get("MAPGEN_IMAGE_ROOTFS")
    assert rootfs, __doc__
    storage = tmp_path_factory.mktemp("storage")
    try:
        built = Container(storage)
        built.build(rootfs, shlex.split(os.environ.get("MAPGEN_IMAGE_OPTIONS", "")), target)
        yield built
    finally:
        shutil.rmtree(storage)  # several copies of the image


@pytest.fixture
def project(tmp_path):
    scenes.write_scene(tmp_path / "data" / "houses.tif", (200, 200), HOUSES[:2])
    scenes.small_model(tmp_path / "data" / "model")
    os.chown(shutil.copy(ROOT / "compose.yaml", tmp_path), *USER)
    return tmp_path


@contextmanager
def api(container, inside, project, *flags):
    log = project / "api.log"
    with background(
        [*inside, *container.service("api", project, *flags)], log, env=container.environment
    ) as process:
        wait_until(
            lambda: "Serving on" in log.read_text() or process.poll() is not None, "the API starts", 600
        )
        assert process.poll() is None, log.read_text()
        yield


def test_the_image_is_not_root_and_is_closed_by_default(container, tmp_path):
    assert container.attempt(container.command("id", "-u")).stdout == "1000\n"
    with private_network(tmp_path) as inside:
        refused = container.attempt(
            [*inside, *container.command(*container.config["Entrypoint"], *container.config["Cmd"])]
        )
    assert refused.returncode == 2
    assert "MAPGEN_TOKEN" in refused.stderr


def test_batch_maps_with_the_model_inside_and_the_files_are_the_users(container, project):
    with private_network(project) as inside:
        done = container.attempt([*inside, *container.service("batch", project)])
    assert done.returncode == 0, done.stderr
    written = [project / "out", *(project / "out").rglob("*")]
    assert {"buildings.geojson", "map.gpkg", "map.qgz", "report.html"} <= {path.name for path in written}
    assert {(path.stat().st_uid, path.stat().st_gid) for path in written} == {USER}


def test_the_api_answers_and_the_health_check_follows_it(container, project):
    with private_network(project) as inside:
        health_check = [*inside, *container.command(*container.config["Healthcheck"]["Test"][1:])]

        def reply(*request):
            done = container.attempt([*inside, sys.executable, *request_command(*request)])
            assert done.returncode == 0, done.stderr
            return done.stdout

        assert container.attempt(health_check).returncode == 1
        with api(container, inside, project, "--model", "data/model"):
            assert container.attempt(health_check).returncode == 0
            assert len(json.loads(reply("/v1/predict", "data/houses.tif"))["features"]) == 2
            assert json.loads(reply("/v1/tilejson.json"))["mapgen"]["source"] == "live"
            assert all(reply(route).strip() for route in ("/", "/static/viewer.js", "/static/leaflet.js"))


def test_the_lite_image_maps_and_serves_without_torch(lite, project):
    shutil.rmtree(project / "data" / "model")
    assert lite.attempt(lite.command("python", "-c", "import torch")).returncode == 1
    with private_network(project) as inside:
        done = lite.attempt([*inside, *lite.service("batch", project)])
        assert done.returncode == 0, done.stderr
        with api(lite, inside, project):
            reply = lite.attempt(
                [*inside, sys.executable, *request_command("/v1/predict", "data/houses.tif")]
            )
    assert json.loads(reply.stdout)["type"] == "FeatureCollection"
    assert (project / "out" / "map.gpkg").stat().st_uid == USER[0]
