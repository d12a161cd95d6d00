"""The rounds in order. Each stage leaves a file, and a stage whose file exists is not run again."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from mapgen.config.training import RefineSettings, TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.geo import KINDS, Kind
from mapgen.model.card import ModelCard
from mapgen.model.folder import WEIGHTS_FILE, Model, load_model
from mapgen.refine.cyclegan import CycleGanTask
from mapgen.refine.datasets import cyclegan_dataset, screen_dataset, unet_dataset
from mapgen.refine.labelling import Labelling, LabellingPlan, ScoredModel, label_patches
from mapgen.refine.records import round_record, start_record
from mapgen.refine.repaired_labels import RepairedLabels
from mapgen.refine.schedule import RoundPlan, best_round, plan_rounds, reason_to_stop
from mapgen.refine.scoring import log_subset_scores, validation_cases
from mapgen.store.features import FeatureFile
from mapgen.store.files import write_text
from mapgen.store.history import RoundRecord, StartRecord
from mapgen.training.batches import BatchLoader
from mapgen.training.checkpoint import saved_network
from mapgen.training.dataset import PatchDataset
from mapgen.training.export import export_model
from mapgen.training.fit import fit
from mapgen.training.labelled_patches import LabelledPatches
from mapgen.training.prediction import PatchPredictor
from mapgen.training.screen import train_screen
from mapgen.training.start import StartingModels
from mapgen.training.task import SegmentationTask, TaskFactory
from mapgen.training.validation import Validation, validate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refined:
    model: Model
    start: StartRecord
    rounds: list[RoundRecord]
    best_round: int
    stop_reason: str
    labels: Path
    completeness: Path | None = None
    translations: Path | None = None


@dataclass(frozen=True)
class _Round:
    plan: RoundPlan
    labelling: Labelling
    unet: ScoredModel
    cyclegan: ScoredModel | None
    # The model that judges the labels after this round.
    corrector: ScoredModel


@dataclass(frozen=True)
class RepairLoop:
    source: LabelledPatches
    folder: Path
    cache: Path
    training: TrainingSettings
    refine: RefineSettings
    strategy: Strategy
    device: torch.device
    models: StartingModels

    def run(self) -> Refined:
        rounds: list[_Round] = []
        records: list[RoundRecord] = []
        reason = None
        start = start_record(self._as_given(self.models.original or self.models.start, True).validation)
        log.info("The starting model scored %.3f on validation ground.", start.score)
        for plan in self._plans():
            started = time.monotonic()
            rounds.append(self._round(plan, rounds[-1] if rounds else None))
            records.append(self._record(rounds[-1], time.monotonic() - started))
            log.info("Round %d scored %.3f on validation ground.", plan.number, records[-1].score)
            log_subset_scores(rounds[-1].unet.validation)
            if reason := reason_to_stop([record.score for record in records]):
                break
        best = best_round([record.score for record in records])
        refined = Refined(
            self._exported(rounds[best]),
            start,
            records,
            best,
            reason or "All steps were spent.",
            self._folder_of(best) / "labels.db",
        )
        return self._with_final_labels(refined, rounds) if self.training.rounds else refined

    def _exported(self, best: _Round) -> Model:
        model, folder = best.unet.model, self.folder / "exported"

        def write(_: Path) -> None:
            screen = None
            if self.training.screen_steps:
                checkpoint = self._folder_of(0) / "screen.safetensors"
                screen = train_screen(
                    screen_dataset(best.labelling), model.card, self.training, self.device, checkpoint
                )
            start, source = self.models.original or self.models.start, self.source
            if self.training.default_screen:
                start = load_model(None)
            export_model(model, source.pixels, source.patches, start=start, screen=screen).save(folder)

        self._ensure(folder / WEIGHTS_FILE, write)
        return load_model(folder)

    def _plans(self) -> list[RoundPlan]:
        models, refine = self.models, self.refine
        corrector = models.teacher or models.original
        knows_all = corrector is not None and all(
            getattr(corrector.card.thresholds, kind) < 1 for kind in self.source.kinds
        )
        if models.start.card.architecture.foundation:  # generated images have no cached features
            refine = refine.model_copy(update={"cyclegan": False})
        fine_tuning = knows_all and models.start == models.original
        return plan_rounds(self.training, refine, has_corrector=knows_all, fine_tuning=fine_tuning)

    def _round(self, plan: RoundPlan, previous: _Round | None) -> _Round:
        folder, name = self._folder_of(plan.number), f"Round {plan.number}"
        if previous:
            student, corrector = previous.unet, previous.corrector
        else:
            # The starting model competes as it is, with its own thresholds.
            repairs = plan.min_completeness is not None
            student = self._as_given(self.models.start, repairs)
            corrector = self._as_given(
                self.models.teacher or self.models.original or self.models.start, repairs
            )
            if repairs:
                return _Round(
                    plan, self._label(name, corrector, None, plan.min_completeness), student, None, corrector
                )
        cyclegan = self._train_cyclegan(plan, previous) if previous and plan.cyclegan_steps else None
        labelling = self._label(name, corrector, cyclegan, plan.min_completeness)
        # The generator is the last U-Net trained on, so going on from it wastes none of the CycleGAN's steps.
        model = (cyclegan or student).model
        if plan.unet_steps:
            dataset = unet_dataset(
                labelling,
                model,
                teacher=self.models.teacher,
                cache=self.cache,
                device=self.device,
                phase=name,
                strategy=self.strategy,
            )
            self.strategy.once(f"{name} dataset", lambda: dataset.save(labelling.folder / "dataset.json"))
            task = partial(
                SegmentationTask,
                learning_rate=plan.learning_rate,
                hint_weight=self.training.feature_distillation,
            )
            model = self._fit(
                dataset, model, task, f"{name} U-Net", plan.unet_steps, folder / "unet.safetensors"
            )
        unet = self._calibrated(model, folder / "unet.json")
        return _Round(plan, labelling, unet, cyclegan, corrector if self.models.teacher else unet)

    def _train_cyclegan(self, plan: RoundPlan, previous: _Round) -> ScoredModel:
        folder, labelling = self._folder_of(plan.number), previous.labelling
        # A step runs the image-to-map generator twice, so it takes fewer crops to cost about the same.
        real_maps, others = max(1, self.training.batch_size // 4), max(1, self.training.batch_size // 2)
        tasks: list[CycleGanTask] = []

        def new_task(unet: nn.Module, card: ModelCard, device: torch.device) -> CycleGanTask:
            torch.manual_seed(self.training.seed + plan.number)
            task = CycleGanTask(unet, card, device, learning_rate=plan.learning_rate, real_maps=real_maps)
            if previous.cyclegan:
                earlier = self._folder_of(previous.plan.number) / "cyclegan.safetensors"
                for name in task.networks.keys() - {"to_map"}:
                    task.networks[name].load_state_dict(saved_network(earlier, name))
            tasks.append(task)
            return task

        dataset = cyclegan_dataset(labelling, others=others, real_maps=real_maps)
        phase, checkpoint = f"Round {plan.number} CycleGAN", folder / "cyclegan.safetensors"
        model = self._fit(dataset, previous.unet.model, new_task, phase, plan.cyclegan_steps, checkpoint)

        def save_translations(path: Path) -> None:
            plain = self.training.model_copy(update={"augmentation": 0})
            examples = BatchLoader(cyclegan_dataset(labelling, others=0, real_maps=4), model.card, plain)
            tasks[0].save_translations(examples.on_device(examples.crops([0]), self.device), path)

        self._ensure(folder / "translations.npz", save_translations)
        return self._calibrated(model, folder / "cyclegan.json")

    def _fit(
        self, dataset: PatchDataset, model: Model, task: TaskFactory, phase: str, steps: int, checkpoint: Path
    ) -> Model:
        where = partial(fit, settings=self.training, strategy=self.strategy, device=self.device)
        return where(dataset, model, task, steps=steps, checkpoint=checkpoint, phase=phase)

    def _label(
        self, name: str, corrector: ScoredModel, second: ScoredModel | None, min_completeness: float | None
    ) -> Labelling:
        plan = LabellingPlan(
            corrector,
            second,
            min_completeness,
            trust_all=not self.training.rounds,
            inherited=self._unlabelled_kinds() if self.models.original else (),
            distillation=self.training.distillation if self.models.teacher else 0,
            heads=self.models.start.card.heads,
            settings=self.refine,
        )
        phase = f"{name} labels"
        return label_patches(
            self.source, plan, cache=self.cache, device=self.device, phase=phase, strategy=self.strategy
        )

    def _validate(self, model: Model, path: Path) -> Validation:
        def write(path: Path) -> None:
            predictor = PatchPredictor(model, self.device, self.cache)
            cases = validation_cases(self.source, predictor, max_shift_m=self.refine.max_shift_m)
            weights = {name: subset.weight for name, subset in self.source.subsets.items()}
            write_text(path, validate(cases, weights=weights).model_dump_json())

        return Validation.model_validate_json(self._ensure(path, write).read_bytes())

    def _as_given(self, model: Model, validated: bool) -> ScoredModel:
        path = self._folder_of(0) / f"given-{model.fingerprint()}.json"
        return ScoredModel(model, self._validate(model, path) if validated else Validation())

    def _calibrated(self, model: Model, path: Path) -> ScoredModel:
        """With the thresholds that do best on validation ground."""
        validation = self._validate(model, path)
        chosen: dict[str, float] = {kind: scores.threshold for kind, scores in validation.classes.items()}
        if "building" in validation.classes:
            chosen["usual_building"] = round(validation.usual["building"], 3)
        teacher = self.models.teacher if self.training.distillation else None
        for kind in self._unlabelled_kinds():
            taught_by = teacher or self.models.original
            chosen[kind] = getattr(taught_by.card.thresholds, kind) if taught_by else 1.0
        return ScoredModel(
            model.with_card(thresholds=model.card.thresholds.model_copy(update=chosen)), validation
        )

    def _record(self, done: _Round, seconds: float) -> RoundRecord:
        plan, folder = done.plan, self._folder_of(done.plan.number)

        def write(path: Path) -> None:
            labels = FeatureFile.write(
                folder / "labels.db", RepairedLabels(done.labelling, plan.number).features()
            )
            cyclegan = done.cyclegan.validation if done.cyclegan else None
            record = round_record(
                plan, done.labelling, labels, unet=done.unet.validation, cyclegan=cyclegan, seconds=seconds
            )
            write_text(path, record.model_dump_json())

        return RoundRecord.model_validate_json(self._ensure(folder / "round.json", write).read_bytes())

    def _with_final_labels(self, refined: Refined, rounds: list[_Round]) -> Refined:
        """The best model has not yet been asked about the labels, and it is the best judge of them."""
        best, folder = rounds[refined.best_round], self.folder / "final"
        labelling = self._label("Final", best.corrector, None, best.plan.min_completeness or 0.0)

        def write(path: Path) -> None:
            labels = RepairedLabels(labelling, refined.best_round)
            FeatureFile.write(folder / "completeness.db", labels.completeness())
            FeatureFile.write(path, labels.features())

        translated = [
            self._folder_of(done.plan.number) / "translations.npz" for done in rounds if done.cyclegan
        ]
        return replace(
            refined,
            labels=self._ensure(folder / "labels.db", write),
            completeness=folder / "completeness.db",
            translations=translated[-1] if translated else None,
        )

    def _ensure(self, path: Path, write: Callable[[Path], None]) -> Path:
        """Have one worker write the file, unless an earlier run did."""
        self.strategy.once(
            path.relative_to(self.folder).as_posix(), lambda: None if path.exists() else write(path)
        )
        return path

    def _unlabelled_kinds(self) -> tuple[Kind, ...]:
        return tuple(kind for kind in KINDS if kind not in self.source.kinds)

    def _folder_of(self, number: int) -> Path:
        return self.folder / f"round-{number}"
