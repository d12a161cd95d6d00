"""The rounds in order. Each stage leaves a file, and a stage whose file exists is not run again."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from mapgen.config.training import RefineSettings, TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.geo import KINDS, Kind
from mapgen.networks.model import Model
from mapgen.networks.predictor import Predictor
from mapgen.refine.cyclegan import CycleGanTask
from mapgen.refine.export import RepairedLabels
from mapgen.refine.ground import Ground
from mapgen.refine.labelling import Labelling, Scored
from mapgen.refine.schedule import RoundPlan, best_round, plan_rounds, reason_to_stop
from mapgen.refine.sight import look
from mapgen.refine.validation import Validation, validate
from mapgen.store.features import FeatureFile
from mapgen.store.files import write_text
from mapgen.store.history import LabelCounts, RoundRecord
from mapgen.training.batches import Batches, Pool
from mapgen.training.checkpoint import saved_network
from mapgen.training.loop import train
from mapgen.training.task import UNetTask

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refined:
    model: Model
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
    unet: Scored
    cyclegan: Scored | None


@dataclass(frozen=True)
class Loop:
    ground: Ground
    folder: Path
    training: TrainingSettings
    refine: RefineSettings
    strategy: Strategy
    device: torch.device
    start: Model
    from_model: bool

    def run(self) -> Refined:
        rounds: list[_Round] = []
        records: list[RoundRecord] = []
        reason = None
        knows_all = self.from_model and all(
            getattr(self.start.card.thresholds, kind) < 1 for kind in self.ground.kinds
        )
        for plan in plan_rounds(self.training, self.refine, from_model=knows_all):
            started = time.monotonic()
            rounds.append(self._round(plan, rounds[-1] if rounds else None))
            records.append(self._record(rounds[-1], time.monotonic() - started))
            log.info("Round %d scored %.3f on validation ground.", plan.number, records[-1].score)
            if reason := reason_to_stop([record.score for record in records]):
                break
        best = best_round([record.score for record in records])
        refined = Refined(
            rounds[best].unet.model,
            records,
            best,
            reason or "All steps were spent.",
            self._folder_of(best) / "labels.db",
        )
        return self._with_final_labels(refined, rounds) if self.training.rounds else refined

    def _round(self, plan: RoundPlan, previous: _Round | None) -> _Round:
        folder, name = self._folder_of(plan.number), f"Round {plan.number}"
        teacher = previous.unet if previous else Scored(self.start, Validation())
        if not previous and plan.min_completeness is not None:
            # The starting model competes as it is, with its own thresholds.
            teacher = Scored(self.start, self._score(self.start.network, folder / "start.json").validation)
            return _Round(
                plan, self._label(name, folder, teacher, None, plan.min_completeness), teacher, None
            )
        cyclegan = self._train_cyclegan(plan, previous) if previous and plan.cyclegan_steps else None
        labelling = self._label(name, folder, teacher, cyclegan, plan.min_completeness)
        # The generator is the teacher trained on, so going on from it wastes none of the CycleGAN's steps.
        student = cyclegan or teacher
        task = UNetTask(student.model.copy().network, self.device, learning_rate=plan.learning_rate)
        if plan.unet_steps:
            batches = self._batches(labelling, labelling.known_pool(self.training.batch_size))
            checkpoint = folder / "unet.safetensors"
            train(
                task,
                batches,
                self.strategy,
                phase=f"{name} U-Net",
                steps=plan.unet_steps,
                checkpoint=checkpoint,
            )
        return _Round(plan, labelling, self._score(task.networks["unet"], folder / "unet.json"), cyclegan)

    def _train_cyclegan(self, plan: RoundPlan, previous: _Round) -> Scored:
        folder, labelling = self._folder_of(plan.number), previous.labelling
        # A step runs the image-to-map generator twice, so it takes fewer crops to cost about the same.
        real_maps, others = max(1, self.training.batch_size // 4), max(1, self.training.batch_size // 2)
        torch.manual_seed(self.training.seed + plan.number)
        task = CycleGanTask(
            previous.unet.model.network, self.device, learning_rate=plan.learning_rate, real_maps=real_maps
        )
        if previous.cyclegan:
            earlier = self._folder_of(previous.plan.number) / "cyclegan.safetensors"
            for name in task.networks.keys() - {"to_map"}:
                task.networks[name].load_state_dict(saved_network(earlier, name))
        batches = self._batches(
            labelling, labelling.whole_pool(others), labelling.well_mapped_pool(real_maps)
        )
        phase, checkpoint = f"Round {plan.number} CycleGAN", folder / "cyclegan.safetensors"
        train(task, batches, self.strategy, phase=phase, steps=plan.cyclegan_steps, checkpoint=checkpoint)

        def save_translations(path: Path) -> None:
            examples = self._batches(labelling, labelling.well_mapped_pool(4))
            examples = replace(examples, settings=self.training.model_copy(update={"augmentation": 0}))
            task.save_translations(
                examples.on_device(examples.crops([0]), self.device), self.start.card, path
            )

        self._ensure(folder / "translations.npz", save_translations)
        return self._score(task.networks["to_map"], folder / "cyclegan.json")

    def _label(
        self,
        name: str,
        folder: Path,
        teacher: Scored,
        cyclegan: Scored | None,
        min_completeness: float | None,
    ) -> Labelling:
        labelling = Labelling(self.ground, folder)
        labelling.make(
            f"{name} labels",
            self.strategy,
            self.refine,
            device=str(self.device),
            teacher=teacher,
            second=cyclegan,
            min_completeness=min_completeness,
            trust_all=not self.training.rounds,
            inherited=self._unlabelled() if self.from_model else (),
        )
        return labelling

    def _score(self, network: nn.Module, path: Path) -> Scored:
        ground, card = self.ground, self.start.card

        def write(path: Path) -> None:
            predictor, usual = Predictor(Model(card, network), device=str(self.device)), Validation().usual
            cases = (
                (
                    look(predictor, ground.pixels.read(patch), patch.window, usual),
                    list(ground.given(patch).values()),
                    kinds,
                )
                for patch, kinds in ground.validation_cases()
            )
            write_text(path, validate(cases, max_shift_m=self.refine.max_shift_m).model_dump_json())

        validation = Validation.model_validate_json(self._ensure(path, write).read_bytes())
        chosen: dict[str, float] = {kind: scores.threshold for kind, scores in validation.classes.items()}
        if "building" in validation.classes:
            chosen["usual_building"] = round(validation.usual["building"], 3)
        if not self.from_model:
            chosen |= dict.fromkeys(self._unlabelled(), 1.0)
        thresholds = card.thresholds.model_copy(update=chosen)
        return Scored(Model(card.model_copy(update={"thresholds": thresholds}), network), validation)

    def _record(self, done: _Round, seconds: float) -> RoundRecord:
        plan, folder = done.plan, self._folder_of(done.plan.number)

        def write(path: Path) -> None:
            labels = FeatureFile.write(
                folder / "labels.db", RepairedLabels(done.labelling, plan.number).features()
            )
            sources = Counter((label.kind, label.properties["source"]) for label in labels.read())
            patches = [done.labelling.read(patch) for patch in self.ground.patches]
            decided = [
                part for patch in patches if patch.correction for part in patch.correction.classes.values()
            ]
            scores = done.unet.validation.classes
            second = done.cyclegan.validation.classes.get("building") if done.cyclegan else None
            changed = sum(part.changed for part in decided) / max(1, sum(part.decisions for part in decided))
            record = RoundRecord(
                round=plan.number,
                steps=plan.unet_steps + plan.cyclegan_steps,
                seconds=seconds,
                iou={kind: scores[kind].iou if kind in scores else None for kind in KINDS},
                score=done.unet.validation.score,
                counts={
                    kind: LabelCounts(
                        **{source: sources[kind, source] for source in LabelCounts.model_fields}
                    )
                    for kind in KINDS
                },
                trusted_share={
                    kind: sum(patch.trust[kind] == 1 for patch in patches) / len(patches) for kind in KINDS
                },
                cyclegan_iou=second.iou if second else None,
                cyclegan_changed_share=changed if done.cyclegan else None,
            )
            write_text(path, record.model_dump_json())

        return RoundRecord.model_validate_json(self._ensure(folder / "round.json", write).read_bytes())

    def _with_final_labels(self, refined: Refined, rounds: list[_Round]) -> Refined:
        """The best model has not yet been asked about the labels, and it is the best judge of them."""
        best, folder = rounds[refined.best_round], self.folder / "final"
        labelling = self._label("Final", folder, best.unet, None, best.plan.min_completeness or 0.0)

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

    def _batches(self, labelling: Labelling, *pools: Pool) -> Batches:
        return Batches(pools, self.ground.pixels, labelling.targets, self.start.card, self.training)

    def _unlabelled(self) -> tuple[Kind, ...]:
        return tuple(kind for kind in KINDS if kind not in self.ground.kinds)

    def _folder_of(self, number: int) -> Path:
        return self.folder / f"round-{number}"
