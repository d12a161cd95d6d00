"""How good a map is: sums that add up over cells, and the scores that follow from them."""

from collections import Counter
from dataclasses import dataclass, field

from pydantic import BaseModel

LOOSE_IOU, STRICT_IOU = 0.3, 0.5


@dataclass
class BuildingTally:
    shared_px: int = 0
    covered_px: int = 0
    found: int = 0
    reference: int = 0
    # By the IoU that a pair must reach. They differ when only one of a pair is large enough to count.
    found_matched: Counter[float] = field(default_factory=Counter)
    reference_matched: Counter[float] = field(default_factory=Counter)
    pairs: int = 0
    pair_iou: float = 0.0
    vertices: int = 0
    found_m2: float = 0.0
    # Buildings that the imagery does not cut, and those of them in a pair whose outline needs no redrawing.
    whole_found: int = 0
    whole_reference: int = 0
    clean_found: int = 0
    clean_reference: int = 0


@dataclass
class RoadTally:
    found_m: float = 0.0
    required_m: float = 0.0
    found_right_m: float = 0.0
    required_found_m: float = 0.0
    # Each is a length of road times the similarity of the routes that start on it.
    routes_kept_m: float = 0.0
    routes_real_m: float = 0.0
    # The lengths on which any route starts.
    required_routed_m: float = 0.0
    found_routed_m: float = 0.0
    found_junctions: int = 0
    required_junctions: int = 0
    found_right_junctions: int = 0
    required_found_junctions: int = 0


class Scores(BaseModel):
    """A share runs from 0 to 1, or is None with nothing to divide by, as for recall without a reference."""

    ground_km2: float
    building_iou: float | None
    # Objects paired one to one at an IoU of at least 0.5.
    buildings_true: int
    buildings_false: int
    buildings_missed: int
    building_precision: float | None
    building_recall: float | None
    building_f1: float | None
    # The same at 0.3, which asks whether the house was found and forgives its outline.
    building_loose_precision: float | None
    building_loose_recall: float | None
    building_loose_f1: float | None
    building_matched_iou: float | None
    building_mean_vertices: float | None
    building_clean_f1: float | None
    road_precision: float | None
    road_recall: float | None
    road_f1: float | None
    road_apls: float | None
    road_routes_kept: float | None
    road_routes_real: float | None
    road_junction_f1: float | None
    road_largest_component_share: float | None
    # What the map holds. On empty ground, all of it is false.
    buildings_per_km2: float
    building_m2_per_km2: float
    road_km_per_km2: float

    @classmethod
    def from_tallies(
        cls, buildings: BuildingTally, roads: RoadTally, *, ground_m2: float, connected_share: float | None
    ) -> "Scores":
        precision, loose_precision = (
            _share(buildings.found_matched[iou], buildings.found) for iou in (STRICT_IOU, LOOSE_IOU)
        )
        recall, loose_recall = (
            _share(buildings.reference_matched[iou], buildings.reference) for iou in (STRICT_IOU, LOOSE_IOU)
        )
        road_precision = _share(roads.found_right_m, roads.found_m)
        road_recall = _share(roads.required_found_m, roads.required_m)
        kept = _share(roads.routes_kept_m, roads.required_routed_m)
        real = _share(roads.routes_real_m, roads.found_routed_m)
        ground_km2 = ground_m2 / 1e6
        return cls(
            ground_km2=ground_km2,
            building_iou=_share(buildings.shared_px, buildings.covered_px),
            buildings_true=buildings.found_matched[STRICT_IOU],
            buildings_false=buildings.found - buildings.found_matched[STRICT_IOU],
            buildings_missed=buildings.reference - buildings.reference_matched[STRICT_IOU],
            building_precision=precision,
            building_recall=recall,
            building_f1=_harmonic_mean(precision, recall),
            building_loose_precision=loose_precision,
            building_loose_recall=loose_recall,
            building_loose_f1=_harmonic_mean(loose_precision, loose_recall),
            building_matched_iou=_share(buildings.pair_iou, buildings.pairs),
            building_mean_vertices=_share(buildings.vertices, buildings.found),
            building_clean_f1=_harmonic_mean(
                _share(buildings.clean_found, buildings.whole_found),
                _share(buildings.clean_reference, buildings.whole_reference),
            ),
            road_precision=road_precision,
            road_recall=road_recall,
            road_f1=_harmonic_mean(road_precision, road_recall),
            road_apls=_harmonic_mean(kept, real),
            road_routes_kept=kept,
            road_routes_real=real,
            road_junction_f1=_harmonic_mean(
                _share(roads.found_right_junctions, roads.found_junctions),
                _share(roads.required_found_junctions, roads.required_junctions),
            ),
            road_largest_component_share=connected_share,
            buildings_per_km2=buildings.found / ground_km2,
            building_m2_per_km2=buildings.found_m2 / ground_km2,
            road_km_per_km2=roads.found_m / 1000 / ground_km2,
        )

    def describe(self) -> str:
        """One score on each line."""
        return "\n".join(f"{name.replace('_', ' '):<30}{_figure(value):>8}" for name, value in self)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _harmonic_mean(first: float | None, second: float | None) -> float | None:
    if first is None and second is None:
        return None
    return 2 / (1 / first + 1 / second) if first and second else 0.0


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
