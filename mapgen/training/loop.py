"""The one training loop, for every task and every strategy."""

import logging
import time
import zlib
from contextlib import closing
from pathlib import Path

import torch

from mapgen import progress
from mapgen.distributed.strategy import Strategy
from mapgen.errors import MapgenError, StoppedError
from mapgen.training.batches import Batches
from mapgen.training.checkpoint import load_checkpoint, save_checkpoint
from mapgen.training.task import Task

log = logging.getLogger(__name__)


def train(
    task: Task, batches: Batches, strategy: Strategy, *, phase: str, steps: int, checkpoint: Path
) -> None:
    """Spend a budget of steps, going on from the checkpoint if there is one, and leave the result in it."""
    settings = batches.settings
    groups = [group for optimiser in task.optimisers for group in optimiser.param_groups]
    peak_rates = [group["lr"] * strategy.learning_rate_scale for group in groups]
    done = load_checkpoint(checkpoint, task)
    if 0 < done < steps:
        log.info("%s: resuming at step %d of %d", phase, done, steps)
    # Loading a checkpoint replaces the groups.
    groups = [group for optimiser in task.optimisers for group in optimiser.param_groups]
    task.networks.train()
    seed = [settings.seed, zlib.crc32(phase.encode()), strategy.rank]
    saved_at = time.monotonic()
    with (
        progress.on_cancel(strategy.request_stop),
        closing(batches.stream(seed, done, task.device)) as stream,
        progress.track(phase, steps) as show,
    ):
        strategy.begin(phase, list(task.networks.values()), steps=steps, done=done)
        while (step := strategy.claim_step()) is not None:
            for group, peak in zip(groups, peak_rates, strict=True):
                group["lr"] = peak * learning_rate_share(strategy.scheduled_step(step), steps)
            task.step(next(stream), strategy)
            strategy.after_step()
            show(step + 1)
            if strategy.is_leader and time.monotonic() - saved_at >= settings.checkpoint_every_s:
                # Only the consensus may count as finished.
                _save(checkpoint, task, min(strategy.steps_done, steps - 1), phase)
                saved_at = time.monotonic()
        strategy.consensus()
        if strategy.stop_requested:
            if strategy.is_leader:
                _save(checkpoint, task, min(strategy.steps_done, steps), phase)
            raise StoppedError(
                f"Stopped at step {strategy.steps_done} of {steps} of {phase}. "
                "The same command goes on from there."
            )
    strategy.once(f"{phase}: save", lambda: _save(checkpoint, task, steps, phase) if done < steps else None)
    load_checkpoint(checkpoint, task)
    task.networks.eval()


def learning_rate_share(step: int, steps: int) -> float:
    """A short warm-up, a plateau, and a long straight fall to zero."""
    return min((step + 1) / (0.03 * steps + 1), 1.0, (steps - step) / (0.8 * steps))


def _save(path: Path, task: Task, steps_done: int, phase: str) -> None:
    if not all(torch.isfinite(weight).all() for weight in task.networks.parameters()):
        raise MapgenError(f"{phase} diverged. Lower training.learning_rate in the recipe and run again.")
    save_checkpoint(path, task, steps_done)
