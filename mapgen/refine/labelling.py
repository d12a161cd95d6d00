"""One pass over the patches, which leaves each its targets and the decisions behind them."""

from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel

from mapgen.config.training import RefineSettings
from mapgen.distributed.strategy import Strategy
from mapgen.geo import KINDS, Kind
from mapgen.model.folder import Model
from mapgen.model.heads import REQUIRED_HEADS, Head
from mapgen.refine.correction import Correction, Corrector, corrected_targets
from mapgen.store.files import fingerprint, write_text
from mapgen.training.arrays import ArrayFolder, interleave
from mapgen.training.dataset import weight_name
from mapgen.training.labelled_patches import LabelledPatches, for_each
from mapgen.training.patches import Patch, held_out_mask
from mapgen.training.prediction import PatchPrediction, PatchPredictor
from mapgen.training.sampling import content_chance
from mapgen.training.targets import Targets, distil, draw_targets
from mapgen.training.validation import Validation

# From this completeness on, additions leave a patch whose map can be shown as an example of a complete one.
_REPAIRABLE = 0.6
# A farmstead is labelled or not by chance, so holding back its patch would hold back most of the country.
_FEW_BUILDINGS = 12


class PatchLabels(BaseModel):
    trust: dict[Kind, float]
    # How often training should draw the patch.
    chance: float
    correction: Correction | None = None


@dataclass(frozen=True)
class ScoredModel:
    """A model, with its thresholds set, and how it did on validation ground."""

    model: Model
    validation: Validation


@dataclass(frozen=True)
class LabellingPlan:
    corrector: ScoredModel
    # A second opinion. Without one, the corrector is asked again about the patch turned.
    second: ScoredModel | None = None
    # If set, the corrector repairs partial labels, and patches that are less complete stay unknown.
    min_completeness: float | None = None
    # Without repair: whether partial labels count in full even where they look incomplete.
    trust_all: bool = False
    # Classes without any label. They are taught the corrector's answers, so that they are not forgotten.
    inherited: tuple[Kind, ...] = ()
    # If above 0, the corrector labels unknown ground, and has this share in the targets of partial labels.
    distillation: float = 0.0
    heads: tuple[Head, ...] = REQUIRED_HEADS
    settings: RefineSettings = RefineSettings()  # noqa: RUF009  (it is frozen)

    def fingerprint(self) -> str:
        models = [
            (own.model.fingerprint(), own.validation.usual) for own in (self.corrector, self.second) if own
        ]
        others = {name: value for name, value in vars(self).items() if name not in ("corrector", "second")}
        return fingerprint(models, others, _FEW_BUILDINGS)


@dataclass(frozen=True)
class Labelling:
    source: LabelledPatches
    folder: Path

    @property
    def targets(self) -> ArrayFolder:
        return ArrayFolder(self.folder / "targets")

    def read(self, patch: Patch) -> PatchLabels:
        return PatchLabels.model_validate_json(self.path(patch).read_bytes())

    def path(self, patch: Patch) -> Path:
        return self.folder / "patches" / f"{patch.key}.json"

    def is_well_mapped(self, patch: Patch) -> bool:
        """Whether its labels, once repaired, are complete in every class."""
        correction = self.read(patch).correction
        decided = correction.classes if correction else {}
        return all(
            (decided[kind].completeness or 0) >= _REPAIRABLE
            if kind in decided
            else self.source.looks_mapped(patch, kind)
            for kind in self.source.kinds
        )


def label_patches(
    source: LabelledPatches,
    plan: LabellingPlan,
    *,
    cache: Path,
    device: torch.device,
    phase: str,
    strategy: Strategy,
) -> Labelling:
    """The folder is named for all that the targets depend on, so the same labelling is never made twice."""
    held_out = [patch for patch in source.patches if patch.validation]
    name = fingerprint(
        plan.fingerprint(),
        source.overrides.fingerprint(),
        source.mapped_share,
        [source.settings.min_road_width_m, source.settings.max_road_width_m],
        [
            (patch.key, patch.validation, *(source.completeness(patch, kind) for kind in KINDS))
            for patch in source.patches
        ],
    )
    labelling = Labelling(source, source.pixels.folder.with_name(f"labelling-{name}"))
    first, second = (
        PatchPredictor(scored.model, device, cache, usual=scored.validation.usual)
        for scored in (plan.corrector, plan.second or plan.corrector)
    )
    # A frozen encoder is too slow to be asked twice.
    has_second_opinion = plan.second or not plan.corrector.model.card.architecture.foundation

    def label(patch: Patch) -> None:
        if labelling.path(patch).exists() and labelling.targets.has(patch.key):
            return
        pixels = source.pixels.read(patch.key)
        repaired, taught = _repaired_kinds(source, patch, plan), _taught_kinds(source, patch, plan)
        alone = first.predict_patch(pixels, patch.window) if repaired or taught else None
        both = alone
        if alone and repaired and has_second_opinion:
            both = alone.averaged(second.predict_patch(pixels, patch.window, turned=True))
        targets, trust, correction = _targets(source, patch, plan, both, alone)
        if alone:
            for kind in taught:
                distil(targets, alone.heads, kind, share=plan.distillation)
        source.overrides.apply(targets, patch.window)
        unusable = (pixels[..., 3] == 0) | held_out_mask(patch, held_out)
        for kind in KINDS:
            targets[weight_name(kind)][unusable] = 0
        labelling.targets.write(patch.key, interleave(targets))
        result = PatchLabels(trust=trust, chance=content_chance(targets), correction=correction)
        write_text(labelling.path(patch), result.model_dump_json())

    for_each(phase, source.patches, label, strategy)
    return labelling


def _repaired_kinds(source: LabelledPatches, patch: Patch, plan: LabellingPlan) -> tuple[Kind, ...]:
    if plan.min_completeness is None:
        return ()
    return tuple(kind for kind in source.kinds if source.completeness(patch, kind) == "partial")


def _taught_kinds(source: LabelledPatches, patch: Patch, plan: LabellingPlan) -> list[Kind]:
    """The classes in whose targets the corrector's own probabilities have a part."""
    thresholds = plan.corrector.model.card.thresholds
    return [
        kind
        for kind in KINDS
        if source.completeness(patch, kind) != "complete"
        and (kind in plan.inherited or (plan.distillation and getattr(thresholds, kind) < 1))
    ]


def _targets(
    source: LabelledPatches,
    patch: Patch,
    plan: LabellingPlan,
    prediction: PatchPrediction | None,
    alone: PatchPrediction | None,
) -> tuple[Targets, dict[Kind, float], Correction | None]:
    given = source.given(patch)
    trust = {kind: float(source.completeness(patch, kind) == "complete") for kind in KINDS}
    if prediction and (repaired := _repaired_kinds(source, patch, plan)):
        thresholds = plan.corrector.model.card.thresholds
        corrector = Corrector(prediction, alone if plan.second else None, thresholds, plan.settings)
        correction = corrector.correct(given, repaired)
        for kind, decided in correction.classes.items():
            is_rural = kind == "building" and decided.decisions <= _FEW_BUILDINGS
            is_complete = decided.completeness is None or decided.completeness >= (plan.min_completeness or 0)
            trust[kind] = float(is_rural or is_complete)
        return corrected_targets(given, correction, prediction, trust, plan.heads), trust, correction
    for kind in source.kinds:
        if source.completeness(patch, kind) == "partial":
            trust[kind] = 1.0 if plan.trust_all else source.first_trust(patch, kind)
    return draw_targets(list(given.values()), patch.window, trust, plan.heads), trust, None
