"""Searches with real processes: local Dask workers, and a scheduler whose client is interrupted."""

import signal
import subprocess
import sys
from functools import partial

import pytest

from mapgen.batch.dask_cluster import local_cluster
from mapgen.errors import InputError
from mapgen.store.trials import read_search
from mapgen.tuning.runners import DaskRunner
from tests.support.cluster import until
from tests.support.village import write_tuning_job

pytestmark = pytest.mark.posix


def tune(folder, *flags):
    return subprocess.Popen([sys.executable, "-m", "mapgen", "tune", "job.yaml", *flags], cwd=folder)


def is_busy(dask_worker):
    return bool(dask_worker.active_threads)


def test_trials_run_side_by_side_on_local_workers(tmp_path):
    write_tuning_job(tmp_path)
    assert tune(tmp_path, "--out", "search", "--workers", "2", "--max-cost", "0.6").wait() == 0
    record = read_search(tmp_path / "search")
    assert [trial.error for trial in record.trials] == [None] * 3
    assert record.best.cost <= record.max_cost == 0.6


def test_an_interrupted_search_frees_its_cluster_and_keeps_a_checkpoint(tmp_path):
    write_tuning_job(tmp_path)
    recipe = tmp_path / "job.yaml"
    recipe.write_bytes(recipe.read_bytes() + b"training.checkpoint_every_s: 1\n")
    checkpoints = partial(tmp_path.glob, "search/work/*/*/networks/*/trial/checkpoint.safetensors")
    with local_cluster(1) as client:
        flags = "--out", "search", "--scheduler", client.scheduler.address, "--steps", "1000000"
        with tune(tmp_path, *flags) as search:
            until(lambda: list(checkpoints()) or search.poll() is not None)
            search.send_signal(signal.SIGINT)
        assert search.returncode == 1
        until(lambda: not any(client.run(is_busy).values()))
        assert list(checkpoints())
        with pytest.raises(InputError, match="every worker sees"):
            DaskRunner(client, threads=1).slots([tmp_path / "on another machine"])
