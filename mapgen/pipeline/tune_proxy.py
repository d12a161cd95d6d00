"""The proxy of a search: the smaller job that its trials run on, and the dataset that they share."""

import logging
from collections.abc import Iterator
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.config.training import Subset, TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.imagery.discover import find_rasters
from mapgen.model.folder import load_model
from mapgen.networks.device import use_device
from mapgen.pipeline.training import TrainingStage
from mapgen.refine.datasets import unet_dataset
from mapgen.refine.labelling import LabellingPlan, ScoredModel, label_patches
from mapgen.refine.scoring import validation_cases
from mapgen.training.arrays import ArrayFolder, interleave
from mapgen.training.prediction import PatchPredictor
from mapgen.training.validation import ValidationCase, validate
from mapgen.tuning.trial import HeldOutPatch, TrialData

log = logging.getLogger(__name__)


def proxy_recipe(recipe: Recipe, cache: Path) -> Recipe:
    tuning, training = recipe.tuning, recipe.training
    subsets = _subsets_in(training.subsets, tuning.imagery) if tuning.imagery else training.subsets

    def capped(count: int | None) -> int:
        return min(count or training.max_patches, tuning.max_patches)

    changes = {
        "steps": tuning.steps,
        "max_patches": capped(None),
        "subsets": {
            name: subset.model_copy(update={"max_patches": capped(subset.max_patches)})
            for name, subset in subsets.items()
        },
        "architecture": {"encoder": training.architecture.encoder},
        "cache": cache,
        # These two would give each network a dataset or a loss of its own.
        "hard_example_mining": False,
        "feature_distillation": 0,
    }
    proxy = recipe.model_copy(update={"training": TrainingSettings.model_validate(dict(training) | changes)})
    elsewhere = {"imagery": tuning.imagery, "bbox": None, "area": None, "place": None, "year": None}
    return proxy.model_copy(update=elsewhere) if tuning.imagery else proxy


def _subsets_in(subsets: dict[str, Subset], imagery: tuple[str, ...]) -> dict[str, Subset]:
    remaining, kept = set(find_rasters(imagery)), {}
    for name, subset in subsets.items():
        if own := remaining.intersection(find_rasters(subset.imagery)):
            kept[name], remaining = subset, remaining - own
    return kept


def prepare_trials(proxy: Recipe, stage: TrainingStage) -> TrialData:
    """Repair the labels once, by the teacher or else the default model."""
    settings, models, strategy = proxy.training, stage.models, Strategy()
    device, default = use_device(settings.device, index=0), load_model(None)
    fits_default = default.card.resolution_m == settings.resolution_m
    corrector = models.teacher or (default if fits_default else None)
    if corrector is None and settings.rounds:
        log.warning(
            "At this resolution only a teacher could repair the labels, so trials take them as they are."
        )
    source = stage.read_patches(strategy)
    held_out, targets = (
        source.validation_patches(),
        ArrayFolder(stage.cache / f"held-out-{stage.folder.name}"),
    )
    log.info("Trials run on %d patches, and are scored on %d.", len(source.patches), len(held_out))

    def stored_cases() -> Iterator[ValidationCase]:
        predictor = PatchPredictor(corrector or models.start, device, stage.cache)
        cases = validation_cases(source, predictor, max_shift_m=proxy.refine.max_shift_m if corrector else 0)
        for (patch, _), case in zip(held_out, cases, strict=True):
            targets.write(patch.key, interleave(case.targets))
            yield case

    weights = {name: subset.weight for name, subset in source.subsets.items()}
    plan = LabellingPlan(
        ScoredModel(corrector or models.start, validate(stored_cases(), weights=weights)),
        min_completeness=0.0 if corrector and settings.rounds else None,
        trust_all=not settings.rounds,
        distillation=settings.distillation if models.teacher else 0,
        heads=models.start.card.heads,
        settings=proxy.refine,
    )
    labelling = label_patches(
        source, plan, cache=stage.cache, device=device, phase="Labels", strategy=strategy
    )
    data = TrialData(
        dataset=unet_dataset(
            labelling, models.start, cache=stage.cache, device=device, phase="Labels", strategy=strategy
        ),
        held_out=[
            HeldOutPatch(key=patch.key, window=patch.window, kinds=kinds, subset=patch.subset)
            for patch, kinds in held_out
        ],
        held_out_targets=targets.folder,
        subset_weights=weights,
        failures=stage.failures(source),
    )
    if fits_default:
        data.default_model = data.score(default, device)
    return data
