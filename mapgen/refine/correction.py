"""One round's decisions on one patch. They always start from the given labels, so errors do not pile up."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import shapely
from pydantic import BaseModel

from mapgen.config.training import RefineSettings
from mapgen.geo import Kind
from mapgen.labels.draw import Shape
from mapgen.networks.card import Thresholds
from mapgen.refine.align import Shift
from mapgen.refine.missing import connected_roads, missing_buildings, missing_roads
from mapgen.refine.sight import Sight

# Where the labels hold this share of what the model sees, a gap is more likely the model's mistake.
WELL_MAPPED = 0.85
# Less than this many square metres of a class, labelled or seen, says nothing about completeness.
_EMPTY_M2: dict[Kind, float] = {"building": 60, "road": 30}
# A label is judged only where this much of it shows.
_MIN_JUDGED_M2: dict[Kind, float] = {"building": 20, "road": 25}


class Verdict(BaseModel):
    confidence: float
    pixels: int
    set_aside: bool


class Addition(BaseModel):
    wkt: str
    width_m: float
    confidence: float

    def shape(self, kind: Kind) -> Shape:
        return Shape(kind, shapely.from_wkt(self.wkt), self.width_m)


class ClassCorrection(BaseModel):
    shift: Shift
    # The labelled share of what the model sees, or None where there is nothing of the class.
    completeness: float | None
    verdicts: dict[str, Verdict]
    additions: list[Addition]
    # Labels and candidates that were judged, and how many the second opinion judged otherwise.
    decisions: int
    changed: int


class Correction(BaseModel):
    classes: dict[Kind, ClassCorrection]


@dataclass(frozen=True)
class Judge:
    """The U-Net's sight of a patch, and perhaps the CycleGAN's as a second opinion."""

    sight: Sight
    second: Sight | None
    thresholds: Thresholds
    settings: RefineSettings

    def correct(self, given: Mapping[str, Shape], kinds: tuple[Kind, ...]) -> Correction:
        judge = self._blended() if self.second and self.settings.cyclegan_use == "blend" else self
        shifts = judge.sight.shifts(list(given.values()), self.settings.max_shift_m)
        classes = {}
        for kind in kinds:
            aligned = {
                key: shape.shifted(*shifts[kind]) for key, shape in given.items() if shape.kind == kind
            }
            classes[kind] = self._correct_class(kind, aligned, shifts[kind], judge.sight)
        return Correction(classes=classes)

    def _blended(self) -> "Judge":
        assert self.second is not None
        mean = (self.sight.probabilities.astype(np.uint16) + self.second.probabilities) // 2
        usual = {kind: (value + self.second.usual[kind]) / 2 for kind, value in self.sight.usual.items()}
        return replace(self, sight=replace(self.sight, probabilities=mean.astype(np.uint8), usual=usual))

    def _correct_class(
        self, kind: Kind, aligned: Mapping[str, Shape], shift: Shift, outlines: Sight
    ) -> ClassCorrection:
        pixel_m2 = self.sight.window.grid.resolution_m**2
        labelled = list(aligned.values())
        find = missing_buildings if kind == "building" else missing_roads
        candidates = [(shape, self._weigh(shape)) for shape in find(outlines, labelled, self.thresholds)]
        evidence = {key: self._weigh(shape) for key, shape in aligned.items()}
        evidence = {key: seen for key, seen in evidence.items() if seen.pixels}
        judged = {
            key: seen
            for key, seen in evidence.items()
            if seen.pixels * pixel_m2 >= _MIN_JUDGED_M2[kind] and not aligned[key].optional
        }

        mapped_m2 = pixel_m2 * sum(seen.pixels * seen.both for seen in judged.values())
        missing_m2 = pixel_m2 * sum(seen.pixels * seen.both for _, seen in candidates)
        completeness = (
            mapped_m2 / (mapped_m2 + missing_m2) if mapped_m2 + missing_m2 >= _EMPTY_M2[kind] else None
        )

        # A model that misses most of a patch's labels is the one at fault.
        trusts_itself = 2 * sum(seen.both >= 0.5 for seen in judged.values()) >= len(judged)
        too_low = self.settings.set_aside_confidence if trusts_itself else 0.0
        enough = self.settings.add_confidence
        if completeness is None or completeness >= WELL_MAPPED:
            enough = (1 + enough) / 2

        added = [shape for shape, seen in candidates if seen.both >= enough]
        if kind == "road":
            added = connected_roads(self.sight, added, labelled)
        return ClassCorrection(
            shift=shift,
            completeness=completeness,
            verdicts={
                key: Verdict(
                    confidence=round(seen.both, 3),
                    pixels=seen.pixels,
                    set_aside=key in judged and seen.both < too_low,
                )
                for key, seen in evidence.items()
            },
            additions=[
                Addition(
                    wkt=shape.geometry.wkt,
                    width_m=shape.width_m,
                    confidence=round(self._weigh(shape).both, 3),
                )
                for shape in added
            ],
            decisions=len(judged) + len(candidates),
            changed=sum(seen.disputed(too_low) for seen in judged.values())
            + sum(seen.disputed(enough) for _, seen in candidates),
        )

    def _weigh(self, shape: Shape) -> "_Evidence":
        alone, pixels = self.sight.support(shape)
        return _Evidence(alone, (alone + self.second.support(shape)[0]) / 2 if self.second else alone, pixels)


@dataclass(frozen=True)
class _Evidence:
    alone: float
    both: float
    pixels: int

    def disputed(self, level: float) -> bool:
        return (self.alone >= level) != (self.both >= level)
