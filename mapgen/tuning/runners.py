"""Running trials in this process, or side by side on Dask."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from distributed import Client, KilledWorker, get_worker

from mapgen import installation, progress
from mapgen.batch.dask_cluster import ask_workers, local_cluster, remote_cluster, stream
from mapgen.batch.remote import worker_error
from mapgen.batch.threads import available_cores
from mapgen.batch.worker import worker_index
from mapgen.config.tuning import TuningSettings
from mapgen.errors import ClusterError, InputError, MapgenError
from mapgen.memory import keep_freed_memory
from mapgen.store.trials import Outcome
from mapgen.tuning.trial import TrialJob


class Runner:
    """One trial at a time, on all cores of this process."""

    def slots(self, needed: Sequence[Path]) -> int:
        """The number of trials that can run at once. They will read these files."""
        return 1

    def run(self, jobs: Sequence[TrialJob]) -> Iterator[tuple[TrialJob, Outcome]]:
        """Yield trials as they finish."""
        for job in jobs:
            yield job, job.run()


@dataclass(frozen=True)
class DaskRunner(Runner):
    client: Client
    # Of torch, for each trial.
    threads: int

    def slots(self, needed: Sequence[Path]) -> int:
        for outcome in ask_workers(self.client, partial(_check_worker, installation.version(), needed)):
            if isinstance(outcome, BaseException) and not isinstance(outcome, KilledWorker):
                raise worker_error(outcome) from outcome
        return max(1, sum(self.client.nthreads().values()))

    def run(self, jobs: Sequence[TrialJob]) -> Iterator[tuple[TrialJob, Outcome]]:
        with progress.track("Trials", len(jobs)) as show:
            show(0)
            outcomes = stream(self.client, partial(_run_on_worker, self.threads), jobs, per_thread=1)
            for done, (job, outcome) in enumerate(outcomes, 1):
                if isinstance(outcome, KilledWorker):
                    outcome = Outcome(error="Every worker that took it died. It may need more memory.")
                elif isinstance(outcome, MapgenError):
                    raise outcome
                elif isinstance(outcome, BaseException):
                    raise worker_error(outcome) from outcome
                yield job, outcome
                show(done)


@contextmanager
def open_runner(settings: TuningSettings) -> Iterator[Runner]:
    workers = min(settings.workers or 1, settings.trials + 1)
    if settings.scheduler:
        with remote_cluster(settings.scheduler) as client:
            yield DaskRunner(client, threads=1)
    elif settings.workers:
        with local_cluster(workers) as client:
            yield DaskRunner(client, threads=max(1, available_cores() // workers))
    else:
        yield Runner()


def _check_worker(version: str, needed: Sequence[Path]) -> None:
    if installation.version() != version:
        raise ClusterError(f"It has mapgen {installation.version()}, not {version}")
    for path in needed:
        if not path.exists():
            raise InputError(
                f"{path} is not there. Put --out, and training.cache if it is set, in a folder that "
                "every worker sees under the same path."
            )


def _run_on_worker(threads: int, job: TrialJob) -> Outcome:
    keep_freed_memory()
    torch.set_num_threads(threads)
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_abandoned(_: progress.Progress) -> None:
        """Dask cannot end a running task, and a stopped search should not keep a shared cluster busy."""
        if task.state == "cancelled":
            monitor.cancel()

    monitor = progress.Monitor(stop_if_abandoned)
    with monitor.watching():
        return job.run(worker_index=worker_index())
