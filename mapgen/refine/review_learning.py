"""Tuning a model on the decisions of a review, in passes that each dwell on what the last left wrong."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from mapgen.config.training import TrainingSettings
from mapgen.geo import KINDS
from mapgen.model.folder import Model
from mapgen.refine.review_scoring import Findings, compare_findings, find_on_patches
from mapgen.refine.reviewed_patches import MARGIN_M, ReviewedPatches, Site
from mapgen.store.history import ReviewLearning
from mapgen.training.arrays import ArrayFolder
from mapgen.training.dataset import PatchDataset, Pool, Sample, weight_name
from mapgen.training.export import export_model
from mapgen.training.features import FeatureCache
from mapgen.training.fit import fit
from mapgen.training.patches import Patch
from mapgen.training.self_distillation import SelfDistillationTask
from mapgen.training.variants import content_key, make_variant

# Where the passes start and end, as shares of the steps.
_PASSES = (0, 0.45, 0.7, 0.88, 1)
# A decision is drawn by its hardness, plus this.
_BASE_CHANCE = 0.02
# The weight of an error halves with each pass after the one that left it.
_MEMORY = 0.5
_ANYWHERE_SHARE, _AS_MAPPED_SHARE = 0.25, 0.5  # of the crops


@dataclass(frozen=True)
class ReviewLearner:
    source: ReviewedPatches
    folder: Path  # for the checkpoints
    cache: Path
    settings: TrainingSettings
    device: torch.device

    def learn(self, start: Model) -> tuple[Model, ReviewLearning]:
        """The tuned model keeps the starting model's thresholds."""
        find = partial(find_on_patches, self.source, cache=self.cache, device=self.device)
        model, history, steps = start, [find(start, phase="Scoring the start")], self.settings.steps
        ends = sorted({round(steps * share) for share in _PASSES})
        for number, (first, last) in enumerate(pairwise(ends), start=1):
            rate = self.settings.learning_rate * (1 - first / steps)
            model = fit(
                self._dataset(model, history),
                model,
                partial(SelfDistillationTask, teacher=start, learning_rate=rate),
                steps=last - first,
                checkpoint=self.folder / f"pass-{number}.safetensors",
                settings=self.settings,
                device=self.device,
                phase=f"Pass {number} of {len(ends) - 1}",
            )
            history.append(find(model, phase=f"Scoring pass {number}"))
        model = export_model(model, self.source.pixels, self.source.patches, start=start, strict=True)
        return model, compare_findings(history[0], history[-1])

    def _dataset(self, model: Model, history: list[Findings]) -> PatchDataset:
        """Most crops lie on a decision, and most of those on the model's mistakes."""
        encoded = model.card.architecture.foundation is not None
        anywhere = [self._sample(patch, encoded=encoded) for patch in self.source.patches]
        targets = ArrayFolder(self.cache / "stressed-targets")
        groups: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for patch, sample in zip(self.source.patches, anywhere, strict=True):
            hardness = _hardness(patch, history)
            targets.write(patch.key, _stressed(self.source.targets.read(patch.key), patch, hardness))
            for site, own in hardness:
                around = divmod(int(site.pixels[len(site.pixels) // 2]), patch.window.width)
                groups[site.kind, site.verdict].append(
                    sample.model_copy(update={"around": around, "chance": _BASE_CHANCE + own})
                )
        # A hundred false roads must not crowd out ten false buildings.
        for group in groups.values():
            scale = math.sqrt(sum(sample.chance for sample in group))
            for sample in group:
                sample.chance /= scale
        decided = [sample for group in groups.values() for sample in group]
        elsewhere = max(1, round(_ANYWHERE_SHARE * self.settings.batch_size))
        # The first pass learns what carries over. The later ones also mend these very pixels.
        exact = int(_AS_MAPPED_SHARE * self.settings.batch_size) if len(history) > 1 else 0
        return PatchDataset(
            pixels=self.source.pixels.folder,
            targets=targets.folder,
            features=FeatureCache(self.cache, model, self.device).arrays.folder if encoded else None,
            pools=[
                Pool(samples=decided, crops=self.settings.batch_size - elsewhere - exact),
                Pool(samples=[own.model_copy(update={"as_mapped": True}) for own in decided], crops=exact),
                Pool(samples=anywhere, crops=elsewhere),
            ],
        )

    def _sample(self, patch: Patch, *, encoded: bool) -> Sample:
        if not encoded:
            return Sample(key=patch.key, chance=1)
        # Scoring has left the frozen encoder's features of the patch as it is.
        pixels, _ = make_variant(self.source.pixels.read(patch.key), 0)
        self.source.pixels.write(content_key(pixels), pixels)
        return Sample(key=patch.key, chance=1, variant_key=content_key(pixels))


def _hardness(patch: Patch, history: list[Findings]) -> list[tuple[Site, float]]:
    """Each site with the sum of its squared errors, of which older ones count less."""
    return [
        (errors[0][0], sum(_MEMORY**age * error**2 for age, (_, error) in enumerate(errors)))
        for errors in zip(*(findings.errors(patch) for findings in reversed(history)), strict=True)
    ]


def _stressed(
    targets: NDArray[np.void], patch: Patch, hardness: list[tuple[Site, float]]
) -> NDArray[np.void]:
    """The targets, with more weight on the known ground in and around the sites that are hard."""
    stressed, reach_px = targets.copy(), math.ceil(2 * MARGIN_M / patch.window.grid.resolution_m)
    for kind in KINDS:
        stress, weights = np.zeros(targets.shape, np.uint8), stressed[weight_name(kind)]
        for site, own in sorted(hardness, key=lambda pair: pair[1]):
            if site.kind == kind:
                stress.flat[site.pixels] = round(255 * min(own, 1))
        around = cv2.dilate(stress, np.ones((2 * reach_px + 1,) * 2, np.uint8))
        np.maximum(weights, around, out=weights, where=weights > 0)
    return stressed
