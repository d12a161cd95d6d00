"""The training stage: from imagery and labels to a model and repaired labels, in a work folder."""

import logging
import shutil
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from mapgen.config.recipe import Recipe
from mapgen.distributed.strategy import Strategy
from mapgen.geo import KINDS
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.model.folder import Model, load_model
from mapgen.networks.device import fast_dtype, use_device
from mapgen.pipeline.osm import OpenLabels
from mapgen.refine.rounds import RepairLoop
from mapgen.refine.schedule import best_round
from mapgen.report.summary import TrainingSummary
from mapgen.store.accuracy import Accuracy, read_accuracy
from mapgen.store.features import FeatureFile
from mapgen.store.files import fingerprint, write_text
from mapgen.store.history import TrainingRecord
from mapgen.training.labelled_patches import LabelledPatches, read_patches
from mapgen.training.overrides import GroundOverrides
from mapgen.training.start import StartingModels
from mapgen.training.subsets import choose_subsets

log = logging.getLogger(__name__)

# Settings that have no effect on the result, and paths, whose contents count in their place.
_NOT_IN_KEY = {"strategy", "workers", "device", "checkpoint_every_s", "cache"}
_NOT_IN_KEY |= {"init", "teacher", "unlabelled", "ignore", "no_buildings", "no_roads", "review"}
_POOR_IOU = 0.2


@dataclass(frozen=True)
class Trained:
    model: Model
    accuracy: Accuracy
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

    def __init__(
        self, recipe: Recipe, mosaic: Mosaic, labels: OpenLabels, models: StartingModels, work: Path
    ) -> None:
        self._recipe, self._mosaic, self._labels, self.models = recipe, mosaic, labels, models
        settings = recipe.training
        self._overrides = GroundOverrides(settings)
        self._unlabelled = None
        if settings.unlabelled:
            self._unlabelled = open_mosaic(settings.unlabelled, bands=recipe.bands, settings=recipe.sources)
        name = fingerprint(
            mosaic.fingerprint(),
            self._unlabelled and self._unlabelled.fingerprint(),
            labels.fingerprint,
            self._overrides.fingerprint(),
            models.fingerprint(),
            settings.model_dump(exclude=_NOT_IN_KEY),
            recipe.refine.model_dump(),
            recipe.cluster.learning_rate_scale,
        )
        self.folder = work / f"training-{name}"
        self.cache = settings.cache or self.folder / "cache"
        self._finished = self.folder / "finished.json"

    @property
    def is_finished(self) -> bool:
        return self._finished.exists()

    def train(self, strategy: Strategy) -> None:
        settings, device = (
            self._recipe.training,
            use_device(self._recipe.training.device, index=strategy.local_rank),
        )
        precision = str(fast_dtype(device, training=True)).removeprefix("torch.")
        source = self.read_patches(strategy)
        held_out = sum(patch.validation for patch in source.patches)
        log.info(
            "Training on %s in %s: %d patches, %d of them held out.",
            device,
            precision,
            len(source.patches),
            held_out,
        )
        outcome = "keeps what it knew of them" if self.models.original else "will find none"
        if self.models.teacher and settings.distillation:
            outcome = "learns them from the teacher"
        for kind in KINDS:
            if kind not in source.kinds:
                log.warning("The labels have no %ss on this imagery, so the model %s.", kind, outcome)
        refined = RepairLoop(
            source, self.folder, self.cache, settings, self._recipe.refine, strategy, device, self.models
        ).run()
        workers = strategy.workers()

        def relative(path: Path) -> str:
            return path.relative_to(self.folder).as_posix()

        def finish() -> None:
            refined.model.save(self.folder / "model")
            finished = _Finished(
                record=TrainingRecord(
                    device=device.type,
                    precision=precision,
                    strategy=strategy.name,
                    rounds=refined.rounds,
                    best_round=refined.best_round,
                    stop_reason=refined.stop_reason,
                    workers=workers,
                    start=refined.start,
                ),
                labels=relative(refined.labels),
                completeness=refined.completeness and relative(refined.completeness),
                translations=refined.translations and relative(refined.translations),
                failures=self.failures(source),
            )
            write_text(self._finished, finished.model_dump_json())

        strategy.once("finish", finish)

    def result(self) -> Trained:
        """What finished training left. The caches and checkpoints, which are most of the folder, go."""
        folder, finished = self.folder, _Finished.model_validate_json(self._finished.read_bytes())
        shutil.rmtree(folder / "cache", ignore_errors=True)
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
        model = load_model(folder / "model")
        accuracy = self._accuracy(model, finished.record)
        accuracy.write(model.folder)
        return Trained(model, accuracy, labels, summary, finished.failures)

    def _accuracy(self, model: Model, record: TrainingRecord) -> Accuracy:
        """A starting model that was kept as it was also keeps what has been measured of it."""
        original, name = self.models.original, model.fingerprint()
        if original and (measured := read_accuracy(original.folder, model=name)):
            return measured
        iou = record.rounds[record.best_round].iou
        return Accuracy(
            model=name, validation_iou={kind: own for kind, own in iou.items() if own is not None}
        )

    def read_patches(self, strategy: Strategy) -> LabelledPatches:
        settings, labels = self._recipe.training, self._labels.features
        resolution_m = self.models.start.card.resolution_m
        name = fingerprint(self._mosaic.fingerprint(), self._labels.fingerprint, resolution_m)
        with closing(self._unlabelled) if self._unlabelled else nullcontext():
            subsets = choose_subsets(
                self._mosaic, labels, settings, resolution_m=resolution_m, unlabelled=self._unlabelled
            )
            folder = self.cache / f"dataset-{name}" / "pixels"
            return read_patches(
                subsets, labels, folder, overrides=self._overrides, settings=settings, strategy=strategy
            )

    def failures(self, source: LabelledPatches) -> list[str]:
        unreadable = self._unlabelled.unreadable if self._unlabelled else []
        return [f"{path}: {reason}" for path, reason in unreadable] + source.failures


def _tell_outcome(record: TrainingRecord) -> None:
    best = record.rounds[record.best_round]
    log.info("%s The model of round %d is kept.", record.stop_reason, best.round)
    if record.start:
        log.info("Validation score: %.3f before training, and %.3f after.", record.start.score, best.score)
    if not best.steps:
        log.warning("Training did not improve on the model that it started from, so that model is kept.")
    elif record.start and best_round([record.start.score, best.score]) == 0:
        log.warning("The new model scores below the one that it started from. Compare their maps.")
    for kind, iou in best.iou.items():
        if iou is not None and iou < _POOR_IOU:
            log.warning(
                "The model hardly agrees with the %s labels (IoU %.2f), so check its map. "
                "It may need more --steps, or labels that fit this imagery.",
                kind,
                iou,
            )
