"""The one training loop, for every task and every strategy. It needs no GDAL."""

import logging
import time
import zlib
from contextlib import closing
from pathlib import Path

import torch

from mapgen import progress
from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import MapgenError, StoppedError
from mapgen.model.folder import Model
from mapgen.networks.build import load_network, to_model
from mapgen.networks.device import pick_device
from mapgen.networks.unet import LeanUNet
from mapgen.training.batches import BatchLoader
from mapgen.training.checkpoint import load_checkpoint, save_checkpoint
from mapgen.training.dataset import PatchDataset
from mapgen.training.task import Task, TaskFactory

log = logging.getLogger(__name__)


def fit(
    dataset: PatchDataset,
    model: Model,
    task: TaskFactory,
    *,
    steps: int,
    checkpoint: Path,
    settings: TrainingSettings | None = None,
    strategy: Strategy | None = None,
    device: torch.device | None = None,
    phase: str = "Training",
) -> Model:
    """The model after some steps of a task. It goes on from the checkpoint if there is one."""
    settings, strategy = settings or TrainingSettings(), strategy or Strategy()
    device = device or pick_device(settings.device, index=strategy.local_rank)
    running = start_task(model, task, settings, device)
    loader = BatchLoader(dataset, model.card, settings)
    run_steps(running, loader, strategy, settings, device, phase=phase, steps=steps, checkpoint=checkpoint)
    return to_model(model.card, running.network)


def start_task(model: Model, task: TaskFactory, settings: TrainingSettings, device: torch.device) -> Task:
    network = load_network(model)
    if settings.init != "random" and isinstance(network, LeanUNet):
        # A trained first layer has little left to learn, and its gradients cost a sixth of a step.
        network.stem.requires_grad_(False)
    if isinstance(network, LeanUNet) and network.encoder_updates:
        network.encoder_updates.requires_grad_(settings.adapt_encoder)
    return task(network, model.card, device)


def run_steps(
    task: Task,
    loader: BatchLoader,
    strategy: Strategy,
    settings: TrainingSettings,
    device: torch.device,
    *,
    phase: str,
    steps: int,
    checkpoint: Path,
) -> None:
    """Spend a budget of steps, and leave the result in the task and in the checkpoint."""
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
        closing(loader.stream(seed, done, device)) as stream,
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
