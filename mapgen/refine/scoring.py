"""Scoring a model on the validation patches, once their partial labels are moved onto what it sees."""

import logging
from collections.abc import Iterator

from mapgen.geo import KINDS
from mapgen.refine.align import find_shifts
from mapgen.training.labelled_patches import LabelledPatches
from mapgen.training.prediction import PatchPredictor
from mapgen.training.targets import draw_targets
from mapgen.training.validation import Validation, ValidationCase

log = logging.getLogger(__name__)


def validation_cases(
    source: LabelledPatches, predictor: PatchPredictor, *, max_shift_m: float
) -> Iterator[ValidationCase]:
    for patch, kinds in source.validation_patches():
        prediction = predictor.predict_patch(source.pixels.read(patch.key), patch.window)
        labels = list(source.given(patch).values())
        partial = [label for label in labels if source.completeness(patch, label.kind) == "partial"]
        shifts = find_shifts(prediction, partial, max_shift_m)
        aligned = [label.shifted(*shifts[label.kind]) for label in labels]
        targets = draw_targets(aligned, patch.window, dict.fromkeys(KINDS, 1.0))
        source.overrides.apply(targets, patch.window)
        yield ValidationCase(prediction, targets, kinds, patch.subset)


def log_subset_scores(validation: Validation) -> None:
    if len(validation.subsets) < 2:
        return
    for name, scores in validation.subsets.items():
        parts = [
            f"{score.false_positive_rate:.2%} taken for {kind}s"
            if score.iou is None
            else f"{kind} IoU {score.iou:.3f}"
            for kind, score in scores.items()
        ]
        log.info("  %s: %s", name, ", ".join(parts))
