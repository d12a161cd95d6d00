"""The compose file, and a private network in which its services may bind every interface."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def compose_services(*profiles):
    """As Docker Compose itself resolves and validates them."""
    program = [shutil.which("docker-compose")] if shutil.which("docker-compose") else ["docker", "compose"]
    flags = [f"--profile={profile}" for profile in profiles]
    command = [*program, *flags, "config", "--format=json"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAPGEN_")}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"Docker Compose is missing, or refuses the file: {done.stderr}"
    return json.loads(done.stdout)["services"]


@contextmanager
def private_network(folder):
    """Yield the prefix that runs a command in a network with loopback alone, where `scheduler` resolves."""
    hosts = folder / "hosts"
    hosts.write_text(f"127.0.0.1 localhost scheduler {socket.gethostname()}\n")
    script = 'ip link set lo up && mount --bind "$0" /etc/hosts && echo ready && exec cat'
    root = os.geteuid() == 0
    command = [
        "unshare",
        "--net",
        "--mount",
        *([] if root else ["--map-root-user"]),
        "sh",
        "-c",
        script,
        hosts,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n", "This test needs network namespaces, and iproute2."
        user = [] if root else ["--user", "--preserve-credentials"]
        yield ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={folder}", *user]


@contextmanager
def background(command, log, **options):
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        # buildah and Dask put processes between us and the service.
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        for member in (*family, process):
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        process.wait(60)


def request_command(route, upload=None):
    """A command that prints the API's reply, to run where its port can be reached."""
    script = """if True:
        import requests, sys
        session = requests.Session()
        session.trust_env = False
        url, *upload = sys.argv[1:]
        reply = session.post(url, files={"image": open(*upload, "rb")}) if upload else session.get(url)
        reply.raise_for_status()
        print(reply.text)
    """
    return ["-c", script, f"http://127.0.0.1:8000{route}", *([upload] if upload else [])]
