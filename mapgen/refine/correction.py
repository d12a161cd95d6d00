"""One round's decisions on one patch. They always start from the given labels, so errors do not pile up."""

from collections.abc import Mapping
from dataclasses import dataclass

import shapely
from pydantic import BaseModel

from mapgen.config.training import RefineSettings
from mapgen.geo import Kind
from mapgen.labels.draw import Shape, pixels_under
from mapgen.networks.card import Thresholds
from mapgen.refine.align import Shift
from mapgen.refine.missing import connected_roads, missing_buildings, missing_roads
from mapgen.refine.sight import Sight

# Where the labels hold this share of what the model sees, a gap is more likely the model's mistake.
WELL_MAPPED = 0.85
# Below this size, what looks like a roof is often a driveway or a patio.
_SMALL_BUILDING_M2 = 60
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
class Judge:
    """Decides by `sight`. If the CycleGAN has a part in that, `alone` is the U-Net's own, for the count."""

    sight: Sight
    alone: Sight | None
    thresholds: Thresholds
    settings: RefineSettings

    def correct(self, given: Mapping[str, Shape], kinds: tuple[Kind, ...]) -> Correction:
        shifts = self.sight.shifts(list(given.values()), self.settings.max_shift_m)
        classes = {}
        for kind in kinds:
            aligned = {
                key: shape.shifted(*shifts[kind]) for key, shape in given.items() if shape.kind == kind
            }
            classes[kind] = self._correct_class(kind, aligned, shifts[kind])
        return Correction(classes=classes)

    def _correct_class(self, kind: Kind, aligned: Mapping[str, Shape], shift: Shift) -> ClassCorrection:
        pixel_m2, labelled = self.sight.window.grid.resolution_m**2, list(aligned.values())
        find = missing_buildings if kind == "building" else missing_roads
        candidates = [(shape, self._weigh(shape)) for shape in find(self.sight, labelled, self.thresholds)]
        evidence = {key: seen for key, shape in aligned.items() if (seen := self._weigh(shape)).pixels}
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
        added = [shape for shape, seen in candidates if seen.confidence >= self._enough(shape, completeness)]
        if kind == "road":
            added = connected_roads(self.sight, added, labelled)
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
                    wkt=shape.geometry.wkt,
                    width_m=shape.width_m,
                    confidence=round(self._weigh(shape).confidence, 3),
                )
                for shape in added
            ],
            decisions=len(judged) + len(candidates),
            changed=sum(seen.disputed(too_low) for seen in judged.values())
            + sum(seen.disputed(self._enough(shape, completeness)) for shape, seen in candidates),
        )

    def _enough(self, candidate: Shape, completeness: float | None) -> float:
        """The confidence from which a candidate is added."""
        is_small = candidate.kind == "building" and candidate.geometry.area < _SMALL_BUILDING_M2
        is_unlikely = is_small or completeness is None or completeness >= WELL_MAPPED
        return (1 + self.settings.add_confidence) / 2 if is_unlikely else self.settings.add_confidence

    def _weigh(self, shape: Shape) -> _Evidence:
        where = pixels_under(shape, self.sight.window)
        confidence, pixels = self.sight.support(shape.kind, where)
        return _Evidence(
            confidence, self.alone.support(shape.kind, where)[0] if self.alone else confidence, pixels
        )
