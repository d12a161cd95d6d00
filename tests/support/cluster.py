"""Real worker processes, forked from a server that has imported torch once."""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.horovod import local_rendezvous
from mapgen.distributed.launch import join, local_environment
from mapgen.distributed.rendezvous import LOOPBACK, serve_store

# Only so that a hang fails a test.
PATIENCE_S = 900

if sys.platform == "win32":  # which cannot fork
    context = multiprocessing.get_context("spawn")
else:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mapgen.distributed.launch", "horovod.torch", "torch._dynamo", "pytest"])


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def _worker(pipe, environment, name, settings, scenario, arguments):
    os.environ.update(environment, OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    strategy = None
    try:
        strategy = join(name, settings)
        outcome = scenario(strategy, *arguments)
    except Exception as error:  # noqa: BLE001 (the test looks at it)
        outcome = error
    if strategy:
        strategy.close()
    pipe.send(outcome)


def _host(pipe):
    server = serve_store(LOOPBACK)
    pipe.send(server.port)
    time.sleep(10 * PATIENCE_S)


class Cluster:
    """Runs `scenario(strategy, *arguments)` on each worker. The store has a process of its own."""

    def __init__(self, name, workers, scenario, *arguments, absent=(), **settings):
        self._rendezvous, self.host = None, None
        if name == "horovod":
            self._rendezvous = local_rendezvous(workers)
            places = self._rendezvous.__enter__()
        else:
            self.host, pipe = self._start(_host)
            port = pipe.recv()
            places = [local_environment(rank, workers, port) for rank in range(workers)]
        self.workers = {
            rank: self._start(_worker, place, name, ClusterSettings(**settings), scenario, arguments)
            for rank, place in enumerate(places)
            if rank not in absent
        }

    @staticmethod
    def _start(target, *arguments):
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=target, args=(theirs, *arguments))
        process.start()
        theirs.close()
        return process, ours

    def signal(self, rank, number):
        os.kill(self.workers[rank][0].pid, number)

    def outcome(self, rank):
        """What the scenario returned or raised. The worker must also end in good order."""
        process, pipe = self.workers[rank]
        assert pipe.poll(PATIENCE_S), f"worker {rank} hangs"
        outcome = pipe.recv()
        process.join(PATIENCE_S)
        assert process.exitcode == 0
        return outcome

    def outcomes(self, ranks=None):
        return [self.outcome(rank) for rank in ranks or self.workers]

    def results(self, ranks=None):
        outcomes = self.outcomes(ranks)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in filter(None, [*(process for process, _ in self.workers.values()), self.host]):
            process.kill()
            process.join()
        if self._rendezvous:
            self._rendezvous.__exit__(None, None, None)


def run(name, workers, scenario, *arguments, **settings):
    with Cluster(name, workers, scenario, *arguments, **settings) as cluster:
        return cluster.results()


def vector(*values):
    return nn.ParameterList([torch.tensor(values, dtype=torch.float32)])


def descend(strategy, weight, gradient):
    """A step of plain SGD with a learning rate of one."""
    weight.grad = torch.as_tensor(gradient).to(weight).expand_as(weight).clone()
    strategy.reduce_gradients([weight])
    weight.data -= weight.grad


def freeze_self():
    os.kill(os.getpid(), signal.SIGSTOP)


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def mark(folder: Path, name):
    (folder / str(name)).touch()


def barrier(strategy):
    strategy.once("barrier", lambda: None)
