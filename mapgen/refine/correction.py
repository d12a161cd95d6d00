"""One round's decisions on one patch. They always start from the given labels, so errors do not pile up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import shapely
from pydantic import BaseModel

from mapgen.config.training import RefineSettings
from mapgen.geo import Kind
from mapgen.labels.draw import Label, draw, pixels_under, required
from mapgen.model.card import Thresholds
from mapgen.model.heads import Head
from mapgen.refine.align import Shift, find_shifts
from mapgen.refine.missing import connected_roads, missing_buildings, missing_roads
from mapgen.training.dataset import weight_name
from mapgen.training.prediction import PatchPrediction
from mapgen.training.targets import Targets, draw_targets

# Where the labels hold this share of what the model sees, a gap is more likely the model's mistake.
WELL_MAPPED = 0.85
# Below this size, what looks like a roof is often a driveway or a patio.
_SMALL_BUILDING_M2 = 60
# Less than this many square metres of a class, labelled or seen, says nothing about completeness.
_EMPTY_M2: dict[Kind, float] = {"building": 60, "road": 30}
# A label is judged only where this much of it shows.
_MIN_JUDGED_M2: dict[Kind, float] = {"building": 20, "road": 25}
# On incomplete ground, an unlabelled pixel with this much confidence is not taught as background.
_DOUBT = 0.3
# Doubt stops short of labels, or the model would never be told that it draws them too large.
_SURE_BACKGROUND_M: dict[Kind, float] = {"building": 1.8, "road": 3.0}


class Verdict(BaseModel):
    confidence: float
    pixels: int
    set_aside: bool


class Addition(BaseModel):
    wkt: str
    width_m: float
    confidence: float

    def label(self, kind: Kind) -> Label:
        return Label(kind, shapely.from_wkt(self.wkt), self.width_m)


class ClassCorrection(BaseModel):
    shift: Shift
    # The labelled share of what the model sees, or None where there is nothing of the class.
    completeness: float | None
    verdicts: dict[str, Verdict]
    additions: list[Addition]
    # Labels and candidates that were judged, and how many the CycleGAN turned the other way.
    decisions: int
    changed: int


class Correction(BaseModel):
    classes: dict[Kind, ClassCorrection]


@dataclass(frozen=True)
class _Evidence:
    confidence: float
    # What the U-Net would have said without the CycleGAN.
    alone: float
    pixels: int

    def disputed(self, level: float) -> bool:
        return (self.alone >= level) != (self.confidence >= level)


@dataclass(frozen=True)
class Corrector:
    """Decides by `prediction`. `alone` is the same without the CycleGAN, to count what that changed."""

    prediction: PatchPrediction
    alone: PatchPrediction | None
    thresholds: Thresholds
    settings: RefineSettings

    def correct(self, given: Mapping[str, Label], kinds: tuple[Kind, ...]) -> Correction:
        shifts = find_shifts(self.prediction, list(given.values()), self.settings.max_shift_m)
        classes = {}
        for kind in kinds:
            aligned = {
                key: label.shifted(*shifts[kind]) for key, label in given.items() if label.kind == kind
            }
            classes[kind] = self._correct_class(kind, aligned, shifts[kind])
        return Correction(classes=classes)

    def _correct_class(self, kind: Kind, aligned: Mapping[str, Label], shift: Shift) -> ClassCorrection:
        pixel_m2, labelled = self.prediction.window.grid.resolution_m**2, list(aligned.values())
        find = missing_buildings if kind == "building" else missing_roads
        candidates = [
            (label, self._evidence(label)) for label in find(self.prediction, labelled, self.thresholds)
        ]
        evidence = {key: seen for key, label in aligned.items() if (seen := self._evidence(label)).pixels}
        judged = {
            key: seen
            for key, seen in evidence.items()
            if seen.pixels * pixel_m2 >= _MIN_JUDGED_M2[kind] and not aligned[key].optional
        }

        mapped_m2 = pixel_m2 * sum(seen.pixels * seen.confidence for seen in judged.values())
        seen_m2 = mapped_m2 + pixel_m2 * sum(seen.pixels * seen.confidence for _, seen in candidates)
        completeness = mapped_m2 / seen_m2 if seen_m2 >= _EMPTY_M2[kind] else None

        # A model that misses most of a patch's labels is the one at fault.
        trusts_itself = 2 * sum(seen.confidence >= 0.5 for seen in judged.values()) >= len(judged)
        too_low = self.settings.set_aside_confidence if trusts_itself else 0.0
        added = [
            label
            for label, seen in candidates
            if seen.confidence >= self._confidence_to_add(label, completeness)
        ]
        if kind == "road":
            added = connected_roads(self.prediction, added, labelled)
        return ClassCorrection(
            shift=shift,
            completeness=completeness,
            verdicts={
                key: Verdict(
                    confidence=round(seen.confidence, 3),
                    pixels=seen.pixels,
                    set_aside=key in judged and seen.confidence < too_low,
                )
                for key, seen in evidence.items()
            },
            additions=[
                Addition(
                    wkt=label.geometry.wkt,
                    width_m=label.width_m,
                    confidence=round(self._evidence(label).confidence, 3),
                )
                for label in added
            ],
            decisions=len(judged) + len(candidates),
            changed=sum(seen.disputed(too_low) for seen in judged.values())
            + sum(seen.disputed(self._confidence_to_add(label, completeness)) for label, seen in candidates),
        )

    def _confidence_to_add(self, candidate: Label, completeness: float | None) -> float:
        """The confidence from which a candidate is added."""
        is_small = candidate.kind == "building" and candidate.geometry.area < _SMALL_BUILDING_M2
        is_unlikely = is_small or completeness is None or completeness >= WELL_MAPPED
        return (1 + self.settings.add_confidence) / 2 if is_unlikely else self.settings.add_confidence

    def _evidence(self, label: Label) -> _Evidence:
        where = pixels_under(label, self.prediction.window)
        confidence, pixels = self.prediction.mean_confidence(label.kind, where)
        return _Evidence(
            confidence, self.alone.mean_confidence(label.kind, where)[0] if self.alone else confidence, pixels
        )


def corrected_targets(
    given: Mapping[str, Label],
    correction: Correction,
    prediction: PatchPrediction,
    trust: Mapping[Kind, float],
    heads: Sequence[Head],
) -> Targets:
    labels = [label for label in given.values() if label.kind not in correction.classes]
    for kind, decided in correction.classes.items():
        labels += [addition.label(kind) for addition in decided.additions]
        for key, label in given.items():
            if label.kind == kind:
                # What the imagery does not support may be hidden by trees, so it is unknown, not background.
                unknown = label.optional or (key in decided.verdicts and decided.verdicts[key].set_aside)
                labels.append(replace(label, optional=unknown).shifted(*decided.shift))
    targets = draw_targets(labels, prediction.window, trust, heads)
    for kind, decided in correction.classes.items():
        if decided.completeness is not None and decided.completeness < WELL_MAPPED:
            far = draw(required(labels, kind), prediction.window, grow_m=_SURE_BACKGROUND_M[kind]) == 0
            targets[weight_name(kind)][far & (prediction.confidence(kind) > _DOUBT)] = 0
    return targets
