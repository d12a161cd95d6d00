"""Scoring a model, and choosing its thresholds, when no label can be taken for clean."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from mapgen.geo import KINDS, Kind
from mapgen.labels.draw import Shape, draw
from mapgen.refine.sight import CHANNEL, Sight, required

_LOWEST, _HIGHEST = 13, 242  # thresholds from 0.05 to 0.95, as bytes
# The best score is a plateau, whose middle is steadier than its highest point.
_PLATEAU = 0.997


class ClassScore(BaseModel):
    # The geometric mean of precision and recall. Labels missing at random scale it by a constant, so it
    # ranks models and thresholds as clean labels would (Lee and Liu, 2003). IoU would favour timid ones.
    agreement: float
    iou: float
    threshold: float
    usual: float


class Validation(BaseModel):
    classes: dict[Kind, ClassScore] = {}

    @property
    def score(self) -> float:
        return float(np.mean([scores.agreement for scores in self.classes.values()] or [0]))

    @property
    def usual(self) -> dict[Kind, float]:
        return {kind: self.classes[kind].usual if kind in self.classes else 1.0 for kind in KINDS}


def validate(cases: Iterable[tuple[Sight, list[Shape], Iterable[Kind]]], *, max_shift_m: float) -> Validation:
    """Each case is what the model sees on a patch, its given labels, and the classes that they can judge."""
    counts = {kind: np.zeros((2, 256)) for kind in KINDS}
    for sight, shapes, kinds in cases:
        shifts = sight.shifts(shapes, max_shift_m)
        aligned = [shape.shifted(*shifts[shape.kind]) for shape in shapes]
        for kind in kinds:
            labelled = draw(required(aligned, kind), sight.window) > 127
            optional = draw(
                [shape for shape in aligned if shape.kind == kind and shape.optional], sight.window
            )
            values = sight.probabilities[CHANNEL[kind]]
            for row, where in enumerate((labelled, ~labelled & (optional == 0))):
                counts[kind][row] += np.bincount(values[where & sight.valid], minlength=256)
    return score_histograms(counts)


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
