"""The training stage: from imagery and labels to a model and repaired labels, in a work folder."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel

from mapgen.config.recipe import Recipe
from mapgen.config.training import FRESH_STARTS, TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError
from mapgen.geo import KINDS
from mapgen.imagery.mosaic import Mosaic
from mapgen.networks.card import ModelCard
from mapgen.networks.device import fast_dtype, pick_device
from mapgen.networks.model import Model, load_model
from mapgen.networks.unet import LeanUNet, build_network
from mapgen.pipeline.osm import OpenLabels
from mapgen.refine.ground import prepare_ground
from mapgen.refine.rounds import Loop
from mapgen.report.summary import TrainingSummary
from mapgen.store.features import FeatureFile
from mapgen.store.files import fingerprint, write_text
from mapgen.store.history import TrainingRecord

log = logging.getLogger(__name__)

# These may change between a stop and a resume.
_NOT_THE_WORK = {"strategy", "workers", "checkpoint_every_s", "init"}
_POOR_IOU = 0.2


@dataclass(frozen=True)
class Trained:
    model: Model
    labels: FeatureFile
    summary: TrainingSummary
    failures: list[str]


class _Finished(BaseModel):
    """Written last. Paths are relative to the work folder."""

    record: TrainingRecord
    labels: str
    completeness: str | None
    translations: str | None
    failures: list[str]


class TrainingStage:
    """Its folder is named for the inputs and settings, so the same job resumes and another starts afresh."""

    def __init__(self, recipe: Recipe, mosaic: Mosaic, labels: OpenLabels, start: Model, work: Path) -> None:
        self._recipe, self._mosaic, self._labels, self._start = recipe, mosaic, labels, start
        name = fingerprint(
            mosaic.fingerprint(),
            labels.fingerprint,
            start.fingerprint(),
            recipe.training.model_dump(exclude=_NOT_THE_WORK),
            recipe.refine.model_dump(),
        )
        self._folder = work / f"training-{name}"
        self._finished = self._folder / "finished.json"

    @property
    def is_finished(self) -> bool:
        return self._finished.exists()

    def train(self, strategy: Strategy) -> None:
        settings, device = self._recipe.training, pick_device(strategy.local_rank)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        precision = str(fast_dtype(device, training=True)).removeprefix("torch.")
        ground = prepare_ground(
            self._mosaic,
            self._labels.features,
            self._folder / "pixels",
            resolution_m=self._start.card.resolution_m,
            settings=settings,
            strategy=strategy,
        )
        held_out = sum(patch.validation for patch in ground.patches)
        log.info(
            "Training on %s in %s: %d patches, %d of them held out.",
            device,
            precision,
            len(ground.patches),
            held_out,
        )
        from_model = settings.init not in FRESH_STARTS
        for kind in KINDS:
            if kind not in ground.kinds:
                outcome = "keeps what it knew of them" if from_model else "will find none"
                log.warning("The labels have no %ss on this imagery, so the model %s.", kind, outcome)
        refined = Loop(
            ground, self._folder, settings, self._recipe.refine, strategy, device, self._start, from_model
        ).run()
        workers = strategy.workers()

        def relative(path: Path) -> str:
            return path.relative_to(self._folder).as_posix()

        def finish() -> None:
            refined.model.save(self._folder / "model")
            finished = _Finished(
                record=TrainingRecord(
                    device=device.type,
                    precision=precision,
                    strategy=strategy.name,
                    rounds=refined.rounds,
                    best_round=refined.best_round,
                    stop_reason=refined.stop_reason,
                    workers=workers,
                ),
                labels=relative(refined.labels),
                completeness=refined.completeness and relative(refined.completeness),
                translations=refined.translations and relative(refined.translations),
                failures=ground.failures,
            )
            write_text(self._finished, finished.model_dump_json())

        strategy.once("finish", finish)

    def result(self) -> Trained:
        """What finished training left. The caches and checkpoints, which are most of the folder, go."""
        folder, finished = self._folder, _Finished.model_validate_json(self._finished.read_bytes())
        for cache in [folder / "pixels", *folder.glob("*/targets"), *folder.glob("*/patches")]:
            shutil.rmtree(cache, ignore_errors=True)
        for checkpoint in folder.glob("round-*/*.safetensors"):
            checkpoint.unlink(missing_ok=True)
        _tell_outcome(finished.record)
        for failure in finished.failures:
            log.warning("Training left out some imagery. To take it in, delete %s. %s", folder, failure)
        labels = FeatureFile(folder / finished.labels)
        summary = TrainingSummary(
            record=finished.record,
            given=self._labels.features,
            repaired=labels if finished.completeness else None,
            completeness=FeatureFile(folder / finished.completeness) if finished.completeness else None,
            translations=folder / finished.translations if finished.translations else None,
        )
        return Trained(load_model(folder / "model"), labels, summary, finished.failures)


def _tell_outcome(record: TrainingRecord) -> None:
    best = record.rounds[record.best_round]
    log.info("%s The model of round %d is kept.", record.stop_reason, best.round)
    if not best.steps:
        log.warning("Training did not improve on the model that it started from, so that model is kept.")
    for kind, iou in best.iou.items():
        if iou is not None and iou < _POOR_IOU:
            log.warning(
                "The model hardly agrees with the %s labels (IoU %.2f), so check its map. "
                "It may need more --steps, or labels that fit this imagery.",
                kind,
                iou,
            )


def starting_model(settings: TrainingSettings) -> Model:
    model = _initial_model(settings)
    if settings.init != "random" and isinstance(model.network, LeanUNet):
        # A trained first layer has little left to learn, and its gradients cost a sixth of a step.
        model.network.stem.requires_grad_(False)
    return model


def _initial_model(settings: TrainingSettings) -> Model:
    if settings.init in FRESH_STARTS:
        torch.manual_seed(settings.seed)
        network = build_network(settings.architecture, pretrained=settings.init == "imagenet")
        return Model(
            ModelCard(architecture=settings.architecture, resolution_m=settings.resolution_m), network.eval()
        )
    model = load_model(Path(settings.init) if settings.init else None)
    for name in sorted(settings.model_fields_set & {"architecture", "resolution_m"}):
        if getattr(settings, name) != getattr(model.card, name):
            raise InputError(
                f"The recipe's training.{name} differs from that of the model that training starts from. "
                "Remove it, or start afresh with --init imagenet."
            )
    return model
