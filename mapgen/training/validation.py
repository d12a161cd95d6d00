"""Scoring a model, and choosing its thresholds, when no label can be taken for clean."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from mapgen.geo import KINDS, Kind
from mapgen.training.dataset import weight_name
from mapgen.training.prediction import PatchPrediction
from mapgen.training.targets import Targets

_LOWEST, _HIGHEST = 13, 242  # thresholds from 0.05 to 0.95, as bytes
# The best score is a plateau, whose middle is steadier than its highest point.
_PLATEAU = 0.997


class ClassScore(BaseModel):
    # The geometric mean of precision and recall. Labels missing at random scale it by a constant, so it
    # ranks models and thresholds as clean labels would (Lee and Liu, 2003). IoU favours ones that find less.
    agreement: float
    iou: float
    threshold: float
    usual: float


class SubsetScore(BaseModel):
    """At the threshold that all subsets chose together."""

    # None where the subset has none of the class.
    iou: float | None
    # The share of the background that was taken for the class.
    false_positive_rate: float


@dataclass(frozen=True)
class ValidationCase:
    prediction: PatchPrediction
    targets: Targets
    # The classes that the targets can judge.
    kinds: Sequence[Kind]
    subset: str = ""


class Validation(BaseModel):
    classes: dict[Kind, ClassScore] = {}
    subsets: dict[str, dict[Kind, SubsetScore]] = {}

    @property
    def score(self) -> float:
        return float(np.mean([scores.agreement for scores in self.classes.values()] or [0]))

    @property
    def usual(self) -> dict[Kind, float]:
        return {kind: self.classes[kind].usual if kind in self.classes else 1.0 for kind in KINDS}


def validate(cases: Iterable[ValidationCase], *, weights: Mapping[str, float] | None = None) -> Validation:
    """With `weights`, each subset counts by its weight, as in training, and not by its area."""
    counts: dict[tuple[str, Kind], NDArray[np.float64]] = defaultdict(lambda: np.zeros((2, 256)))
    for case in cases:
        for kind in case.kinds:
            labelled = case.targets[kind] > 127
            known = (case.targets[weight_name(kind)] > 0) & case.prediction.valid
            for row, where in enumerate((labelled, ~labelled)):
                counts[case.subset, kind][row] += np.bincount(
                    case.prediction.heads[kind][where & known], minlength=256
                )
    pooled = {kind: np.zeros((2, 256)) for kind in KINDS}
    largest_px = max((histograms.sum() for histograms in counts.values()), default=0)
    for (subset, kind), histograms in counts.items():
        share = weights[subset] / max(weights.values()) if weights else None
        pooled[kind] += histograms * (share * largest_px / max(histograms.sum(), 1) if share else 1)
    validation = score_histograms(pooled)
    for (subset, kind), histograms in counts.items():
        if kind in validation.classes:
            hits, false = histograms[:, round(255 * validation.classes[kind].threshold) :].sum(axis=1)
            labelled_px, background_px = histograms.sum(axis=1)
            validation.subsets.setdefault(subset, {})[kind] = SubsetScore(
                iou=hits / (labelled_px + false) if labelled_px else None,
                false_positive_rate=false / max(background_px, 1),
            )
    return validation


def score_histograms(counts: Mapping[Kind, NDArray[np.float64]]) -> Validation:
    """From each class's histograms of probability: on labelled pixels, and on the others."""
    classes = {}
    for kind, histograms in counts.items():
        hits, false = np.cumsum(histograms[:, ::-1], axis=1)[:, ::-1]
        labelled = hits[0]
        if not labelled:
            continue
        agreement = hits / np.sqrt(labelled * np.maximum(hits + false, 1))
        allowed = agreement[_LOWEST : _HIGHEST + 1]
        level = _LOWEST + int(np.median(np.flatnonzero(allowed >= _PLATEAU * allowed.max())))
        classes[kind] = ClassScore(
            agreement=agreement[level],
            iou=hits[level] / (labelled + false[level]),
            threshold=round(level / 255, 3),
            usual=max(level, int(np.count_nonzero(hits > hits[level] / 2)) - 1) / 255,
        )
    return Validation(classes=classes)
