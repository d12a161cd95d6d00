import os
import signal
import socket
import sys

import pytest

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.launch import is_worker, join, run_workers
from mapgen.distributed.strategy import Strategy
from mapgen.errors import ClusterError, InputError, StoppedError
from mapgen.progress import Monitor, Progress
from mapgen.signals import on_stop_signals
from tests.support import scenarios
from tests.support.cluster import run


def test_alone_every_strategy_is_the_plain_one(monkeypatch):
    assert not is_worker()
    assert type(join("adpsgd", ClusterSettings())) is Strategy
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    assert is_worker()
    assert type(join("ring", ClusterSettings())) is Strategy


@pytest.mark.parametrize(
    ("environment", "name", "message"),
    [
        ({"RANK": "one", "WORLD_SIZE": "2"}, None, "RANK is 'one'"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, None, "Count ranks from 0"),
        ({"RANK": "1", "WORLD_SIZE": "2"}, None, "MASTER_ADDR"),
        ({"RANK": "1", "WORLD_SIZE": "2"}, "horovod", "Use horovodrun"),
        ({"HOROVOD_RANK": "1", "HOROVOD_SIZE": "2"}, "ring", "Use torchrun"),
    ],
)
def test_a_wrong_launch_is_explained(monkeypatch, environment, name, message):
    for key, value in {"OMP_NUM_THREADS": "1", **environment}.items():
        monkeypatch.setenv(key, value)
    with pytest.raises(InputError, match=message):
        join(name, ClusterSettings())


def test_a_port_in_use_is_explained(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(taken.getsockname()[1])}
        for key, value in {"RANK": "0", "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", **address}.items():
            monkeypatch.setenv(key, value)
        with pytest.raises(ClusterError, match="Set another MASTER_PORT"):
            join(None, ClusterSettings())


def launch(program, workers=2):
    preamble = "import os, signal, sys, time; rank = int(os.environ['RANK'])\n"
    run_workers(workers, [sys.executable, "-c", preamble + program], strategy=None)


def test_local_workers_share_the_cores(capfd):
    launch("os.write(1, (os.environ['OMP_NUM_THREADS'] + ' ').encode())", workers=2)
    assert [int(threads) <= max(1, os.cpu_count() // 2) for threads in capfd.readouterr().out.split()] == [
        True
    ] * 2


@pytest.mark.parametrize(
    ("code", "error", "message"), [(2, InputError, "input"), (3, ClusterError, "exit code 3")]
)
def test_only_the_failure_of_worker_0_fails_the_job(code, error, message):
    launch(f"sys.exit({code} * rank)")
    with pytest.raises(error, match=message):
        launch(f"sys.exit({code} * (1 - rank))")


@pytest.mark.posix
@pytest.mark.parametrize("error", [StoppedError, KeyboardInterrupt], ids=["cancelled", "interrupted"])
def test_a_stop_is_passed_on_to_the_workers(tmp_path, error):
    monitor = Monitor()
    handler = (lambda *_: monitor.cancel()) if error is StoppedError else signal.default_int_handler
    program = f"""
import pathlib
folder = pathlib.Path({str(tmp_path)!r})
signal.signal(signal.SIGTERM, lambda *_: sys.exit((folder / f"stopped-{{rank}}").touch() or 1))
(folder / f"ready-{{rank}}").touch()
while len(list(folder.glob("ready-*"))) < 2:
    time.sleep(0.05)
if rank == 0:
    time.sleep(1)
    os.kill(os.getppid(), signal.SIGTERM)
time.sleep(100)
"""
    with monitor.watching(), on_stop_signals(handler), pytest.raises(error):
        launch(program)
    assert len(list(tmp_path.glob("stopped-*"))) == 2


def test_the_launcher_follows_the_progress_of_worker_0():
    program = """
from mapgen.distributed.progress_relay import worker_monitor
from mapgen.progress import Monitor, track
with (worker_monitor() or Monitor()).watching(), track(f"Work of {rank}", 2) as update:
    update(1)
    update(2)
"""
    seen = []
    with Monitor(seen.append).watching():
        launch(program)
    assert seen == [Progress("Work of 0", 1, 2), Progress("Work of 0", 2, 2)]


def test_three_workers_spend_one_budget_and_agree():
    results = run(None, 3, scenarios.resume, [5, 0], 10, 40)
    assert sorted(number for result in results for number in result["numbers"]) == list(range(10, 40))
    assert [result["weights"][0] for result in results] == pytest.approx([15] * 3)
