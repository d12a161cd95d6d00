"""Weighing the evidence: which candidates of a pair of views are changes, and how surely."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from shapely import Geometry

from mapgen.changes.candidates import Candidate, missing_parts, missing_roads
from mapgen.changes.evidence import Evidence, examine, look_again, probabilities
from mapgen.changes.views import ViewPair, crop
from mapgen.config.changes import ChangeSettings
from mapgen.config.mapping import VectorSettings
from mapgen.model.card import Thresholds
from mapgen.model.predictor import Predictor

# As shares of the model's usual probability on roofs. No other evidence makes up for either.
_LEAST_PRESENCE, _MOST_OTHER_PRESENCE = 0.8, 0.85
# Edges that are this alike, and nearly as alike as those around them, are of one thing.
_SAME_LIKENESS, _SAME_SHARE = 0.4, 0.75
# Looking again seldom adds more than this to the log odds.
_SECOND_LOOK_GAIN = 1.5
# A building stays if the other flight has a clear roof on this share of it. Only its parts can then change.
_STANDING_SHARE, _CLEAR_ROOF = 0.35, 0.9


@dataclass(frozen=True)
class Finding:
    candidate: Candidate
    confidence: float
    is_cut: bool


def building_log_odds(evidence: Evidence, area_m2: float, thresholds: Thresholds) -> float:
    """The weights are those of a logistic regression of planted changes against real pairs, rounded."""
    presence, other = (p / thresholds.usual_building for p in (evidence.presence, evidence.other_presence))
    return (
        -1.6 * math.log(1.02 - min(presence, 1))
        - 3.0 * other
        - 10.0 * evidence.likeness
        + 5.5 * _usual_likeness(evidence)
        + 2.1 * math.log(min(area_m2, 250) / 100)
        - 2.0 * evidence.shaded
        - 1.0 * evidence.is_cut
        - 4.2
    )


def road_log_odds(evidence: Evidence, length_m: float, thresholds: Thresholds) -> float:
    """Not fitted, because the benchmark's pairs have almost no new roads to fit them to."""
    margin = (evidence.presence - thresholds.road) / max(1 - thresholds.road, 0.01)
    return (
        5.0 * margin
        - 1.5 * evidence.other_presence / thresholds.road
        - 14.0 * evidence.likeness
        + 4.5 * _usual_likeness(evidence)
        + 1.0 * math.log(min(length_m, 150) / 50)
        - 2.5 * evidence.shaded
        - 0.5 * evidence.is_cut
        - 2.8
    )


def _usual_likeness(evidence: Evidence) -> float:
    """Within the range of the pairs that the weights came from."""
    return min(max(evidence.usual_likeness, 0.15), 0.65)


@dataclass(frozen=True)
class Judge:
    predictor: Predictor
    vectors: VectorSettings
    settings: ChangeSettings

    def buildings(self, pair: ViewPair, footprints_m: list[Geometry]) -> Iterator[Finding]:
        """Those of the own flight's buildings, or their parts, that the other flight lacks."""
        thresholds, min_m2 = self.predictor.card.thresholds, self.settings.min_area_m2
        for footprint in (footprint for footprint in footprints_m if footprint.area >= min_m2):
            building = Candidate.of("building", footprint, footprint, pair.window)
            stays = self._stays(pair, building)
            if not stays and (whole := self._weigh(pair, building)):
                yield whole
                continue
            parts = missing_parts(pair, building, thresholds, min_m2=min_m2)
            found = [finding for part in parts if (finding := self._weigh(pair, part))]
            if found and not stays and sum(f.candidate.shape_m.area for f in found) > footprint.area / 2:
                yield replace(max(found, key=lambda finding: finding.confidence), candidate=building)
            elif found:
                yield from found
            elif stays and (whole := self._weigh(pair, building)):
                yield whole

    def roads(self, pair: ViewPair) -> Iterator[Finding]:
        thresholds = self.predictor.card.thresholds
        for road in missing_roads(pair, thresholds, self.vectors, min_m=self.settings.min_length_m):
            if finding := self._weigh(pair, road):
                yield finding

    def _stays(self, pair: ViewPair, building: Candidate) -> bool:
        level = 255 * _CLEAR_ROOF * self.predictor.card.thresholds.usual_building
        other = crop(pair.other.prediction["building"], pair.window, building.box)[building.mask]
        return bool(np.count_nonzero(other > level) >= _STANDING_SHARE * len(other))

    def _weigh(self, pair: ViewPair, candidate: Candidate) -> Finding | None:
        """The cheapest evidence comes first, and most candidates end there."""
        thresholds, least = self.predictor.card.thresholds, self.settings.min_confidence
        is_road, needed = candidate.kind == "road", math.log(least / (1 - least))
        log_odds = road_log_odds if is_road else building_log_odds
        size = candidate.shape_m.length if is_road else candidate.shape_m.area

        def is_in_one_flight(presence: float, other: float, slack: float = 0) -> bool:
            usual = thresholds.usual_building
            return is_road or (
                presence >= (_LEAST_PRESENCE - slack) * usual
                and other <= (_MOST_OTHER_PRESENCE + slack) * usual
            )

        if not (first := probabilities(pair, candidate)) or not is_in_one_flight(*first, slack=0.05):
            return None
        evidence = examine(pair, candidate, *first)
        if evidence.likeness > max(_SAME_LIKENESS, _SAME_SHARE * evidence.usual_likeness):
            return None
        if log_odds(evidence, size, thresholds) < needed - _SECOND_LOOK_GAIN:
            return None
        evidence = look_again(self.predictor, pair, candidate, evidence)
        odds = log_odds(evidence, size, thresholds)
        if odds < needed or not is_in_one_flight(evidence.presence, evidence.other_presence):
            return None
        return Finding(candidate, 1 / (1 + math.exp(-odds)), evidence.is_cut)
